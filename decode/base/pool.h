/* Byte strings stored once each and numbered from 1 in order of arrival. Their addresses are
 * 8-aligned and stable until the pool is freed. Zero is empty. One thread at a time. */
#pragma once

#include "decode/base/array.h"
#include "decode/base/map.h"

struct pta_pool_item {
    const void *bytes; /* followed by a NUL */
    size_t size;
};

struct pta_pool {
    PTA_ARRAY(struct pta_pool_item) items;
    PTA_ARRAY(char *) blocks;
    struct pta_map ids; /* by hash */
    char *room;
    size_t room_size, stored;
    size_t failures; /* adds that returned 0 */
};

/* The number of these bytes, new or known; 0 if memory is short. */
uint32_t pta_pool_add(struct pta_pool *pool, const void *bytes, size_t size);

/* 0 if they aren't known. */
uint32_t pta_pool_find(const struct pta_pool *pool, const void *bytes, size_t size);

static inline const struct pta_pool_item *pta_pool_get(const struct pta_pool *pool, uint32_t id)
{
    return &pool->items.items[id - 1];
}

/* Heap bytes held. */
size_t pta_pool_size(const struct pta_pool *pool);
void pta_pool_free(struct pta_pool *pool);
