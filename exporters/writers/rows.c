#include "exporters/writers/rows.h"

#include <string.h>

#include "decode/base/units.h"
#include "decode/base/util.h"

#define BY_NAME (PTA_FIGURE_CUT_CALLS + 1)

const char *const pta_sort_names[] = { "self",     "total",     "calls",     "p50",  "p99", "max",
                                       "cpu_self", "cpu_total", "cut_calls", "name", NULL };

bool pta_figure_is_recorded(const struct pta_origin *origin, enum pta_figure figure)
{
    if (figure == PTA_FIGURE_CPU_SELF || figure == PTA_FIGURE_CPU_TOTAL)
        return origin->has_samples;
    if (figure == PTA_FIGURE_CALLS || figure == PTA_FIGURE_CUT_CALLS)
        return origin->has_calls;
    return origin->has_calls && origin->has_call_time && origin->timebase.tsc_hz;
}

static bool quantile_of(const struct pta_function_stats *stats, double quantile, uint64_t *ns)
{
    if (!pta_histogram_quantile(&stats->whole, &stats->cut, quantile, ns))
        return false;
    *ns = pta_min(*ns, stats->max_ns); /* the middle of a bucket may lie beyond it */
    return true;
}

bool pta_figure_of(const struct pta_report *report, const struct pta_function_stats *stats,
                   enum pta_figure figure, uint64_t *value)
{
    const uint64_t plain[] = {
        [PTA_FIGURE_SELF] = stats->self_ns,         [PTA_FIGURE_TOTAL] = stats->total_ns,
        [PTA_FIGURE_CALLS] = stats->calls,          [PTA_FIGURE_MAX] = stats->max_ns,
        [PTA_FIGURE_CPU_SELF] = stats->cpu_self_ns, [PTA_FIGURE_CPU_TOTAL] = stats->cpu_total_ns,
        [PTA_FIGURE_CUT_CALLS] = stats->cut_calls,  [PTA_FIGURE_KERNEL] = stats->kernel_ns,
    };
    *value = plain[figure];
    if (!pta_figure_is_recorded(&report->origin, figure))
        return false;
    if (figure == PTA_FIGURE_P50 || figure == PTA_FIGURE_P99)
        return quantile_of(stats, figure == PTA_FIGURE_P50 ? 0.5 : 0.99, value);
    return figure != PTA_FIGURE_MAX || pta_histogram_count(&stats->whole);
}

static int hottest_first(const void *left, const void *right)
{
    const struct pta_row *a = left, *b = right;
    for (size_t i = 0; i < PTA_COUNT(a->keys); i++)
        if (a->keys[i] != b->keys[i])
            return pta_compare(b->keys[i], a->keys[i]);
    int order = strcmp(a->name, b->name);
    return order ? order : strcmp(a->module, b->module);
}

bool pta_rows_of(const struct pta_export *input, struct pta_rows *rows)
{
    const struct pta_report *report = input->report;
    unsigned sort = report->origin.has_samples ? PTA_FIGURE_CPU_SELF : PTA_FIGURE_SELF;
    if (input->sort)
        pta_parse_word(input->sort, pta_sort_names, &sort);
    *rows = (struct pta_rows){ calloc(report->functions.count + 1, sizeof *rows->items), 0 };
    if (!rows->items)
        return false;
    pta_array_each (stats, &report->functions) {
        struct pta_row *row = &rows->items[rows->count++];
        *row =
            (struct pta_row){ .stats = stats,
                              .name = pta_catalog_function_name(report->catalog, stats->function),
                              .module =
                                  pta_catalog_function_module(report->catalog, stats->function) };
        if (sort == BY_NAME)
            continue;
        uint64_t value;
        row->keys[0] = pta_figure_of(report, stats, sort, &value) ? value + 1 : 0;
        row->keys[1] = stats->self_ns;
        row->keys[2] = stats->cpu_total_ns + stats->calls;
    }
    qsort(rows->items, rows->count, sizeof *rows->items, hottest_first);
    if (input->rows)
        rows->count = pta_min(rows->count, input->rows);
    return true;
}
