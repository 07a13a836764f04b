/* The trace bytes that lie scattered through a recording's files, numbered as if end to end.
 * Zero is empty. Threads: any may read a finished tape, each with its own pager. */
#pragma once

#include "decode/base/array.h"
#include "decode/files/input.h"

struct pta_extent {
    const uint8_t *bytes;
    uint64_t start; /* on the tape; it ends where the next starts */
};

struct pta_tape {
    PTA_ARRAY(struct pta_extent) extents;
    uint64_t size;
};

/* False if memory is short. */
bool pta_tape_append(struct pta_tape *tape, const uint8_t *bytes, size_t size);
/* Takes back the last `size` bytes. */
void pta_tape_shorten(struct pta_tape *tape, uint64_t size);

/* The bytes from `from` on that lie together, at least 1; `to` is after `from` and on the tape. */
size_t pta_tape_peek(const struct pta_tape *tape, struct pta_pager *pager, uint64_t from,
                     uint64_t to, const uint8_t **bytes);
void pta_tape_copy(const struct pta_tape *tape, struct pta_pager *pager, uint64_t from, uint64_t to,
                   uint8_t *out);
