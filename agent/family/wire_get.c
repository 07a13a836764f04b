#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "agent/family/wire.h"
#include "agent/family/wire_tags.h"
#include "decode/base/util.h"

#define MAX_CALL_DEPTH 0xfffff

/* A number that isn't valid reads as 0, and the failure sticks. */
static uint64_t get_at_most(struct pta_reader *in, uint64_t highest)
{
    uint64_t number = pta_reader_number(in);
    in->failed |= number > highest;
    return number > highest ? 0 : number;
}

static uint32_t get_small(struct pta_reader *in, uint32_t highest)
{
    return (uint32_t)get_at_most(in, highest);
}

static uint32_t get_name(struct pta_wire_piece *piece, enum pta_wire_tag kind)
{
    uint64_t number = get_at_most(&piece->in, piece->names[kind].count);
    return number ? piece->names[kind].items[number - 1] : 0;
}

static uint32_t get_image(struct pta_wire_piece *piece)
{
    struct pta_image image = { 0 };
    image.start = pta_reader_number(&piece->in);
    image.end = pta_reader_number(&piece->in);
    image.file_offset = pta_reader_number(&piece->in);
    image.path = get_name(piece, PTA_WIRE_TEXT);
    image.build_id = get_name(piece, PTA_WIRE_TEXT);
    image.is_main = get_small(&piece->in, 1);
    return pta_catalog_add_image(piece->catalog, &image);
}

static uint32_t get_function(struct pta_wire_piece *piece)
{
    const char *module = pta_catalog_text(piece->catalog, get_name(piece, PTA_WIRE_TEXT));
    bool unnamed = get_small(&piece->in, 1);
    return pta_catalog_add_function(piece->catalog, pta_reader_text(&piece->in), module, unnamed);
}

static uint32_t get_frame(struct pta_wire_piece *piece)
{
    struct pta_frame frame = { 0 };
    frame.address = pta_reader_number(&piece->in);
    frame.function = get_name(piece, PTA_WIRE_FUNCTION);
    frame.image = get_name(piece, PTA_WIRE_IMAGE);
    frame.file = get_name(piece, PTA_WIRE_TEXT);
    frame.line = get_small(&piece->in, UINT32_MAX);
    frame.inlined = get_small(&piece->in, 1);
    return pta_catalog_add_frame(piece->catalog, &frame);
}

/* Reads definitions up to the next entry of another kind. Returns its tag, 0 at the end, or
 * -errno. */
static int next_entry(struct pta_wire_piece *piece)
{
    while (!piece->in.failed && piece->in.at < piece->in.end) {
        uint32_t tag = get_small(&piece->in, PTA_WIRE_EVENT);
        if (tag > PTA_WIRE_FRAME)
            return (int)tag;
        uint32_t id = tag == PTA_WIRE_FRAME      ? get_frame(piece)
                      : tag == PTA_WIRE_FUNCTION ? get_function(piece)
                      : tag == PTA_WIRE_IMAGE
                          ? get_image(piece)
                          : pta_catalog_add_text(piece->catalog, pta_reader_text(&piece->in));
        uint32_t *name = pta_array_push(&piece->names[tag]);
        if (!name)
            return -ENOMEM;
        *name = id;
    }
    return piece->in.failed ? -EPROTO : 0;
}

static uint32_t get_frames(struct pta_wire_piece *piece)
{
    uint32_t depth = get_small(&piece->in, PTA_MAX_STACK_DEPTH);
    for (uint32_t i = 0; i < depth; i++)
        piece->frames[i] = get_name(piece, PTA_WIRE_FRAME);
    return depth;
}

void pta_wire_piece_clear(struct pta_wire_piece *piece)
{
    for (size_t i = 0; i < PTA_COUNT(piece->names); i++)
        pta_array_free(&piece->names[i]);
    piece->in = (struct pta_reader){ 0 };
}

bool pta_wire_get_origin(struct pta_reader *in, struct pta_origin *origin)
{
    *origin = (struct pta_origin){ 0 };
    snprintf(origin->program, sizeof origin->program, "%s", pta_reader_text(in));
    snprintf(origin->build_id, sizeof origin->build_id, "%s", pta_reader_text(in));
    snprintf(origin->labels, sizeof origin->labels, "%s", pta_reader_text(in));
    origin->source = get_small(in, PTA_SOURCE_COUNT - 1);
    origin->has_calls = get_small(in, 1);
    origin->has_samples = get_small(in, 1);
    origin->has_call_time = get_small(in, 1);
    origin->timebase.tsc_hz = pta_reader_number(in);
    origin->timebase.tsc_start = pta_reader_number(in);
    origin->timebase.start_unix_ns = pta_reader_number(in);
    origin->timebase.conversion = get_small(in, PTA_CONVERSION_NOMINAL);
    origin->resolution_ns = pta_reader_number(in);
    origin->sample_period_ns = pta_reader_number(in);
    return !in->failed;
}

