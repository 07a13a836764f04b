#include "decode/base/map.h"

#include <stdlib.h>

static bool grow(struct pta_map *map)
{
    struct pta_map grown = { .count = map->count,
                             .capacity = map->capacity ? map->capacity * 2 : 16 };
    grown.slots = calloc(grown.capacity, sizeof *grown.slots);
    if (!grown.slots)
        return false;
    for (size_t i = 0; i < map->capacity; i++)
        if (map->slots[i].value)
            *pta_map_probe(&grown, map->slots[i].key) = map->slots[i];
    free(map->slots);
    *map = grown;
    return true;
}

bool pta_map_put(struct pta_map *map, uint64_t key, uint64_t value)
{
    if (!pta_map_get(map, key)) {
        if (map->count * 4 >= map->capacity * 3 && !grow(map))
            return false;
        map->count++;
    }
    *pta_map_probe(map, key) = (struct pta_map_slot){ key, value };
    return true;
}

void pta_map_remove(struct pta_map *map, uint64_t key)
{
    if (!pta_map_get(map, key))
        return;
    size_t mask = map->capacity - 1;
    size_t hole = (size_t)(pta_map_probe(map, key) - map->slots);
    /* Later keys of the run move up, so that no probe ends early at the hole. */
    for (size_t at = (hole + 1) & mask; map->slots[at].value; at = (at + 1) & mask) {
        if (((at - pta_map_home(map, map->slots[at].key)) & mask) >= ((at - hole) & mask)) {
            map->slots[hole] = map->slots[at];
            hole = at;
        }
    }
    map->slots[hole].value = 0;
    map->count--;
}

void pta_map_free(struct pta_map *map)
{
    free(map->slots);
    *map = (struct pta_map){ 0 };
}
