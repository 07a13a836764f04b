#include "agent/runtime/heap.h"

#include <errno.h>
#include <string.h>

struct pta_block {
    size_t size_before;
    size_t size : 63, is_free : 1;     /* the size includes these two words */
    struct pta_block *next, *previous; /* in a free block; otherwise the memory starts here */
};

#define HEADER offsetof(struct pta_block, next)
#define SMALLEST sizeof(struct pta_block)
#define SIZE_MASK (SIZE_MAX >> 1)
#define STEP_BITS 4
#define LINEAR_BITS 8 /* below 256 bytes, each size has a bin of its own */
/* Giving pages back interrupts the CPUs that run the host, so it is done in batches. */
#define IDLE_ALLOWANCE PTA_MIB

struct bin {
    unsigned level, step;
};

static struct pta_block *block_at(const void *base, size_t offset)
{
    return (struct pta_block *)((uintptr_t)base + offset);
}

static struct pta_block *after(const struct pta_block *block)
{
    return block_at(block, block->size);
}

static void set_size(struct pta_block *block, size_t size)
{
    block->size = size & SIZE_MASK;
    block_at(block, size)->size_before = size;
}

static unsigned top_bit(size_t size)
{
    return 63 - (unsigned)__builtin_clzl(size);
}

static struct bin bin_of(size_t size)
{
    if (size >> LINEAR_BITS == 0)
        return (struct bin){ 0, (unsigned)size / PTA_HEAP_ALIGNMENT };
    return (struct bin){ top_bit(size) - LINEAR_BITS + 1,
                         (size >> (top_bit(size) - STEP_BITS)) % PTA_HEAP_STEPS };
}

static void put_in_bin(struct pta_heap *heap, struct pta_block *block)
{
    struct bin bin = bin_of(block->size);
    block->is_free = true;
    block->previous = NULL;
    block->next = heap->bins[bin.level][bin.step];
    if (block->next)
        block->next->previous = block;
    heap->bins[bin.level][bin.step] = block;
    heap->used_steps[bin.level] |= 1U << bin.step;
    heap->used_levels |= 1U << bin.level;
}

static void take_from_bin(struct pta_heap *heap, struct pta_block *block)
{
    struct bin bin = bin_of(block->size);
    block->is_free = false;
    if (block->next)
        block->next->previous = block->previous;
    *(block->previous ? &block->previous->next : &heap->bins[bin.level][bin.step]) = block->next;
    if (!heap->bins[bin.level][bin.step] && !(heap->used_steps[bin.level] &= ~(1U << bin.step)))
        heap->used_levels &= ~(1U << bin.level);
}

/* A free block of at least `size`, or else the top. */
static struct pta_block *find_room(const struct pta_heap *heap, size_t size)
{
    struct bin bin = bin_of(size);
    struct pta_block *first = heap->bins[bin.level][bin.step];
    if (first && first->size >= size)
        return first;
    uint32_t steps = heap->used_steps[bin.level] & ~1U << bin.step;
    if (!steps) {
        uint32_t levels = heap->used_levels & ~1U << bin.level;
        if (!levels)
            return heap->top;
        bin.level = (unsigned)__builtin_ctz(levels);
        steps = heap->used_steps[bin.level];
    }
    return heap->bins[bin.level][__builtin_ctz(steps)];
}

static size_t idle_bytes(const struct pta_heap *heap)
{
    return heap->pages.held_bytes - heap->used_bytes;
}

static void give_pages_back(struct pta_heap *heap)
{
    for (unsigned level = bin_of(PTA_PAGE).level; level < PTA_HEAP_LEVELS; level++)
        for (unsigned step = 0; step < PTA_HEAP_STEPS; step++)
            for (struct pta_block *block = heap->bins[level][step]; block; block = block->next)
                pta_pages_release(&heap->pages, (char *)(block + 1), (char *)after(block));
    pta_pages_release(&heap->pages, (char *)(heap->top + 1), heap->pages.accessible_end);
    heap->least_idle_bytes = idle_bytes(heap);
}

/* Whether `size` bytes of `room` may be used, along with the header of what would be left. */
static bool can_take(struct pta_heap *heap, const struct pta_block *room, size_t size)
{
    if (pta_pages_afford(&heap->pages, (const char *)room, size + SMALLEST))
        return true;
    if (idle_bytes(heap) <= heap->least_idle_bytes)
        return false;
    give_pages_back(heap);
    return pta_pages_afford(&heap->pages, (const char *)room, size + SMALLEST);
}

/* Makes a block that is in no bin free, as one with its free neighbours. */
static void merge_and_keep(struct pta_heap *heap, struct pta_block *block)
{
    struct pta_block *next = after(block), *before = block_at(block, -block->size_before);
    size_t size = block->size;
    if (before != block && before->is_free) {
        take_from_bin(heap, before);
        size += before->size;
        block = before;
    }
    if (next == heap->top) {
        heap->top = block;
        block->size = 0;
        return;
    }
    if (next->is_free) {
        take_from_bin(heap, next);
        size += next->size;
    }
    set_size(block, size);
    put_in_bin(heap, block);
}