static int get_head(struct pta_reader *in, struct pta_report *report)
{
    struct pta_report head = { .catalog = report->catalog };
    head.from_tsc = pta_reader_number(in);
    head.to_tsc = pta_reader_number(in);
    for (size_t i = 0; i < PTA_TOTAL_COUNT; i++)
        head.totals[i] = pta_reader_number(in);
    return pta_wire_get_origin(in, &head.origin) ? pta_report_merge(report, &head, 0) : -EPROTO;
}

static void get_histogram(struct pta_reader *in, struct pta_histogram *histogram)
{
    histogram->first = get_small(in, PTA_HISTOGRAM_BUCKETS - 1);
    histogram->length = get_small(in, PTA_HISTOGRAM_BUCKETS - histogram->first);
    for (uint32_t i = 0; i < histogram->length; i++)
        histogram->counts[i] = pta_reader_number(in);
}

static int get_stats(struct pta_wire_piece *piece, bool wanted, struct pta_report *report)
{
    uint64_t whole[PTA_HISTOGRAM_BUCKETS], cut[PTA_HISTOGRAM_BUCKETS];
    struct pta_function_stats stats = { .whole.counts = whole, .cut.counts = cut };
    uint64_t *figures[] = PTA_WIRE_FIGURES(&stats);
    uint32_t function = get_name(piece, PTA_WIRE_FUNCTION);
    for (size_t i = 0; i < PTA_COUNT(figures); i++)
        *figures[i] = pta_reader_number(&piece->in);
    get_histogram(&piece->in, &stats.whole);
    get_histogram(&piece->in, &stats.cut);
    return wanted && !piece->in.failed ? pta_report_add_stats(report, function, &stats) : 0;
}

static int get_stack(struct pta_wire_piece *piece, struct pta_report *report)
{
    struct pta_stack stack = { .frames = piece->frames };
    stack.thread_name = get_name(piece, PTA_WIRE_TEXT);
    stack.samples = pta_reader_number(&piece->in);
    stack.cpu_ns = pta_reader_number(&piece->in);
    stack.depth = get_frames(piece);
    return stack.depth && !piece->in.failed ? pta_report_add_line(report, &stack) : 0;
}

int pta_wire_get_report(struct pta_reader in, enum pta_report_parts parts,
                        struct pta_report *report)
{
    struct pta_wire_piece piece = { .in = in, .catalog = report->catalog };
    int result = 0, tag;
    while (result >= 0 && (result = tag = next_entry(&piece)) > 0) {
        if (tag == PTA_WIRE_HEAD)
            result = get_head(&piece.in, report);
        else if (tag == PTA_WIRE_STATS)
            result = get_stats(&piece, parts & PTA_REPORT_FUNCTIONS, report);
        else if (tag != PTA_WIRE_STACK)
            result = -EPROTO;
        else if (parts & PTA_REPORT_STACKS)
            result = get_stack(&piece, report);
        else
            break; /* stacks come last */
    }
    pta_wire_piece_clear(&piece);
    return result < 0 ? result : 0;
}

int pta_wire_get_event(struct pta_wire_piece *piece, struct pta_event *event)
{
    struct pta_reader *in = &piece->in;
    int tag = next_entry(piece);
    if (tag != PTA_WIRE_EVENT)
        return tag <= 0 ? tag : -EPROTO;
    *event = (struct pta_event){ .frames = piece->frames };
    event->kind = (uint8_t)get_small(in, PTA_EVENT_INSTRUCTION);
    event->flags = (uint8_t)get_small(in, UINT8_MAX);
    event->reason = (uint8_t)get_small(in, PTA_GAP_COUNT - 1);
    event->function = get_name(piece, PTA_WIRE_FUNCTION);
    event->tid = (int32_t)get_small(in, UINT32_MAX);
    event->tsc = pta_reader_number(in);
    event->end_tsc = event->tsc + get_at_most(in, UINT64_MAX - event->tsc);
    event->address = pta_reader_number(in);
    event->offset = pta_reader_number(in);
    event->value = pta_reader_number(in);
    event->depth =
        event->kind == PTA_EVENT_STACK ? get_frames(piece) : get_small(in, MAX_CALL_DEPTH);
    event->text = pta_reader_text(in);
    return in->failed ? -EPROTO : 1;
}

int pta_wire_get_readings(struct pta_reader in, struct pta_readings *readings)
{
    readings->duration_count = get_small(&in, PTA_MAX_DURATION_SERIES);
    readings->series_count = get_small(&in, PTA_MAX_SERIES);
    pta_reader_copy(&in, readings->durations,
                    readings->duration_count * sizeof *readings->durations);
    pta_reader_copy(&in, readings->series, readings->series_count * sizeof *readings->series);
    return in.failed || in.at != in.end ? -EPROTO : 0;
}
