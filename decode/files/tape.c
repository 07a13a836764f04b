#include "decode/files/tape.h"

#include <string.h>

#include "decode/base/util.h"

bool pta_tape_append(struct pta_tape *tape, const uint8_t *bytes, size_t size)
{
    if (!size)
        return true;
    struct pta_extent *extent = pta_array_push(&tape->extents);
    if (!extent)
        return false;
    *extent = (struct pta_extent){ bytes, tape->size };
    tape->size += size;
    return true;
}

void pta_tape_shorten(struct pta_tape *tape, uint64_t size)
{
    tape->size -= size;
    while (tape->extents.count && tape->extents.items[tape->extents.count - 1].start >= tape->size)
        tape->extents.count--;
}

size_t pta_tape_peek(const struct pta_tape *tape, struct pta_pager *pager, uint64_t from,
                     uint64_t to, const uint8_t **bytes)
{
    const struct pta_extent *extents = tape->extents.items;
    size_t low = 0, high = tape->extents.count;
    while (high - low > 1) {
        size_t middle = low + (high - low) / 2;
        *(extents[middle].start <= from ? &low : &high) = middle;
    }
    if (high < tape->extents.count)
        to = pta_min(to, extents[high].start);
    *bytes = extents[low].bytes + (from - extents[low].start);
    pta_pager_touch(pager, *bytes);
    return pta_min(to - from, PTA_PAGER_GRANULE - (uintptr_t)*bytes % PTA_PAGER_GRANULE);
}

void pta_tape_copy(const struct pta_tape *tape, struct pta_pager *pager, uint64_t from, uint64_t to,
                   uint8_t *out)
{
    for (size_t size; from < to; from += size, out += size) {
        const uint8_t *bytes;
        size = pta_tape_peek(tape, pager, from, to, &bytes);
        memcpy(out, bytes, size);
    }
}
