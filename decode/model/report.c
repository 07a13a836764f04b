#include "decode/model/report.h"

#include <errno.h>
#include <string.h>

#include "decode/base/util.h"

struct pta_function_stats *pta_report_function(struct pta_report *report, uint32_t function)
{
    uint64_t row = pta_map_get(&report->function_index, function);
    if (row)
        return &report->functions.items[row - 1];
    row = report->functions.count + 1;
    if (!pta_array_reserve(&report->functions, row) ||
        !pta_map_put(&report->function_index, function, row))
        return NULL;
    struct pta_function_stats *stats = &report->functions.items[report->functions.count++];
    *stats = (struct pta_function_stats){ .function = function };
    return stats;
}

/* A line's key is its thread's name followed by its frames. */
int pta_report_add_line(struct pta_report *report, const struct pta_stack *stack)
{
    uint32_t key[1 + PTA_MAX_STACK_DEPTH] = { stack->thread_name };
    size_t depth = pta_min(stack->depth, PTA_MAX_STACK_DEPTH);
    memcpy(key + 1, stack->frames + (stack->depth - depth), depth * sizeof *key);
    if (!pta_array_reserve(&report->stack_weights, report->stack_weights.count + 1))
        return -ENOMEM;
    uint32_t line = pta_pool_add(&report->stacks, key, (1 + depth) * sizeof *key);
    if (!line)
        return -ENOMEM;
    struct pta_stack_weight *weight = &report->stack_weights.items[line - 1];
    if (line > report->stack_weights.count) {
        report->stack_weights.count++;
        *weight = (struct pta_stack_weight){ 0 };
    }
    weight->samples += stack->samples;
    weight->cpu_ns += stack->cpu_ns;
    return 0;
}

int pta_report_add_sample(struct pta_report *report, const struct pta_stack *stack)
{
    /* Rows remember the last sample they were in, so that recursion counts once. */
    uint32_t mark = ++report->sample_mark;
    for (uint32_t i = stack->depth; i-- > 0;) {
        uint32_t function = pta_catalog_frame(report->catalog, stack->frames[i])->function;
        struct pta_function_stats *stats = pta_report_function(report, function);
        if (!stats)
            return -ENOMEM;
        if (i + 1 == stack->depth)
            stats->cpu_self_ns += stack->cpu_ns;
        if (stats->sample_mark != mark)
            stats->cpu_total_ns += stack->cpu_ns;
        stats->sample_mark = mark;
    }
    return stack->depth ? pta_report_add_line(report, stack) : 0;
}

struct pta_stack pta_report_stack(const struct pta_report *report, size_t index)
{
    const struct pta_pool_item *line = pta_pool_get(&report->stacks, (uint32_t)index + 1);
    const uint32_t *key = line->bytes;
    return (struct pta_stack){ .thread_name = key[0],
                               .depth = (uint32_t)(line->size / sizeof *key - 1),
                               .frames = key + 1,
                               .samples = report->stack_weights.items[index].samples,
                               .cpu_ns = report->stack_weights.items[index].cpu_ns };
}

int pta_report_add_stats(struct pta_report *report, uint32_t function,
                         const struct pta_function_stats *from)
{
    struct pta_function_stats *to = pta_report_function(report, function);
    if (!to)
        return -ENOMEM;
    to->calls += from->calls;
    to->cut_calls += from->cut_calls;
    to->total_ns += from->total_ns;
    to->self_ns += from->self_ns;
    to->kernel_ns += from->kernel_ns;
    to->whole_ns += from->whole_ns;
    to->max_ns = pta_max(to->max_ns, from->max_ns);
    to->cpu_self_ns += from->cpu_self_ns;
    to->cpu_total_ns += from->cpu_total_ns;
    bool merged =
        pta_histogram_merge(&to->whole, &from->whole) && pta_histogram_merge(&to->cut, &from->cut);
    return merged ? 0 : -ENOMEM;
}

static int merge_functions(struct pta_report *to, const struct pta_report *from)
{
    int result = 0;
    pta_array_each (stats, &from->functions) {
        uint32_t function =
            pta_catalog_import_function(to->catalog, from->catalog, stats->function);
        if (pta_report_add_stats(to, function, stats) < 0)
            result = -ENOMEM;
    }
    return result;
}

static int merge_stacks(struct pta_report *to, const struct pta_report *from)
{
    struct pta_map imported = { 0 };
    uint32_t frames[PTA_MAX_STACK_DEPTH];
    int result = 0;
    for (size_t line = 0; line < pta_report_stack_count(from); line++) {
        struct pta_stack stack = pta_report_stack(from, line);
        if (to->catalog != from->catalog) {
            for (uint32_t i = 0; i < stack.depth; i++) {
                frames[i] = (uint32_t)pta_map_get(&imported, stack.frames[i]);
                if (!frames[i] && (frames[i] = pta_catalog_import_frame(to->catalog, from->catalog,
                                                                        stack.frames[i])))
                    pta_map_put(&imported, stack.frames[i], frames[i]);
            }
            stack.frames = frames;
            stack.thread_name =
                pta_catalog_import_text(to->catalog, from->catalog, stack.thread_name);
        }
        if (pta_report_add_line(to, &stack) < 0)
            result = -ENOMEM;
    }
    pta_map_free(&imported);
    return result;
}

