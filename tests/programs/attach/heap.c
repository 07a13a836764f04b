#include "tests/programs/attach/heap.h"

#include <err.h>
#include <malloc.h>
#include <stdint.h>
#include <stdlib.h>

#define LARGEST_CACHED 1032
#define MORE_THAN_CACHED 32

__attribute__((weak)) int mallctl(const char *name, void *value, size_t *size, void *new_value,
                                  size_t new_size);

static size_t settle_jemalloc(void)
{
    uint64_t epoch = 1;
    size_t allocated, size = sizeof allocated;
    /* Arena 4096 stands for all of them. */
    if (mallctl("thread.tcache.flush", NULL, NULL, NULL, 0) ||
        mallctl("arena.4096.purge", NULL, NULL, NULL, 0) ||
        mallctl("epoch", NULL, NULL, &epoch, sizeof epoch) ||
        mallctl("stats.allocated", &allocated, &size, NULL, 0))
        errx(1, "jemalloc gives no statistics");
    return allocated;
}

/* glibc counts a thread's cache as allocated and can't empty it, so it is filled. */
static void fill_thread_cache(void)
{
    for (size_t size = 8; size <= LARGEST_CACHED; size += 16) {
        void *volatile blocks[MORE_THAN_CACHED];
        for (size_t i = 0; i < MORE_THAN_CACHED; i++)
            blocks[i] = malloc(size);
        for (size_t i = 0; i < MORE_THAN_CACHED; i++)
            free(blocks[i]);
    }
}

size_t settle_heap(void)
{
    if (mallctl)
        return settle_jemalloc();
    fill_thread_cache();
    malloc_trim(0);
    struct mallinfo2 heap = mallinfo2();
    return heap.uordblks + heap.hblkhd;
}
