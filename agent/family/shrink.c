#include "agent/family/shrink.h"

#include "agent/family/wire.h"
#include "decode/base/util.h"

#define FEWEST_ROWS 8

static uint64_t weight_of(const struct pta_function_stats *stats)
{
    return stats->cpu_total_ns + stats->total_ns + stats->calls;
}

static int heaviest_first(const void *a, const void *b)
{
    return pta_compare(weight_of(b), weight_of(a));
}

/* Only what adds up across functions moves: callers would count their callees again. */
static struct pta_function_stats summable(const struct pta_function_stats *stats)
{
    return (struct pta_function_stats){ .calls = stats->calls,
                                        .cut_calls = stats->cut_calls,
                                        .total_ns = stats->self_ns,
                                        .self_ns = stats->self_ns,
                                        .kernel_ns = stats->kernel_ns,
                                        .cpu_self_ns = stats->cpu_self_ns,
                                        .cpu_total_ns = stats->cpu_self_ns };
}

static int halve_functions(struct pta_report *report)
{
    struct pta_report half = { .catalog = report->catalog };
    uint32_t other = pta_catalog_add_function(report->catalog, "[other]", "", false);
    size_t count = report->functions.count;
    int result = pta_report_merge(&half, report, PTA_REPORT_STACKS);
    qsort(report->functions.items, count, sizeof *report->functions.items, heaviest_first);
    for (size_t i = 0; i < count && result == 0; i++) {
        const struct pta_function_stats *stats = &report->functions.items[i];
        struct pta_function_stats sums = summable(stats);
        result = i < count / 2 ? pta_report_add_stats(&half, stats->function, stats)
                               : pta_report_add_stats(&half, other, &sums);
    }
    pta_report_clear(report);
    *report = half;
    return result;
}

/* The bytes that its functions take, and its stacks. */
static int measure(const struct pta_report *report, size_t sizes[2])
{
    struct pta_buffer piece = { 0 };
    struct pta_report functions = *report;
    functions.stack_weights.count = 0;
    size_t position = 0;
    int more = 1;
    for (sizes[0] = 0; more > 0; sizes[0] += piece.size) {
        piece.size = 0;
        more = pta_wire_put_report(&piece, &functions, &position);
    }
    for (sizes[1] = 0, more += more == 0; more > 0; sizes[1] += piece.size) {
        piece.size = 0;
        more = pta_wire_put_report(&piece, report, &position);
    }
    pta_buffer_free(&piece);
    return more;
}

int pta_report_shrink(struct pta_report *report, size_t size)
{
    size_t sizes[2];
    int result;
    while ((result = measure(report, sizes)) == 0 && sizes[0] + sizes[1] > size) {
        bool has_functions = report->functions.count > FEWEST_ROWS;
        bool has_stacks = pta_report_stack_count(report) > FEWEST_ROWS;
        if (has_stacks && (sizes[1] > size / 2 || !has_functions))
            result = pta_report_coarsen(report);
        else if (has_functions)
            result = halve_functions(report);
        if (result < 0 || !(has_functions || has_stacks))
            break;
    }
    return result;
}
