#include "decode/base/pool.h"

#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "decode/base/util.h"

static void *store(struct pta_pool *pool, const void *bytes, size_t size)
{
    size_t padded = (size + 8) & ~(size_t)7;
    if (padded > pool->room_size) {
        size_t block_size = pta_max(padded, pta_min(pool->stored / 2 + 256, 32 * PTA_KIB));
        char *block = malloc(block_size);
        char **slot = block ? pta_array_push(&pool->blocks) : NULL;
        if (!slot) {
            free(block);
            return NULL;
        }
        *slot = pool->room = block;
        pool->room_size = block_size;
        pool->stored += block_size;
    }
    char *copy = pool->room;
    memcpy(copy, bytes, size);
    copy[size] = '\0';
    pool->room += padded;
    pool->room_size -= padded;
    return copy;
}

/* Leaves *key at the first free one after the bytes' hash. */
static uint32_t probe(const struct pta_pool *pool, const void *bytes, size_t size, uint64_t *key)
{
    *key = XXH3_64bits(bytes, size);
    for (uint32_t id; (id = (uint32_t)pta_map_get(&pool->ids, *key)); ++*key) {
        const struct pta_pool_item *item = pta_pool_get(pool, id);
        if (item->size == size && memcmp(item->bytes, bytes, size) == 0)
            return id;
    }
    return 0;
}

uint32_t pta_pool_find(const struct pta_pool *pool, const void *bytes, size_t size)
{
    uint64_t key;
    return probe(pool, bytes, size, &key);
}

static uint32_t add_new(struct pta_pool *pool, const void *bytes, size_t size, uint64_t key)
{
    size_t id = pool->items.count + 1;
    if (id > UINT32_MAX || !pta_array_reserve(&pool->items, id))
        return 0;
    const void *copy = store(pool, bytes, size);
    if (!copy || !pta_map_put(&pool->ids, key, id))
        return 0;
    pool->items.items[pool->items.count++] = (struct pta_pool_item){ copy, size };
    return (uint32_t)id;
}

uint32_t pta_pool_add(struct pta_pool *pool, const void *bytes, size_t size)
{
    uint64_t key;
    uint32_t id = probe(pool, bytes, size, &key);
    id = id ? id : add_new(pool, bytes, size, key);
    pool->failures += !id;
    return id;
}

size_t pta_pool_size(const struct pta_pool *pool)
{
    return pool->stored + pool->items.capacity * sizeof *pool->items.items +
           pool->ids.capacity * sizeof *pool->ids.slots;
}

void pta_pool_free(struct pta_pool *pool)
{
    pta_array_each (block, &pool->blocks)
        free(*block);
    pta_array_free(&pool->blocks);
    pta_array_free(&pool->items);
    pta_map_free(&pool->ids);
    *pool = (struct pta_pool){ 0 };
}
