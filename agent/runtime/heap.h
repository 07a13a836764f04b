/* The core's heap: two-level segregated fit, with neighbours merged at once. Every operation takes
 * constant time, apart from the pages it touches. The limit is on pages held, so it includes the
 * heap's own waste.
 *
 * Threads: one at a time. */
#pragma once

#include "agent/runtime/pages.h"

#define PTA_HEAP_ALIGNMENT 16
#define PTA_HEAP_LEVELS 32
#define PTA_HEAP_STEPS 16

struct pta_heap {
    struct pta_pages pages;
    struct pta_block *top; /* an empty block that ends the heap */
    struct pta_block *bins[PTA_HEAP_LEVELS][PTA_HEAP_STEPS];
    uint32_t used_levels, used_steps[PTA_HEAP_LEVELS];
    size_t used_bytes;
    size_t least_idle_bytes; /* held but not used: the least since pages were last given back */
    uint64_t refusals;
};

int pta_heap_open(struct pta_heap *heap, size_t limit_bytes);
/* `alignment` is a power of two. NULL past the limit. */
void *pta_heap_allocate(struct pta_heap *heap, size_t size, size_t alignment, bool zeroed);
/* In place if possible. On failure the old memory is untouched. */
void *pta_heap_resize(struct pta_heap *heap, void *memory, size_t size);
void pta_heap_free(struct pta_heap *heap, void *memory);
size_t pta_heap_size_of(const void *memory);
void pta_heap_close(struct pta_heap *heap);
