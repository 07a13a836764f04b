/* The namespace's variables as they were after loading. A forked child inherits them from threads
 * that stopped mid-stride, with locks held and pointers into a heap that it doesn't have. Putting
 * the image back gives it freshly loaded libraries for the price of a few page copies. */
#include <errno.h>
#include <gnu/libc-version.h>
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

static Elf64_Dyn *find_entry(const struct dl_phdr_info *object, Elf64_Sxword tag)
{
    for (Elf64_Dyn *entry = (Elf64_Dyn *)find_extent(object, PT_DYNAMIC).start;
         entry && entry->d_tag != DT_NULL; entry++)
        if (entry->d_tag == tag)
            return entry;
    return NULL;
}

/* The loader reads the number of constructors or destructors only when it comes to run them. */
static int clear_entry(const struct dl_phdr_info *object, Elf64_Sxword tag)
{
    Elf64_Dyn *entry = find_entry(object, tag);
    if (!entry)
        return 0;
    uintptr_t page = pta_page_down((uintptr_t)&entry->d_un);
    if (mprotect((void *)page, PTA_PAGE, PROT_READ | PROT_WRITE) != 0)
        return -errno;
    entry->d_un.d_val = 0;
    if (page < pta_page_down(find_extent(object, PT_GNU_RELRO).end))
        mprotect((void *)page, PTA_PAGE, PROT_READ);
    return 0;
}

static int start_if_libc(struct dl_phdr_info *object, size_t size, void *unused)
{
    static char *arguments[] = { "ptagent", NULL }, *environment[] = { NULL };
    (void)size, (void)unused;
    struct segment data = find_extent(object, PT_GNU_RELRO);
    const Elf64_Dyn *list = find_entry(object, DT_INIT_ARRAY),
                    *bytes = find_entry(object, DT_INIT_ARRAYSZ);
    uintptr_t in_libc = (uintptr_t)gnu_get_libc_version;
    if (in_libc < object->dlpi_addr || in_libc >= data.end || !list || !bytes)
        return 0;
    void (**constructors)(int, char **, char **) = (void *)(object->dlpi_addr + list->d_un.d_ptr);
    size_t count = bytes->d_un.d_val / sizeof *constructors;
    if (clear_entry(object, DT_INIT_ARRAYSZ) == 0)
        for (size_t i = 0; i < count; i++)
            constructors[i](1, arguments, environment);
    return 1;
}

/* The loader would lend our libc the host's environment, which the host may free while the other
 * libraries' constructors read it. This runs before all of them, by `-z initfirst`, and starts libc
 * with an empty one instead. */
__attribute__((constructor)) static void start_libc(void)
{
    /* Its return address picks the namespace, so this must not become a tail call. */
    volatile int found = dl_iterate_phdr(start_if_libc, NULL);
    (void)found;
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
    /* The host's exit would run them on its own thread, whatever state the agent is in. */
    return clear_entry(object, DT_FINI_ARRAYSZ);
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
