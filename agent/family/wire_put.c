#include <errno.h>
#include <string.h>

#include "agent/family/wire.h"
#include "agent/family/wire_tags.h"
#include "decode/base/util.h"

#define MAX_TEXT 8192

struct writer {
    struct pta_buffer *out;
    const struct pta_catalog *catalog;
    struct pta_map names[PTA_WIRE_FRAME + 1]; /* the piece's number for each of the catalog's */
};

#define PUT(out, ...)                                       \
    do {                                                    \
        const uint64_t all[] = { __VA_ARGS__ };             \
        pta_buffer_add_numbers((out), all, PTA_COUNT(all)); \
    } while (0)

static void put_text(struct pta_buffer *out, const char *text)
{
    if (text)
        pta_buffer_add(out, text, pta_min(strlen(text), MAX_TEXT));
    pta_buffer_add(out, "", 1);
}

/* True if `id` needs no definition; *number is its number either way. */
static bool is_defined(struct writer *writer, enum pta_wire_tag kind, uint32_t id, uint64_t *number)
{
    struct pta_map *names = &writer->names[kind];
    *number = id ? pta_map_get(names, id) : 0;
    if (!id || *number)
        return true;
    *number = names->count + 1;
    writer->out->failed |= !pta_map_put(names, id, *number);
    return false;
}

static uint64_t name_text(struct writer *writer, uint32_t id)
{
    uint64_t number;
    if (is_defined(writer, PTA_WIRE_TEXT, id, &number))
        return number;
    PUT(writer->out, PTA_WIRE_TEXT);
    put_text(writer->out, pta_catalog_text(writer->catalog, id));
    return number;
}

static uint64_t name_image(struct writer *writer, uint32_t id)
{
    uint64_t number;
    if (is_defined(writer, PTA_WIRE_IMAGE, id, &number))
        return number;
    const struct pta_image *image = pta_catalog_image(writer->catalog, id);
    PUT(writer->out, PTA_WIRE_IMAGE, image->start, image->end, image->file_offset,
        name_text(writer, image->path), name_text(writer, image->build_id), image->is_main);
    return number;
}

static uint64_t name_function(struct writer *writer, uint32_t id)
{
    uint64_t number;
    if (is_defined(writer, PTA_WIRE_FUNCTION, id, &number))
        return number;
    const struct pta_function *function = pta_catalog_function(writer->catalog, id);
    PUT(writer->out, PTA_WIRE_FUNCTION, name_text(writer, function->module), function->unnamed);
    put_text(writer->out, pta_catalog_text(writer->catalog, function->name));
    return number;
}

static uint64_t name_frame(struct writer *writer, uint32_t id)
{
    uint64_t number;
    if (is_defined(writer, PTA_WIRE_FRAME, id, &number))
        return number;
    const struct pta_frame *frame = pta_catalog_frame(writer->catalog, id);
    PUT(writer->out, PTA_WIRE_FRAME, frame->address, name_function(writer, frame->function),
        name_image(writer, frame->image), name_text(writer, frame->file), frame->line,
        frame->inlined);
    return number;
}

/* Fills `numbers` with the depth and then the innermost frames, and returns how many those are. */
static size_t name_frames(struct writer *writer, const uint32_t *frames, uint32_t depth,
                          uint64_t numbers[static 1 + PTA_MAX_STACK_DEPTH])
{
    size_t kept = numbers[0] = pta_min(depth, PTA_MAX_STACK_DEPTH);
    for (size_t i = 0; i < kept; i++)
        numbers[1 + i] = name_frame(writer, frames[depth - kept + i]);
    return 1 + kept;
}

static int finish(struct writer *writer, int result)
{
    for (size_t i = 0; i < PTA_COUNT(writer->names); i++)
        pta_map_free(&writer->names[i]);
    return writer->out->failed ? -ENOMEM : result;
}