int pta_report_merge(struct pta_report *to, const struct pta_report *from,
                     enum pta_report_parts parts)
{
    pta_origin_merge(&to->origin, &from->origin);
    if (from->from_tsc && (!to->from_tsc || from->from_tsc < to->from_tsc))
        to->from_tsc = from->from_tsc;
    to->to_tsc = pta_max(to->to_tsc, from->to_tsc);
    for (size_t i = 0; i < PTA_TOTAL_COUNT; i++)
        to->totals[i] += from->totals[i];
    size_t failures = pta_catalog_failures(to->catalog);
    int functions = parts & PTA_REPORT_FUNCTIONS ? merge_functions(to, from) : 0;
    int stacks = parts & PTA_REPORT_STACKS ? merge_stacks(to, from) : 0;
    return functions < 0 || stacks < 0 || failures != pta_catalog_failures(to->catalog) ? -ENOMEM
                                                                                        : 0;
}

static int by_value(const void *a, const void *b)
{
    return pta_compare(*(const uint64_t *)a, *(const uint64_t *)b);
}

static void free_stacks(struct pta_report *report)
{
    pta_pool_free(&report->stacks);
    pta_array_free(&report->stack_weights);
}

int pta_report_coarsen(struct pta_report *report)
{
    size_t count = pta_report_stack_count(report);
    uint64_t *weights = calloc(count + 1, sizeof *weights);
    if (!weights)
        return -ENOMEM;
    for (size_t line = 0; line < count; line++)
        weights[line] = report->stack_weights.items[line].cpu_ns;
    qsort(weights, count, sizeof *weights, by_value);
    uint64_t median = weights[count / 2];
    /* In a flat profile most lines tie with the median. Enough of them stay, evenly spread. */
    size_t ties = 0, ties_kept = 0, credit = 0;
    for (size_t i = 0; i < count; i++) {
        ties += weights[i] == median;
        ties_kept += weights[i] == median && i > count / 2;
    }
    free(weights);

    struct pta_report coarse = { .catalog = report->catalog };
    uint32_t other = pta_catalog_add_label_frame(report->catalog, "[other]");
    for (size_t line = 0; line < count; line++) {
        struct pta_stack stack = pta_report_stack(report, line);
        credit += stack.cpu_ns == median ? ties_kept : 0;
        if (credit >= ties)
            credit -= ties;
        else if (stack.cpu_ns <= median)
            stack = (struct pta_stack){ 0, 1, &other, stack.samples, stack.cpu_ns };
        if (pta_report_add_line(&coarse, &stack) < 0) {
            free_stacks(&coarse);
            return -ENOMEM;
        }
    }
    free_stacks(report);
    report->stacks = coarse.stacks;
    report->stack_weights = coarse.stack_weights;
    return 0;
}

double pta_report_coverage(const struct pta_report *report)
{
    uint64_t running = report->totals[PTA_TOTAL_CPU_NS];
    uint64_t covered = pta_min(report->totals[PTA_TOTAL_COVERED_NS], running);
    return running ? (double)covered / (double)running : 0;
}

bool pta_report_knows_coverage(const struct pta_report *report)
{
    const struct pta_origin *origin = &report->origin;
    bool is_untimed = origin->has_calls && !(origin->has_call_time && origin->timebase.tsc_hz);
    return report->totals[PTA_TOTAL_CPU_NS] &&
           (report->totals[PTA_TOTAL_COVERED_NS] || !is_untimed);
}

size_t pta_report_size(const struct pta_report *report)
{
    size_t size = report->functions.capacity * sizeof *report->functions.items +
                  report->function_index.capacity * sizeof *report->function_index.slots +
                  report->stack_weights.capacity * sizeof *report->stack_weights.items +
                  pta_pool_size(&report->stacks);
    pta_array_each (stats, &report->functions)
        size += (stats->whole.length + stats->cut.length) * sizeof *stats->whole.counts;
    return size;
}

void pta_report_clear(struct pta_report *report)
{
    pta_array_each (stats, &report->functions) {
        pta_histogram_free(&stats->whole);
        pta_histogram_free(&stats->cut);
    }
    pta_array_free(&report->functions);
    pta_map_free(&report->function_index);
    free_stacks(report);
    *report = (struct pta_report){ .catalog = report->catalog };
}
