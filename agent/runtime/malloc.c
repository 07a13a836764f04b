/* The malloc family of the core's namespace, its libc included. */
#include <errno.h>
#include <malloc.h>
#include <stdalign.h>
#include <stdlib.h>
#include <string.h>

#include "agent/runtime/heap.h"
#include "agent/runtime/internal.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct pta_heap heap;

/* What constructors allocate must outlive every heap, and come back with the image. */
static struct {
    size_t used;
    alignas(PTA_HEAP_ALIGNMENT) char bytes[96 * PTA_KIB];
} early;

static bool is_early(const void *memory)
{
    return (uintptr_t)memory - (uintptr_t)early.bytes < sizeof early.bytes;
}

/* Never reused, and so always zero. The size is kept in front. */
static void *allocate_early(size_t size, size_t alignment)
{
    uintptr_t base = (uintptr_t)early.bytes;
    size_t at = ((base + early.used + sizeof size + alignment - 1) & -alignment) - base;
    if (size >= pta_since(sizeof early.bytes, at))
        return NULL;
    memcpy(early.bytes + at - sizeof size, &size, sizeof size);
    early.used = at + size;
    return early.bytes + at;
}

static void *allocate(size_t size, size_t alignment, bool zeroed)
{
    alignment = pta_max(alignment, PTA_HEAP_ALIGNMENT);
    pthread_mutex_lock(&lock);
    void *memory = heap.top ? pta_heap_allocate(&heap, size, alignment, zeroed)
                            : allocate_early(size, alignment);
    pthread_mutex_unlock(&lock);
    return memory;
}

int pta_malloc_open(size_t limit)
{
    return pta_heap_open(&heap, limit);
}

void pta_malloc_close(void)
{
    pta_heap_close(&heap);
}

void pta_malloc_usage(struct pta_heap_usage *usage)
{
    pthread_mutex_lock(&lock);
    *usage = (struct pta_heap_usage){ .used_bytes = heap.used_bytes,
                                      .resident_bytes = heap.pages.held_bytes,
                                      .limit_bytes = heap.pages.limit_bytes,
                                      .refusals = heap.refusals };
    pthread_mutex_unlock(&lock);
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

PTA_OVERRIDE void *malloc(size_t size)
{
    return allocate(size, 0, false);
}

PTA_OVERRIDE void *calloc(size_t count, size_t size)
{
    size_t total;
    return allocate(__builtin_mul_overflow(count, size, &total) ? SIZE_MAX : total, 0, true);
}

PTA_OVERRIDE void *memalign(size_t alignment, size_t size)
{
    if (alignment & (alignment - 1)) {
        errno = EINVAL;
        return NULL;
    }
    return allocate(size, alignment, false);
}

PTA_OVERRIDE void *aligned_alloc(size_t alignment, size_t size)
{
    return memalign(alignment, size);
}

PTA_OVERRIDE int posix_memalign(void **result, size_t alignment, size_t size)
{
    if (alignment < sizeof(void *) || alignment & (alignment - 1))
        return EINVAL;
    void *memory = allocate(size, alignment, false);
    if (!memory)
        return ENOMEM;
    *result = memory;
    return 0;
}

PTA_OVERRIDE size_t malloc_usable_size(void *memory)
{
    if (!memory)
        return 0;
    return is_early(memory) ? ((const size_t *)memory)[-1] : pta_heap_size_of(memory);
}

PTA_OVERRIDE void free(void *memory)
{
    if (!memory || is_early(memory))
        return;
    int saved = errno;
    pthread_mutex_lock(&lock);
    pta_heap_free(&heap, memory);
    pthread_mutex_unlock(&lock);
    errno = saved;
}

PTA_OVERRIDE void *realloc(void *memory, size_t size)
{
    if (!memory || is_early(memory)) {
        void *moved = allocate(size, 0, false);
        if (moved && memory)
            memcpy(moved, memory, pta_min(size, malloc_usable_size(memory)));
        return moved;
    }
    if (size == 0) {
        free(memory);
        return NULL;
    }
    pthread_mutex_lock(&lock);
    memory = pta_heap_resize(&heap, memory, size);
    pthread_mutex_unlock(&lock);
    return memory;
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
