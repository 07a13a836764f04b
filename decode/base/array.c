#include "decode/base/array.h"

#include <string.h>

#include "decode/base/util.h"

bool pta_array_reallocate(void *items_address, size_t *capacity, size_t wanted, size_t item_size)
{
    void *items;
    memcpy(&items, items_address, sizeof items);
    size_t grown = pta_max(wanted, *capacity + *capacity / 2 + 4);
    items = reallocarray(items, grown, item_size);
    if (!items)
        return false;
    memcpy(items_address, &items, sizeof items);
    *capacity = grown;
    return true;
}
