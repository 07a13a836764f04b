#include "decode/files/spill.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "decode/base/util.h"
#include "decode/files/input.h"

#define HEAP_BUDGET (16 * PTA_MIB)
#define RESERVE_STEP PTA_MIB
#define REGION_SIZE (UINT64_C(1) << 40)
#define SWEEP_PAUSE_NS 4000000

static size_t round_up(size_t size, size_t unit)
{
    return (size + unit - 1) & ~(unit - 1);
}

static size_t unit_of(size_t size)
{
    return size > PTA_SPILL_GRAIN ? PTA_SPILL_GRAIN : PTA_SPILL_ALIGNMENT;
}

/* NULL for a size whose pages go back to the file system. */
static void **spare_list(struct pta_spill *spill, size_t size)
{
    return size > PTA_SPILL_GRAIN ? NULL : &spill->spare[(size - 1) / PTA_SPILL_ALIGNMENT];
}

static void *sweep(void *context)
{
    struct pta_spill *spill = context;
    while (!spill->is_ending) {
        madvise(spill->region, spill->used, MADV_DONTNEED);
        nanosleep(&(struct timespec){ .tv_nsec = SWEEP_PAUSE_NS }, NULL);
    }
    return NULL;
}

static void open_region(struct pta_spill *spill)
{
    spill->fd = pta_nameless_file(spill->folder);
    spill->folder = NULL;
    if (spill->fd < 0)
        return;
    spill->region = mmap(NULL, REGION_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, spill->fd, 0);
    if (spill->region != MAP_FAILED && pthread_create(&spill->sweeper, NULL, sweep, spill) == 0)
        return;
    if (spill->region != MAP_FAILED)
        munmap(spill->region, REGION_SIZE);
    spill->region = NULL;
    close(spill->fd);
}

static void *take_from_region(struct pta_spill *spill, size_t size)
{
    void **spare = spare_list(spill, size);
    if (spare && *spare) {
        void **block = *spare;
        *spare = *block;
        return block;
    }
    size_t start = round_up(spill->used, unit_of(size));
    size_t end = start + round_up(size, unit_of(size));
    if (end > spill->reserved) {
        /* The disk space is taken now, as a full disk would later raise SIGBUS. */
        size_t more = round_up(end, RESERVE_STEP) - spill->reserved;
        if (end > REGION_SIZE || posix_fallocate(spill->fd, (off_t)spill->reserved, (off_t)more))
            return NULL;
        spill->reserved += more;
    }
    spill->used = end;
    return spill->region + start;
}

static void *allocate(struct pta_spill *spill, size_t size)
{
    bool is_over = spill->heap_size + size > HEAP_BUDGET;
    if (is_over && spill->folder)
        open_region(spill);
    void *block = is_over && spill->region ? take_from_region(spill, size) : NULL;
    if (!block && (block = malloc(size)))
        spill->heap_size += size;
    return block;
}

void *pta_spill_new(struct pta_spill *spill, size_t size)
{
    void *block = allocate(spill, size);
    return block ? memset(block, 0, size) : NULL;
}

void pta_spill_release(struct pta_spill *spill, void *block, size_t size)
{
    if (!block)
        return;
    if (!spill->region || (uintptr_t)block - (uintptr_t)spill->region >= REGION_SIZE) {
        spill->heap_size -= size;
        free(block);
    } else if (spare_list(spill, size)) {
        *(void **)block = *spare_list(spill, size);
        *spare_list(spill, size) = block;
    } else {
        madvise(block, round_up(size, PTA_SPILL_GRAIN), MADV_REMOVE);
    }
}

bool pta_spill_grow(struct pta_spill *spill, void *items_address, size_t *capacity,
                    size_t item_size)
{
    size_t doubled = pta_max(2 * *capacity, 2);
    void *old, *new = allocate(spill, doubled * item_size);
    if (!new)
        return false;
    memcpy(&old, items_address, sizeof old);
    if (old)
        memcpy(new, old, *capacity * item_size);
    pta_spill_release(spill, old, *capacity * item_size);
    memcpy(items_address, &new, sizeof new);
    *capacity = doubled;
    return true;
}

/* `spare` holds half of the items. */
static void sort(char *items, size_t count, size_t size, int (*compare)(const void *, const void *),
                 char *spare)
{
    if (count < 2)
        return;
    char *right = items + count / 2 * size, *end = items + count * size;
    sort(items, count / 2, size, compare, spare);
    sort(right, count - count / 2, size, compare, spare);
    if (compare(right - size, right) <= 0)
        return;
    char *left = spare, *left_end = mempcpy(spare, items, (size_t)(right - items));
    for (; left < left_end; items += size) {
        char **next = right < end && compare(right, left) < 0 ? &right : &left;
        memcpy(items, *next, size);
        *next += size;
    }
}

bool pta_spill_merge_sort(struct pta_spill *spill, void *items, size_t count, size_t item_size,
                          int (*compare)(const void *, const void *))
{
    if (count < 2)
        return true;
    char *spare = allocate(spill, count / 2 * item_size);
    if (!spare)
        return false;
    sort(items, count, item_size, compare, spare);
    pta_spill_release(spill, spare, count / 2 * item_size);
    return true;
}

void pta_spill_close(struct pta_spill *spill)
{
    if (!spill->region)
        return;
    spill->is_ending = true;
    pthread_join(spill->sweeper, NULL);
    munmap(spill->region, REGION_SIZE);
    close(spill->fd);
    spill->region = NULL;
}
