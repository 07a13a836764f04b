/* Reports over time: the sum since the start, and recent slices that grow coarser with age.
 *
 * Threads: the decode thread. */
#pragma once

#include "agent/store/packed.h"

#define PTA_HISTORY_SLICES 48

/* Its functions and stacks are in `packed`, or in `report` if there was no memory to pack them. */
struct pta_history_slice {
    struct pta_report report;
    struct pta_packed packed;
    size_t size;             /* unpacked, which is what reading it takes */
    uint64_t hold_until_tsc; /* until then, it isn't merged into the slice before it */
};

/* Empty with `total.catalog` and `limit` set. */
struct pta_history {
    struct pta_report total;
    struct pta_history_slice slices[PTA_HISTORY_SLICES + 1]; /* oldest first */
    size_t count;
    size_t limit;            /* bytes, for the slices and again for the total's stacks */
    uint64_t hold_until_tsc; /* for the next slice */
    uint64_t forgotten_tsc;  /* the slices before this are gone */
};

/* Takes over the contents of `slice`, which follows the last one, and leaves it empty. The result
 * is valid until pta_history_fit, which must come before the next add. */
const struct pta_report *pta_history_add(struct pta_history *history, struct pta_report *slice);
/* Returns how many times old data had to go. */
unsigned pta_history_fit(struct pta_history *history);
/* Keeps the end of the last slice as a boundary until `until_tsc`. */
void pta_history_hold(struct pta_history *history, uint64_t until_tsc);
/* Merges the slices that lie mostly after `from_tsc` and before `to_tsc`; with both 0, the total.
 */
int pta_history_read(const struct pta_history *history, uint64_t from_tsc, uint64_t to_tsc,
                     enum pta_report_parts parts, struct pta_report *report);
void pta_history_free(struct pta_history *history);
