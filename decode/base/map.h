/* Integer keys to nonzero integers or pointers; growth may fail. Zero is empty.
 * One thread at a time. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct pta_map_slot {
    uint64_t key, value; /* a value of 0 marks a free slot */
};

struct pta_map {
    struct pta_map_slot *slots;
    size_t count, capacity; /* capacity is 0 or a power of two */
};

static inline size_t pta_map_home(const struct pta_map *map, uint64_t key)
{
    return (key * UINT64_C(0x9e3779b97f4a7c15)) >> (64 - __builtin_ctzll(map->capacity));
}

/* The key's slot, or the free one it would take. The map must have slots. */
static inline struct pta_map_slot *pta_map_probe(const struct pta_map *map, uint64_t key)
{
    size_t at = pta_map_home(map, key);
    while (map->slots[at].value && map->slots[at].key != key)
        at = (at + 1) & (map->capacity - 1);
    return &map->slots[at];
}

/* 0 if absent. */
static inline uint64_t pta_map_get(const struct pta_map *map, uint64_t key)
{
    return map->count ? pta_map_probe(map, key)->value : 0;
}

/* Adds or replaces; `value` must not be 0. False if memory is short. */
bool pta_map_put(struct pta_map *map, uint64_t key, uint64_t value);
void pta_map_remove(struct pta_map *map, uint64_t key);
void pta_map_free(struct pta_map *map);
