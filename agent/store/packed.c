#include "agent/store/packed.h"

#include <string.h>

#include "decode/base/leb128.h"
#include "decode/base/util.h"

#define FIGURE(name) offsetof(struct pta_function_stats, name)

static const size_t figures[] = {
    FIGURE(calls),   FIGURE(cut_calls),   FIGURE(total_ns),
    FIGURE(self_ns), FIGURE(kernel_ns),   FIGURE(whole_ns),
    FIGURE(max_ns),  FIGURE(cpu_self_ns), FIGURE(cpu_total_ns),
};

_Static_assert(sizeof(struct pta_function_stats) == FIGURE(calls) +
                                                        PTA_COUNT(figures) * sizeof(uint64_t) +
                                                        2 * sizeof(struct pta_histogram),
               "each figure is packed");

static char *put_histogram(char *to, const struct pta_histogram *histogram)
{
    to = pta_put_leb128(pta_put_leb128(to, histogram->first), histogram->length);
    for (uint32_t i = 0; i < histogram->length; i++)
        to = pta_put_leb128(to, histogram->counts[i]);
    return to;
}

static struct pta_histogram take_histogram(struct pta_reader *in, uint64_t *counts)
{
    struct pta_histogram histogram = { counts, (uint32_t)pta_reader_leb128(in), 0 };
    for (uint64_t length = pta_reader_leb128(in); histogram.length < length; histogram.length++)
        counts[histogram.length] = pta_reader_leb128(in);
    return histogram;
}

static void put_function(struct pta_buffer *out, const struct pta_function_stats *stats)
{
    size_t numbers = 5 + PTA_COUNT(figures) + stats->whole.length + stats->cut.length;
    char *to = pta_buffer_room(out, numbers * PTA_LEB128_SIZE);
    if (!to)
        return;
    to = pta_put_leb128(to, stats->function);
    for (size_t i = 0; i < PTA_COUNT(figures); i++)
        to = pta_put_leb128(to, *(const uint64_t *)((const char *)stats + figures[i]));
    to = put_histogram(put_histogram(to, &stats->whole), &stats->cut);
    out->size = (size_t)(to - out->bytes);
}

static int add_functions(struct pta_reader in, struct pta_report *report)
{
    uint64_t counts[2][PTA_HISTOGRAM_BUCKETS];
    int result = 0;
    while (result == 0 && in.at < in.end) {
        struct pta_function_stats stats = { .function = (uint32_t)pta_reader_leb128(&in) };
        for (size_t i = 0; i < PTA_COUNT(figures); i++)
            *(uint64_t *)((char *)&stats + figures[i]) = pta_reader_leb128(&in);
        stats.whole = take_histogram(&in, counts[0]);
        stats.cut = take_histogram(&in, counts[1]);
        result = pta_report_add_stats(report, stats.function, &stats);
    }
    return result;
}

/* The outer frames that it shares with the stack before it are only counted. */
static void put_stack(struct pta_buffer *out, const struct pta_stack *stack,
                      const struct pta_stack *before)
{
    uint32_t shared = 0;
    while (shared < pta_min(stack->depth, before->depth) &&
           stack->frames[shared] == before->frames[shared])
        shared++;
    const uint64_t head[] = { stack->thread_name, stack->samples, stack->cpu_ns, stack->depth,
                              shared };
    char *to = pta_buffer_room(out, (PTA_COUNT(head) + stack->depth) * PTA_LEB128_SIZE);
    if (!to)
        return;
    for (size_t i = 0; i < PTA_COUNT(head); i++)
        to = pta_put_leb128(to, head[i]);
    for (uint32_t i = shared; i < stack->depth; i++)
        to = pta_put_leb128(to, stack->frames[i]);
    out->size = (size_t)(to - out->bytes);
}

static int add_stacks(struct pta_reader in, struct pta_report *report)
{
    uint32_t frames[PTA_MAX_STACK_DEPTH];
    struct pta_stack stack = { .frames = frames };
    int result = 0;
    while (result == 0 && in.at < in.end) {
        stack.thread_name = (uint32_t)pta_reader_leb128(&in);
        stack.samples = pta_reader_leb128(&in);
        stack.cpu_ns = pta_reader_leb128(&in);
        stack.depth = (uint32_t)pta_reader_leb128(&in);
        for (uint64_t i = pta_reader_leb128(&in); i < stack.depth; i++)
            frames[i] = (uint32_t)pta_reader_leb128(&in);
        result = pta_report_add_line(report, &stack);
    }
    return result;
}

static void give_back_spare_room(struct pta_buffer *buffer)
{
    char *bytes = buffer->size ? realloc(buffer->bytes, buffer->size) : NULL;
    if (bytes)
        *buffer = (struct pta_buffer){ bytes, buffer->size, buffer->size, false };
}

bool pta_pack(struct pta_report *report, struct pta_packed *packed)
{
    struct pta_packed made = { 0 };
    struct pta_stack before = { 0 };
    pta_array_each (stats, &report->functions)
        put_function(&made.functions, stats);
    for (size_t line = 0; line < pta_report_stack_count(report); line++) {
        struct pta_stack stack = pta_report_stack(report, line);
        put_stack(&made.stacks, &stack, &before);
        before = stack;
    }
    if (made.functions.failed || made.stacks.failed) {
        pta_packed_free(&made);
        return false;
    }
    give_back_spare_room(&made.functions);
    give_back_spare_room(&made.stacks);
    *packed = made;

    struct pta_report rest = { .catalog = report->catalog,
                               .origin = report->origin,
                               .from_tsc = report->from_tsc,
                               .to_tsc = report->to_tsc };
    memcpy(rest.totals, report->totals, sizeof rest.totals);
    pta_report_clear(report);
    *report = rest;
    return true;
}

int pta_packed_add_to(const struct pta_packed *packed, enum pta_report_parts parts,
                      struct pta_report *report)
{
    const struct pta_buffer *functions = &packed->functions, *stacks = &packed->stacks;
    int result = 0;
    if (parts & PTA_REPORT_FUNCTIONS && functions->size)
        result = add_functions(pta_reader_of(functions->bytes, functions->size), report);
    if (result == 0 && parts & PTA_REPORT_STACKS && stacks->size)
        result = add_stacks(pta_reader_of(stacks->bytes, stacks->size), report);
    return result;
}

void pta_packed_free(struct pta_packed *packed)
{
    pta_buffer_free(&packed->functions);
    pta_buffer_free(&packed->stacks);
}
