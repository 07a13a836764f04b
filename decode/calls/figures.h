/* What calls add up to, per function and in TSC ticks, until it is collected into a report.
 * Many stacks share one table, and one of them at a time is awake and writes to it.
 *
 * Threads: one at a time. */
#pragma once

#include "decode/base/util.h"
#include "decode/calls/hints.h"
#include "decode/model/report.h"

enum {
    PTA_ROW_OUTER, /* no function: ends the lists, and stands for callers that a relay can't see */
    PTA_ROW_UNKNOWN, /* function 0 */
};

struct pta_row {
    /* Each call writes to this cache line only. */
    _Alignas(64) uint64_t calls; /* since the stack woke, */
    uint64_t total;              /* and so is this */
    uint64_t self, whole, max;
    struct pta_histogram timed; /* whole calls; those that took no ticks may be left out */
    uint32_t function;
    bool touched, changed;

    uint64_t settled_calls, settled_total, kernel, cut_calls;
    int64_t unfinished; /* entries less whole calls */
    struct pta_histogram cut;
    uint32_t next_touched, next_changed;
};

#define PTA_SHORT_TICKS 4096

struct pta_figures {
    struct pta_row *rows; /* they move when one is added */
    uint32_t count, capacity;
    uint32_t touched, changed; /* lists: since the stack woke, and since the last collect */
    uint64_t tsc_hz, ns_per_tick;
    uint64_t covered; /* ticks */
    uint64_t totals[PTA_TOTAL_COUNT];
    struct pta_map by_function;
    size_t histogram_bytes;
    void *allocation;
    uint16_t short_buckets[PTA_SHORT_TICKS];
};

#define PTA_NS_PER_TICK_SHIFT 56

bool pta_figures_init(struct pta_figures *figures);
void pta_figures_set_rate(struct pta_figures *figures, uint64_t tsc_hz);
/* The function's row, added if new; PTA_ROW_UNKNOWN if memory is short. */
uint32_t pta_figures_row(struct pta_figures *figures, uint32_t function);

/* Takes the next touched row off its list, with the total it gained; PTA_ROW_OUTER at the end. */
uint32_t pta_figures_settle_next(struct pta_figures *figures, uint64_t *total);
void pta_figures_add_cut(struct pta_figures *figures, struct pta_row *row, uint64_t ticks);
void pta_figures_add_outlier(struct pta_figures *figures, struct pta_row *row, uint64_t ticks);

static inline void pta_figures_touch(struct pta_figures *figures, struct pta_row *row)
{
    if (row->touched)
        return;
    row->touched = true;
    row->next_touched = figures->touched;
    figures->touched = (uint32_t)(row - figures->rows);
}

static inline uint32_t pta_figures_bucket(const struct pta_figures *figures, uint64_t ticks)
{
    unsigned __int128 scaled = (unsigned __int128)ticks * figures->ns_per_tick;
    return pta_histogram_bucket((uint64_t)(scaled >> PTA_NS_PER_TICK_SHIFT));
}

/* False if it lies outside the row's histogram; pta_figures_add_outlier must then follow. */
PTA_HOT bool pta_figures_add_whole(struct pta_figures *figures, struct pta_row *row, uint64_t ticks)
{
    row->whole += ticks;
    if (PTA_UNLIKELY(ticks > row->max))
        row->max = ticks;
    uint32_t bucket = PTA_LIKELY(ticks < PTA_SHORT_TICKS) ? figures->short_buckets[ticks]
                                                          : pta_figures_bucket(figures, ticks);
    bucket -= row->timed.first;
    if (PTA_UNLIKELY(bucket >= row->timed.length))
        return false;
    row->timed.counts[bucket]++;
    return true;
}

/* These three need every stack asleep, and leave the figures at zero. Histograms keep their memory
 * for next time while they take less than `keep_bytes`. */
int pta_figures_collect(struct pta_figures *figures, struct pta_report *report, size_t keep_bytes);
/* Moves all but total times, which depend on the callers. */
void pta_figures_absorb(struct pta_figures *to, struct pta_figures *from);
void pta_figures_discard(struct pta_figures *figures);
void pta_figures_free(struct pta_figures *figures);
