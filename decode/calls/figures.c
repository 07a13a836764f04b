#include "decode/calls/figures.h"

#include <errno.h>
#include <string.h>

#define ROW_ALIGNMENT _Alignof(struct pta_row)
#define FIRST_CAPACITY 64
/* Histograms widen by this many buckets at a time. */
#define BUCKET_STEP 16

static bool grow(struct pta_figures *figures)
{
    uint32_t capacity = figures->capacity ? figures->capacity * 2 : FIRST_CAPACITY;
    char *allocation = malloc(capacity * sizeof(struct pta_row) + ROW_ALIGNMENT);
    if (!allocation)
        return false;
    struct pta_row *rows = (void *)(allocation + -(uintptr_t)allocation % ROW_ALIGNMENT);
    if (figures->count)
        memcpy(rows, figures->rows, figures->count * sizeof *rows);
    free(figures->allocation);
    figures->allocation = allocation;
    figures->rows = rows;
    figures->capacity = capacity;
    return true;
}

bool pta_figures_init(struct pta_figures *figures)
{
    *figures = (struct pta_figures){ 0 };
    if (!grow(figures))
        return false;
    figures->rows[PTA_ROW_OUTER] = (struct pta_row){ .touched = true };
    figures->rows[PTA_ROW_UNKNOWN] = (struct pta_row){ 0 };
    figures->count = PTA_ROW_UNKNOWN + 1;
    return true;
}

void pta_figures_set_rate(struct pta_figures *figures, uint64_t tsc_hz)
{
    figures->tsc_hz = tsc_hz;
    /* Rounded up, so that the product's floor is that of the exact quotient. */
    figures->ns_per_tick = pta_scale(UINT64_C(1) << PTA_NS_PER_TICK_SHIFT, PTA_SECOND, tsc_hz) + 1;
    for (size_t ticks = 0; ticks < PTA_SHORT_TICKS; ticks++)
        figures->short_buckets[ticks] = (uint16_t)pta_figures_bucket(figures, ticks);
}

uint32_t pta_figures_row(struct pta_figures *figures, uint32_t function)
{
    uint32_t index = function ? (uint32_t)pta_map_get(&figures->by_function, function) : 0;
    if (index || !function)
        return index ? index : PTA_ROW_UNKNOWN;
    if ((figures->count == figures->capacity && !grow(figures)) ||
        !pta_map_put(&figures->by_function, function, figures->count)) {
        figures->totals[PTA_TOTAL_FAILED_ALLOCATIONS]++;
        return PTA_ROW_UNKNOWN;
    }
    figures->rows[figures->count] = (struct pta_row){ .function = function };
    return figures->count++;
}

static void mark_changed(struct pta_figures *figures, struct pta_row *row)
{
    if (row->changed)
        return;
    row->changed = true;
    row->next_changed = figures->changed;
    figures->changed = (uint32_t)(row - figures->rows);
}

uint32_t pta_figures_settle_next(struct pta_figures *figures, uint64_t *total)
{
    uint32_t index = figures->touched;
    if (index == PTA_ROW_OUTER)
        return index;
    struct pta_row *row = &figures->rows[index];
    figures->touched = row->next_touched;
    *total = row->total;
    row->settled_calls += row->calls;
    row->settled_total += row->total;
    row->calls = row->total = 0;
    row->touched = false;
    mark_changed(figures, row);
    return index;
}

static bool merge(struct pta_figures *figures, struct pta_histogram *to,
                  const struct pta_histogram *from)
{
    uint32_t length = to->length;
    bool merged = pta_histogram_merge(to, from);
    figures->histogram_bytes += (to->length - length) * sizeof *to->counts;
    figures->totals[PTA_TOTAL_FAILED_ALLOCATIONS] += !merged;
    return merged;
}

static bool add_one(struct pta_figures *figures, struct pta_histogram *to, uint32_t bucket)
{
    uint64_t counts[BUCKET_STEP] = { 0 };
    counts[bucket % BUCKET_STEP] = 1;
    struct pta_histogram one = { counts, bucket - bucket % BUCKET_STEP, BUCKET_STEP };
    return merge(figures, to, &one);
}

void pta_figures_add_outlier(struct pta_figures *figures, struct pta_row *row, uint64_t ticks)
{
    /* A call missing from the histogram must not pass for one that took no ticks. */
    row->unfinished += !add_one(figures, &row->timed, pta_figures_bucket(figures, ticks));
}

void pta_figures_add_cut(struct pta_figures *figures, struct pta_row *row, uint64_t ticks)
{
    row->cut_calls++;
    add_one(figures, &row->cut, pta_figures_bucket(figures, ticks));
}

