/* The namespace's variables as they were after loading. A forked child inherits them from threads
 * that stopped mid-stride, with locks held and pointers into a heap that it doesn't have. Putting
 * the image back gives it freshly loaded libraries for the price of a few page copies. */
#include <errno.h>
#include <link.h>
#include <string.h>
#include <sys/mman.h>

#include "agent/runtime/internal.h"
#include "agent/runtime/pages.h"

#define MAX_SEGMENTS 128

static struct {
    struct segment {
        uintptr_t start, end;
    } segments[MAX_SEGMENTS];
    struct segment code[MAX_SEGMENTS];
    size_t count, code_count, size;
    char *saved;
} image;

static struct segment extent(const struct dl_phdr_info *object, const Elf64_Phdr *header)
{
    uintptr_t start = object->dlpi_addr + header->p_vaddr;
    return (struct segment){ start, start + header->p_memsz };
}

static struct segment find_extent(const struct dl_phdr_info *object, Elf64_Word type)
{
    for (size_t i = 0; i < object->dlpi_phnum; i++)
        if (object->dlpi_phdr[i].p_type == type)
            return extent(object, &object->dlpi_phdr[i]);
    return (struct segment){ 0, 0 };
}

/* The host's exit runs the destructors of every namespace, on its own thread and whatever state
 * the agent is in. The loader reads their number from the dynamic section only then. */
static int remove_destructors(struct segment dynamic, struct segment read_only)
{
    for (Elf64_Dyn *entry = (Elf64_Dyn *)dynamic.start; entry && entry->d_tag != DT_NULL; entry++) {
        if (entry->d_tag != DT_FINI_ARRAYSZ)
            continue;
        uintptr_t page = pta_page_down((uintptr_t)&entry->d_un);
        if (mprotect((void *)page, PTA_PAGE, PROT_READ | PROT_WRITE) != 0)
            return -errno;
        entry->d_un.d_val = 0;
        if (page < pta_page_down(read_only.end))
            mprotect((void *)page, PTA_PAGE, PROT_READ);
    }
    return 0;
}

static int add_object(struct dl_phdr_info *object, size_t size, void *unused)
{
    (void)size, (void)unused;
    if (object->dlpi_addr == _r_debug.r_ldbase)
        return 0; /* the loader itself, which all namespaces share */
    struct segment read_only = find_extent(object, PT_GNU_RELRO);
    for (size_t i = 0; i < object->dlpi_phnum; i++) {
        const Elf64_Phdr *header = &object->dlpi_phdr[i];
        struct segment data = extent(object, header);
        if (header->p_type == PT_LOAD && header->p_flags & PF_X && image.code_count < MAX_SEGMENTS)
            image.code[image.code_count++] = data;
        data.start = pta_max(data.start, read_only.end);
        if (header->p_type != PT_LOAD || !(header->p_flags & PF_W) || data.start >= data.end)
            continue;
        if (image.count == MAX_SEGMENTS)
            return -E2BIG;
        image.segments[image.count++] = data;
        image.size += data.end - data.start;
    }
    return remove_destructors(find_extent(object, PT_DYNAMIC), read_only);
}

/* Writes only where there is a difference, so that pages stay shared or untouched. */
static void copy_image(bool saving)
{
    char *saved = image.saved;
    for (size_t i = 0; i < image.count; i++) {
        struct segment data = image.segments[i];
        for (uintptr_t at = data.start, next; at < data.end; saved += next - at, at = next) {
            next = pta_min(pta_page_down(at) + PTA_PAGE, data.end);
            char *live = (char *)at;
            if (memcmp(saved, live, next - at) != 0)
                memcpy(saving ? saved : live, saving ? live : saved, next - at);
        }
    }
}

int pta_image_seal(void)
{
    int result = dl_iterate_phdr(add_object, NULL);
    if (result < 0)
        return result;
    image.saved =
        mmap(NULL, image.size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (image.saved == MAP_FAILED)
        return -errno;
    copy_image(true);
    return 0;
}

void pta_image_restore(void)
{
    copy_image(false);
}

bool pta_image_has_code(uint64_t start, uint64_t end)
{
    for (size_t i = 0; i < image.code_count; i++)
        if (image.code[i].start < end && start < image.code[i].end)
            return true;
    return false;
}
