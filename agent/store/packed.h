/* A report's functions and stacks in about a sixth of their size, for one that is seldom read. The
 * numbers in them are still those of its catalog.
 *
 * Threads: one at a time, the same as that catalog. */
#pragma once

#include "decode/base/buffer.h"
#include "decode/model/report.h"

/* Zero is empty. */
struct pta_packed {
    struct pta_buffer functions, stacks;
};

/* Moves them out of the report, which keeps its span, origin and totals. False, with nothing
 * changed, if memory is short. */
bool pta_pack(struct pta_report *report, struct pta_packed *packed);
/* Adds them to a report of the same catalog. After -ENOMEM it is usable but lacks some rows. */
int pta_packed_add_to(const struct pta_packed *packed, enum pta_report_parts parts,
                      struct pta_report *report);

static inline size_t pta_packed_size(const struct pta_packed *packed)
{
    return packed->functions.capacity + packed->stacks.capacity;
}

void pta_packed_free(struct pta_packed *packed);
