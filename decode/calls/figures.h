/* What calls add up to, per function and in TSC ticks, until it is collected into a report.
 * Many stacks share one table, and one of them at a time is awake and writes to it.
 *
 * Threads: one at a time. */
#pragma once

#include "decode/base/util.h"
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
void pta_figures_touch(struct pta_figures *figures, struct pta_row *row) __attribute__((cold));
/* Takes the next touched row off its list, with the total it gained; PTA_ROW_OUTER at the end. */
uint32_t pta_figures_settle_next(struct pta_figures *figures, uint64_t *total);
void pta_figures_add_cut(struct pta_figures *figures, struct pta_row *row, uint64_t ticks);
void pta_figures_add_outlier(struct pta_figures *figures, struct pta_row *row, uint32_t bucket)
    __attribute__((cold));

static inline uint32_t pta_figures_bucket(const struct pta_figures *figures, uint64_t ticks)
{
    unsigned __int128 scaled = (unsigned __int128)ticks * figures->ns_per_tick;
    return pta_histogram_bucket((uint64_t)(scaled >> PTA_NS_PER_TICK_SHIFT));
}

static inline void pta_figures_add_whole(struct pta_figures *figures, struct pta_row *row,
                                         uint64_t ticks)
{
    row->whole += ticks;
    if (__builtin_expect(ticks > row->max, false))
        row->max = ticks;
    uint32_t bucket = __builtin_expect(ticks < PTA_SHORT_TICKS, true)
                          ? figures->short_buckets[ticks]
                          : pta_figures_bucket(figures, ticks);
    if (__builtin_expect(bucket - row->timed.first < row->timed.length, true))
        row->timed.counts[bucket - row->timed.first]++;
    else
        pta_figures_add_outlier(figures, row, bucket);
}

/* These three need every stack asleep, and leave the figures at zero. Histograms keep their memory
 * for next time while they take less than `keep_bytes`. */
int pta_figures_collect(struct pta_figures *figures, struct pta_report *report, size_t keep_bytes);
/* Moves all but total times, which depend on the callers. */
void pta_figures_absorb(struct pta_figures *to, struct pta_figures *from);
void pta_figures_discard(struct pta_figures *figures);
void pta_figures_free(struct pta_figures *figures);
