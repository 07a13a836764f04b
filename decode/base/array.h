/* A growable array whose growth may fail. Zero is empty. One thread at a time. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdlib.h>

#define PTA_ARRAY(type)         \
    struct {                    \
        type *items;            \
        size_t count, capacity; \
    }

/* Makes room for `wanted` items in all; false, with the array unchanged, if memory is short. */
#define pta_array_reserve(array, wanted) \
    pta_array_grow(&(array)->items, &(array)->capacity, (wanted), sizeof *(array)->items)

/* The address of a new, uninitialised last item, or NULL. */
#define pta_array_push(array) \
    (pta_array_reserve(array, (array)->count + 1) ? &(array)->items[(array)->count++] : NULL)

#define pta_array_free(array) \
    (free((array)->items), (array)->items = NULL, (array)->count = (array)->capacity = 0)

#define pta_array_each(item, array)                            \
    for (__typeof__(*(array)->items) *(item) = (array)->items; \
         (item) && (item) < (array)->items + (array)->count; (item)++)

bool pta_array_reallocate(void *items_address, size_t *capacity, size_t wanted, size_t item_size);

static inline bool pta_array_grow(void *items_address, size_t *capacity, size_t wanted,
                                  size_t item_size)
{
    return wanted <= *capacity || pta_array_reallocate(items_address, capacity, wanted, item_size);
}
