#include "agent/store/history.h"

#include <string.h>

#include "decode/base/util.h"

/* Short of memory, slices are merged down to this many before any is dropped. */
#define FEWEST_SLICES 8
#define OLDEST_NS (3600 * PTA_SECOND)

static void remove_slice(struct pta_history *history, size_t index)
{
    pta_report_clear(&history->slices[index].report);
    pta_packed_free(&history->slices[index].packed);
    history->count--;
    memmove(&history->slices[index], &history->slices[index + 1],
            (history->count - index) * sizeof *history->slices);
}

static void forget_oldest(struct pta_history *history)
{
    history->forgotten_tsc = history->slices[0].report.to_tsc;
    remove_slice(history, 0);
}

/* `report` has the same catalog. */
static int add_slice(struct pta_report *report, const struct pta_history_slice *slice,
                     enum pta_report_parts parts)
{
    int result = pta_report_merge(report, &slice->report, parts);
    return result < 0 ? result : pta_packed_add_to(&slice->packed, parts, report);
}

/* Takes over the report. */
static void replace_slice(struct pta_history_slice *slice, const struct pta_report *report)
{
    pta_report_clear(&slice->report);
    pta_packed_free(&slice->packed);
    slice->report = *report;
    slice->size = pta_report_size(report);
    pta_pack(&slice->report, &slice->packed);
}

/* Merges the neighbours that are shortest for their age. False if every boundary is held, or memory
 * is short. */
static bool merge_a_pair(struct pta_history *history, uint64_t now, bool despite_holds)
{
    size_t best = 0;
    double best_cost = 0;
    for (size_t i = 1; i < history->count; i++) {
        const struct pta_history_slice *later = &history->slices[i];
        uint64_t from = history->slices[i - 1].report.from_tsc;
        double cost =
            (double)pta_since(later->report.to_tsc, from) / (double)(pta_since(now, from) + 1);
        if ((despite_holds || later->hold_until_tsc < now) && (!best || cost < best_cost)) {
            best = i;
            best_cost = cost;
        }
    }
    if (!best)
        return false;
    struct pta_history_slice *earlier = &history->slices[best - 1];
    struct pta_report both = { .catalog = history->total.catalog };
    if (add_slice(&both, earlier, PTA_REPORT_ALL) < 0 ||
        add_slice(&both, earlier + 1, PTA_REPORT_ALL) < 0) {
        pta_report_clear(&both);
        return false;
    }
    replace_slice(earlier, &both);
    remove_slice(history, best);
    return true;
}

static size_t slices_size(const struct pta_history *history)
{
    size_t size = 0;
    for (size_t i = 0; i < history->count; i++)
        size += history->slices[i].size;
    return size;
}

static bool coarsen_largest(struct pta_history *history)
{
    struct pta_history_slice *largest = history->slices;
    for (size_t i = 1; i < history->count; i++)
        if (history->slices[i].size > largest->size)
            largest = &history->slices[i];
    struct pta_report coarse = { .catalog = history->total.catalog };
    if (add_slice(&coarse, largest, PTA_REPORT_ALL) < 0 ||
        pta_pool_size(&coarse.stacks) < largest->size / 4 || pta_report_stack_count(&coarse) < 64 ||
        pta_report_coarsen(&coarse) < 0) {
        pta_report_clear(&coarse);
        return false;
    }
    replace_slice(largest, &coarse);
    return true;
}

static unsigned fit_slices(struct pta_history *history, uint64_t now)
{
    unsigned evictions = 0;
    if (history->count > PTA_HISTORY_SLICES && !merge_a_pair(history, now, false) &&
        !merge_a_pair(history, now, true)) {
        forget_oldest(history);
        evictions++;
    }
    while (history->count > 1 && slices_size(history) > history->limit) {
        bool oldest_is_held = history->slices[0].hold_until_tsc >= now;
        if ((oldest_is_held || history->count > FEWEST_SLICES) && merge_a_pair(history, now, false))
            continue;
        /* A profile that is being taken loses detail rather than time. */
        if (!oldest_is_held)
            forget_oldest(history);
        else if (!coarsen_largest(history))
            break;
        evictions++;
    }
    return evictions;
}

const struct pta_report *pta_history_add(struct pta_history *history, struct pta_report *slice)
{
    pta_report_merge(&history->total, slice, PTA_REPORT_ALL);
    history->total.origin.timebase = slice->origin.timebase;
    struct pta_history_slice *added = &history->slices[history->count++];
    *added = (struct pta_history_slice){ .report = *slice,
                                         .size = pta_report_size(slice),
                                         .hold_until_tsc = history->hold_until_tsc };
    history->hold_until_tsc = 0;
    *slice = (struct pta_report){ .catalog = slice->catalog };
    return &added->report;
}

unsigned pta_history_fit(struct pta_history *history)
{
    struct pta_report *total = &history->total;
    uint64_t oldest = pta_ns_to_ticks(&total->origin.timebase, OLDEST_NS);
    for (struct pta_history_slice *slice = history->slices;
         slice < history->slices + history->count; slice++)
        if (!pta_packed_size(&slice->packed))
            pta_pack(&slice->report, &slice->packed);
    while (history->count && history->slices[0].report.to_tsc + oldest < total->to_tsc)
        forget_oldest(history);
    unsigned evictions = fit_slices(history, total->to_tsc);
    if (pta_pool_size(&total->stacks) > history->limit)
        evictions += pta_report_coarsen(total) == 0;
    return evictions;
}

void pta_history_hold(struct pta_history *history, uint64_t until_tsc)
{
    history->hold_until_tsc = pta_max(history->hold_until_tsc, until_tsc);
}

int pta_history_read(const struct pta_history *history, uint64_t from_tsc, uint64_t to_tsc,
                     enum pta_report_parts parts, struct pta_report *report)
{
    if (from_tsc <= history->total.from_tsc && (!to_tsc || to_tsc >= history->total.to_tsc))
        return pta_report_merge(report, &history->total, parts);
    uint64_t end = to_tsc ? to_tsc : history->total.to_tsc;
    struct pta_report sum = { .catalog = history->total.catalog };
    struct pta_report *to = report->catalog == sum.catalog ? report : &sum;
    int result = 0;
    for (size_t i = 0; result == 0 && i < history->count; i++) {
        const struct pta_report *slice = &history->slices[i].report;
        uint64_t overlap =
            pta_since(pta_min(slice->to_tsc, end), pta_max(slice->from_tsc, from_tsc));
        if (overlap && overlap * 2 >= pta_min(slice->to_tsc - slice->from_tsc, end - from_tsc))
            result = add_slice(to, &history->slices[i], parts);
    }
    if (result == 0 && to != report)
        result = pta_report_merge(report, &sum, parts);
    pta_report_clear(&sum);
    return result;
}

void pta_history_free(struct pta_history *history)
{
    while (history->count)
        remove_slice(history, history->count - 1);
    pta_report_clear(&history->total);
}