void pta_wire_put_origin(struct pta_buffer *out, const struct pta_origin *origin)
{
    put_text(out, origin->program);
    put_text(out, origin->build_id);
    put_text(out, origin->labels);
    PUT(out, origin->source, origin->has_calls, origin->has_samples, origin->has_call_time,
        origin->timebase.tsc_hz, origin->timebase.tsc_start, origin->timebase.start_unix_ns,
        origin->timebase.conversion, origin->resolution_ns, origin->sample_period_ns);
}

static void put_head(struct pta_buffer *out, const struct pta_report *report, bool with_totals)
{
    static const uint64_t none[PTA_TOTAL_COUNT];
    PUT(out, PTA_WIRE_HEAD, report->from_tsc, report->to_tsc);
    pta_buffer_add_numbers(out, with_totals ? report->totals : none, PTA_TOTAL_COUNT);
    pta_wire_put_origin(out, &report->origin);
}

static void put_histogram(struct pta_buffer *out, const struct pta_histogram *histogram)
{
    PUT(out, histogram->first, histogram->length);
    pta_buffer_add_numbers(out, histogram->counts, histogram->length);
}

static void put_stats(struct writer *writer, const struct pta_function_stats *stats)
{
    const uint64_t *figures[] = PTA_WIRE_FIGURES(stats);
    PUT(writer->out, PTA_WIRE_STATS, name_function(writer, stats->function));
    for (size_t i = 0; i < PTA_COUNT(figures); i++)
        pta_buffer_add_numbers(writer->out, figures[i], 1);
    put_histogram(writer->out, &stats->whole);
    put_histogram(writer->out, &stats->cut);
}

static void put_stack(struct writer *writer, struct pta_stack stack)
{
    uint64_t frames[1 + PTA_MAX_STACK_DEPTH];
    size_t count = name_frames(writer, stack.frames, stack.depth, frames);
    PUT(writer->out, PTA_WIRE_STACK, name_text(writer, stack.thread_name), stack.samples,
        stack.cpu_ns);
    pta_buffer_add_numbers(writer->out, frames, count);
}

int pta_wire_put_report(struct pta_buffer *out, const struct pta_report *report, size_t *position)
{
    struct writer writer = { .out = out, .catalog = report->catalog };
    size_t functions = report->functions.count, rows = functions + pta_report_stack_count(report);
    size_t limit = out->size + PTA_PIECE_SIZE;
    put_head(out, report, *position == 0);
    for (; *position < rows && out->size < limit && !out->failed; ++*position) {
        if (*position < functions)
            put_stats(&writer, &report->functions.items[*position]);
        else
            put_stack(&writer, pta_report_stack(report, *position - functions));
    }
    return finish(&writer, *position < rows);
}

static void put_event(struct writer *writer, const struct pta_event *event)
{
    uint64_t depth[1 + PTA_MAX_STACK_DEPTH];
    size_t count = 1;
    depth[0] = event->depth;
    if (event->kind == PTA_EVENT_STACK)
        count = name_frames(writer, event->frames, event->depth, depth);
    PUT(writer->out, PTA_WIRE_EVENT, event->kind, event->flags, event->reason,
        name_function(writer, event->function), (uint32_t)event->tid, event->tsc,
        pta_since(event->end_tsc, event->tsc), event->address, event->offset, event->value);
    pta_buffer_add_numbers(writer->out, depth, count);
    put_text(writer->out, event->text);
}

int pta_wire_put_events(struct pta_buffer *out, struct pta_cursor *cursor)
{
    struct writer writer = { .out = out, .catalog = cursor->catalog };
    size_t limit = out->size + PTA_PIECE_SIZE;
    struct pta_event event;
    int result = 1;
    while (out->size < limit && !out->failed && (result = cursor->next(cursor, &event)) > 0)
        put_event(&writer, &event);
    return finish(&writer, result == -EAGAIN ? 1 : result);
}

void pta_wire_put_readings(struct pta_buffer *out, const struct pta_duration_series *durations,
                           size_t duration_count, const struct pta_series *series,
                           size_t series_count)
{
    PUT(out, duration_count, series_count);
    if (duration_count)
        pta_buffer_add(out, durations, duration_count * sizeof *durations);
    if (series_count)
        pta_buffer_add(out, series, series_count * sizeof *series);
}
