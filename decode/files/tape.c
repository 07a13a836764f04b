#include "decode/files/tape.h"

#include "decode/base/util.h"

bool pta_tape_append(struct pta_tape *tape, struct pta_spill *spill, const uint8_t *bytes,
                     size_t size)
{
    if (!size)
        return true;
    if (!pta_spill_room(spill, &tape->extents))
        return false;
    tape->extents.items[tape->extents.count++] = (struct pta_extent){ bytes, tape->size };
    tape->size += size;
    return true;
}

void pta_tape_shorten(struct pta_tape *tape, uint64_t size)
{
    tape->size -= size;
    while (tape->extents.count && tape->extents.items[tape->extents.count - 1].start >= tape->size)
        tape->extents.count--;
}

static const struct pta_extent *extent_at(const struct pta_tape *tape, uint64_t position)
{
    size_t low = 0, high = tape->extents.count;
    while (high - low > 1) {
        size_t middle = low + (high - low) / 2;
        *(tape->extents.items[middle].start <= position ? &low : &high) = middle;
    }
    return &tape->extents.items[low];
}

const uint8_t *pta_tape_address(const struct pta_tape *tape, uint64_t position)
{
    const struct pta_extent *extent = extent_at(tape, position);
    return extent->bytes + (position - extent->start);
}

void pta_tape_copy(const struct pta_tape *tape, struct pta_pager *pager, uint64_t from, uint64_t to,
                   uint8_t *out)
{
    for (size_t size; from < to; from += size, out += size) {
        const struct pta_extent *extent = extent_at(tape, from);
        bool is_last = extent == &tape->extents.items[tape->extents.count - 1];
        size = (is_last ? to : pta_min(to, extent[1].start)) - from;
        pta_input_copy(&tape->file, pager, extent->bytes + (from - extent->start), size, out);
    }
}