/* Returns the second part. */
static struct pta_block *split(struct pta_block *block, size_t size)
{
    struct pta_block *rest = block_at(block, size);
    rest->is_free = false;
    set_size(rest, block->size - size);
    set_size(block, size);
    return rest;
}

static void trim(struct pta_heap *heap, struct pta_block *block, size_t size)
{
    if (block->size - size >= SMALLEST)
        merge_and_keep(heap, split(block, size));
}

/* Turns the front of a free block, or of the top, into a block in use. */
static void take(struct pta_heap *heap, struct pta_block *room, size_t size)
{
    pta_pages_hold(&heap->pages, (char *)room, size + SMALLEST);
    if (room == heap->top) {
        heap->top = block_at(room, size);
        *heap->top = (struct pta_block){ 0 };
        set_size(room, size);
    } else {
        take_from_bin(heap, room);
        trim(heap, room, size);
    }
}

/* Moves the start of a block, which has the room for it, until its memory is aligned. */
static struct pta_block *align(struct pta_heap *heap, struct pta_block *block, size_t alignment)
{
    struct pta_block *aligned =
        split(block, SMALLEST + (-((uintptr_t)block + SMALLEST + HEADER) & (alignment - 1)));
    merge_and_keep(heap, block);
    return aligned;
}

static size_t block_size(size_t size)
{
    return pta_max(SMALLEST,
                   (size + HEADER + PTA_HEAP_ALIGNMENT - 1) & -(size_t)PTA_HEAP_ALIGNMENT);
}

static void account(struct pta_heap *heap, size_t old_size, size_t new_size)
{
    heap->used_bytes += new_size - old_size;
    heap->least_idle_bytes = pta_min(heap->least_idle_bytes, idle_bytes(heap));
    if (new_size < old_size && idle_bytes(heap) > heap->least_idle_bytes + IDLE_ALLOWANCE)
        give_pages_back(heap);
}

static void *refuse(struct pta_heap *heap)
{
    heap->refusals++;
    errno = ENOMEM;
    return NULL;
}

int pta_heap_open(struct pta_heap *heap, size_t limit_bytes)
{
    *heap = (struct pta_heap){ 0 };
    int result = pta_pages_open(&heap->pages, limit_bytes);
    if (result < 0)
        return result;
    heap->top = block_at(heap->pages.start, 0);
    pta_pages_hold(&heap->pages, heap->pages.start, SMALLEST);
    return 0;
}

void *pta_heap_allocate(struct pta_heap *heap, size_t size, size_t alignment, bool zeroed)
{
    if (pta_max(size, alignment) > heap->pages.limit_bytes)
        return refuse(heap);
    size_t padding = alignment > PTA_HEAP_ALIGNMENT ? alignment + SMALLEST : 0;
    size_t total = block_size(size) + padding;
    struct pta_block *block = find_room(heap, total);
    if (!can_take(heap, block, total))
        return refuse(heap);
    if (zeroed) /* before `take` marks the pages that are still zero as held */
        pta_pages_zero(&heap->pages, (char *)(block + 1), total - SMALLEST);
    take(heap, block, total);
    if (zeroed)
        block->next = block->previous = NULL;
    if (padding) {
        block = align(heap, block, alignment);
        trim(heap, block, block_size(size));
    }
    account(heap, 0, block->size);
    return &block->next;
}

static bool resize_in_place(struct pta_heap *heap, struct pta_block *block, size_t size)
{
    size_t old_size = block->size;
    if (size > old_size) {
        struct pta_block *next = after(block);
        size_t extra = pta_max(size - old_size, SMALLEST);
        bool has_room = next == heap->top || (next->is_free && next->size >= extra);
        if (!has_room || !can_take(heap, next, extra))
            return false;
        take(heap, next, extra);
        set_size(block, old_size + next->size);
    }
    trim(heap, block, size);
    account(heap, old_size, block->size);
    return true;
}

void *pta_heap_resize(struct pta_heap *heap, void *memory, size_t size)
{
    if (size > heap->pages.limit_bytes)
        return refuse(heap);
    if (resize_in_place(heap, block_at(memory, -HEADER), block_size(size)))
        return memory;
    void *moved = pta_heap_allocate(heap, size, PTA_HEAP_ALIGNMENT, false);
    if (moved) {
        memcpy(moved, memory, pta_heap_size_of(memory));
        pta_heap_free(heap, memory);
    }
    return moved;
}

void pta_heap_free(struct pta_heap *heap, void *memory)
{
    struct pta_block *block = block_at(memory, -HEADER);
    size_t size = block->size;
    merge_and_keep(heap, block);
    account(heap, size, 0);
}

size_t pta_heap_size_of(const void *memory)
{
    return block_at(memory, -HEADER)->size - HEADER;
}

void pta_heap_close(struct pta_heap *heap)
{
    pta_pages_close(&heap->pages);
    *heap = (struct pta_heap){ 0 };
}