static struct pta_histogram trimmed(struct pta_histogram histogram)
{
    while (histogram.length && !histogram.counts[histogram.length - 1])
        histogram.length--;
    for (; histogram.length && !histogram.counts[0]; histogram.length--) {
        histogram.counts++;
        histogram.first++;
    }
    return histogram;
}

static void empty(struct pta_figures *figures, struct pta_histogram *histogram, size_t keep_bytes)
{
    size_t size = histogram->length * sizeof *histogram->counts;
    if (figures->histogram_bytes > keep_bytes) {
        figures->histogram_bytes -= size;
        pta_histogram_free(histogram);
    } else if (size) {
        memset(histogram->counts, 0, size);
    }
}

static void reset(struct pta_figures *figures, size_t keep_bytes)
{
    while (figures->changed != PTA_ROW_OUTER) {
        struct pta_row *row = &figures->rows[figures->changed];
        figures->changed = row->next_changed;
        empty(figures, &row->timed, keep_bytes);
        empty(figures, &row->cut, keep_bytes);
        *row = (struct pta_row){ .timed = row->timed, .cut = row->cut, .function = row->function };
    }
    figures->covered = 0;
    memset(figures->totals, 0, sizeof figures->totals);
}

static int collect_row(const struct pta_row *row, const struct pta_timebase *timebase,
                       struct pta_report *report)
{
    struct pta_function_stats stats = {
        .calls = row->settled_calls,
        .cut_calls = row->cut_calls,
        .total_ns = pta_ticks_to_ns(timebase, row->settled_total),
        .self_ns = pta_ticks_to_ns(timebase, row->self),
        .kernel_ns = pta_ticks_to_ns(timebase, row->kernel),
        .whole_ns = pta_ticks_to_ns(timebase, row->whole),
        .max_ns = pta_ticks_to_ns(timebase, row->max),
    };
    if (!timebase->tsc_hz)
        return pta_report_add_stats(report, row->function, &stats);
    stats.whole = trimmed(row->timed);
    stats.cut = trimmed(row->cut);
    int result = pta_report_add_stats(report, row->function, &stats);
    uint64_t instant = stats.calls - (uint64_t)row->unfinished - pta_histogram_count(&stats.whole);
    if (result < 0 || !instant)
        return result;
    struct pta_function_stats zeroes = { .whole = { &instant, 0, 1 } };
    return pta_report_add_stats(report, row->function, &zeroes);
}

int pta_figures_collect(struct pta_figures *figures, struct pta_report *report, size_t keep_bytes)
{
    const struct pta_timebase timebase = { .tsc_hz = figures->tsc_hz };
    int result = 0;
    for (uint32_t at = figures->changed; at != PTA_ROW_OUTER; at = figures->rows[at].next_changed)
        if (collect_row(&figures->rows[at], &timebase, report) < 0)
            result = -ENOMEM;
    figures->totals[PTA_TOTAL_COVERED_NS] += pta_ticks_to_ns(&timebase, figures->covered);
    for (size_t i = 0; i < PTA_TOTAL_COUNT; i++)
        report->totals[i] += figures->totals[i];
    reset(figures, keep_bytes);
    return result;
}

void pta_figures_absorb(struct pta_figures *to, struct pta_figures *from)
{
    for (uint32_t at = from->changed; at != PTA_ROW_OUTER; at = from->rows[at].next_changed) {
        const struct pta_row *part = &from->rows[at];
        uint32_t index = pta_figures_row(to, part->function);
        struct pta_row *row = &to->rows[index];
        mark_changed(to, row);
        row->settled_calls += part->settled_calls;
        row->self += part->self;
        row->kernel += part->kernel;
        row->whole += part->whole;
        row->max = pta_max(row->max, part->max);
        row->unfinished += part->unfinished;
        if (!merge(to, &row->timed, &part->timed))
            row->unfinished += (int64_t)pta_histogram_count(&part->timed);
    }
    for (size_t i = 0; i < PTA_TOTAL_COUNT; i++)
        to->totals[i] += from->totals[i];
    pta_figures_discard(from);
}

void pta_figures_discard(struct pta_figures *figures)
{
    reset(figures, SIZE_MAX);
}

void pta_figures_free(struct pta_figures *figures)
{
    for (uint32_t i = 0; i < figures->count; i++) {
        pta_histogram_free(&figures->rows[i].timed);
        pta_histogram_free(&figures->rows[i].cut);
    }
    pta_map_free(&figures->by_function);
    free(figures->allocation);
}
