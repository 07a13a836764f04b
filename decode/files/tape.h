/* The trace bytes that lie scattered through a recording's files, numbered as if end to end.
 * Zero is empty. Threads: any may read a finished tape, each with its own pager. */
#pragma once

#include "decode/files/input.h"
#include "decode/files/spill.h"

struct pta_extent {
    const uint8_t *bytes;
    uint64_t start; /* on the tape; it ends where the next starts */
};

struct pta_tape {
    PTA_ARRAY(struct pta_extent) extents;
    uint64_t size;
    struct pta_input file; /* borrowed: the input that may hold most of it */
};

/* False if memory is short. The extents are the spill's to free. */
bool pta_tape_append(struct pta_tape *tape, struct pta_spill *spill, const uint8_t *bytes,
                     size_t size);
/* Takes back the last `size` bytes. */
void pta_tape_shorten(struct pta_tape *tape, uint64_t size);

/* Where a position on the tape lies in its input. */
const uint8_t *pta_tape_address(const struct pta_tape *tape, uint64_t position);
void pta_tape_copy(const struct pta_tape *tape, struct pta_pager *pager, uint64_t from, uint64_t to,
                   uint8_t *out);
