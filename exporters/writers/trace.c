/* A trace as JSON: threads with their calls and stack samples, a line each. */
#include <inttypes.h>

#include "decode/base/util.h"
#include "decode/files/spill.h"
#include "exporters/base/number.h"
#include "exporters/base/text.h"
#include "exporters/writers/json.h"
#include "exporters/writers/writer.h"

/* The longest line, names and stack aside. */
#define LINE_SIZE 384

/* What a thread lists after its samples, and so has to wait for their end. As differences, a mark
 * takes fewer bytes here than in the trace that it came from. */
struct marks {
    PTA_ARRAY(char) packed; /* of each: its FIELDS */
    uint64_t last_tsc;      /* of the last one packed, and then of the last one written */
};

enum field {
    SINCE_LAST,
    TICKS_OR_VALUE,
    REASON_OR_NAME,
    FLAGS,
    FIELDS
};

enum list {
    GAPS,
    OFF_CPU,
    COUNTERS,
    LIST_COUNT
};

struct trace_writer {
    struct pta_writer base;
    struct pta_json_names names;
    struct pta_pool counter_names; /* as JSON */
    struct marks marks[LIST_COUNT];
    struct pta_spill spill; /* holds them */
    bool begun, in_thread, has_line;
    /* While a thread's lists are written, */
    bool closing;
    enum list list;
    size_t written;            /* of its bytes */
    struct pta_buffer opening; /* what follows them waits here. */
};

static const struct pta_timebase *timebase_of(const struct trace_writer *writer)
{
    return &writer->base.input.cursor->origin.timebase;
}

/* Durations are differences of times, so that a call never seems to outlast its caller. */
static char *put_times(char *at, const struct pta_timebase *timebase, uint64_t tsc,
                       const uint64_t *end_tsc, unsigned flags)
{
    bool known = !(flags & PTA_UNTIMED) && timebase->tsc_hz;
    int64_t time = pta_time_ns(timebase, tsc);
    if (flags & PTA_UNTIMED)
        at = PTA_PUT(at, "\"tsc\": null");
    else
        at = PTA_PUT(pta_put_hex(PTA_PUT(at, "\"tsc\": \""), tsc), "\"");
    at = PTA_PUT(at, ", \"time_ns\": ");
    at = known ? pta_put_signed(at, time) : PTA_PUT(at, "null");
    if (!end_tsc)
        return at;
    at = PTA_PUT(at, ", \"duration_ns\": ");
    if (!known)
        return PTA_PUT(at, "null");
    return pta_put_unsigned(at, (uint64_t)pta_time_ns(timebase, pta_max(*end_tsc, tsc)) -
                                    (uint64_t)time);
}

static char *start_line(struct trace_writer *writer, struct pta_buffer *out, size_t names_size)
{
    char *at = pta_buffer_room(out, LINE_SIZE + names_size);
    if (!at)
        return NULL;
    *at = ',';
    at += writer->has_line;
    writer->has_line = true;
    return PTA_PUT(at, "\n{");
}

static void end_line(struct pta_buffer *out, const char *at)
{
    out->size = (size_t)(at - out->bytes);
}

static char *put_call(char *at, const struct pta_event *call)
{
    at = pta_put_unsigned(PTA_PUT(at, ", \"depth\": "), call->depth);
    if (call->flags & PTA_UNANCHORED)
        at = PTA_PUT(at, ", \"anchored\": false");
    switch (call->flags & (PTA_CUT_START | PTA_CUT_END)) {
    case 0:
        return PTA_PUT(at, ", \"complete\": true}");
    case PTA_CUT_START:
        return PTA_PUT(at, ", \"complete\": false, \"cut\": \"start\"}");
    case PTA_CUT_END:
        return PTA_PUT(at, ", \"complete\": false, \"cut\": \"end\"}");
    default:
        return PTA_PUT(at, ", \"complete\": false, \"cut\": \"both\"}");
    }
}

static void write_sample(struct trace_writer *writer, const struct pta_event *event,
                         struct pta_buffer *out)
{
    const struct pta_catalog *catalog = writer->base.input.cursor->catalog;
    bool is_call = event->kind == PTA_EVENT_CALL;
    struct pta_json_name name;
    if (!pta_json_name(&writer->names, catalog, event->function, &name, out))
        return;
    char *at = start_line(writer, out, name.name_size + name.module_size);
    if (!at)
        return;
    at = is_call ? PTA_PUT(at, "\"kind\": \"call\", ") : PTA_PUT(at, "\"kind\": \"stack\", ");
    at = put_times(at, timebase_of(writer), event->tsc, is_call ? &event->end_tsc : NULL,
                   event->flags);
    at = mempcpy(PTA_PUT(at, ", \"function\": "), name.name, name.name_size);
    at = mempcpy(PTA_PUT(at, ", \"module\": "), name.module, name.module_size);
    if (is_call) {
        end_line(out, put_call(at, event));
        return;
    }
    at = pta_put_unsigned(PTA_PUT(at, ", \"cpu_ns\": "), event->value);
    if (event->flags & PTA_TRUNCATED)
        at = PTA_PUT(at, ", \"truncated\": true");
    end_line(out, PTA_PUT(at, ", \"stack\": "));
    pta_json_add_stack(&writer->names, catalog, event, out);
    pta_buffer_text(out, "}");
}

static void write_mark(struct trace_writer *writer, struct marks *marks, struct pta_buffer *out)
{
    struct pta_reader in =
        pta_reader_of(marks->packed.items + writer->written, marks->packed.count - writer->written);
    uint64_t mark[FIELDS];
    for (size_t i = 0; i < FIELDS; i++)
        mark[i] = pta_reader_number(&in);
    writer->written = (size_t)(in.at - marks->packed.items);
    marks->last_tsc += mark[SINCE_LAST];
    uint64_t end_tsc = marks->last_tsc + mark[TICKS_OR_VALUE];

    char *at = start_line(writer, out, 0);
    if (!at)
        return;
    end_line(out, put_times(at, timebase_of(writer), marks->last_tsc,
                            writer->list == COUNTERS ? NULL : &end_tsc, (unsigned)mark[FLAGS]));
    if (writer->list == GAPS)
        pta_buffer_printf(out, ", \"reason\": \"%s\"}", pta_gap_names[mark[REASON_OR_NAME]]);
    else if (writer->list == OFF_CPU)
        pta_buffer_printf(out, ", \"state\": \"%s\"}",
                          mark[FLAGS] & PTA_PREEMPTED ? "preempted" : "blocked");
    else
        pta_buffer_printf(
            out, ", \"name\": %s, \"value\": %" PRIu64 "}",
            (const char *)pta_pool_get(&writer->counter_names, (uint32_t)mark[REASON_OR_NAME])
                ->bytes,
            mark[TICKS_OR_VALUE]);
}

/* True once the thread's lists, and what waited for them, are out. */
static bool close_thread(struct trace_writer *writer, struct pta_buffer *out)
{
    static const char *const names[LIST_COUNT] = { "gaps", "off_cpu", "counters" };
    for (; writer->list < LIST_COUNT; writer->list++, writer->written = 0) {
        struct marks *marks = &writer->marks[writer->list];
        if (!writer->written) {
            pta_buffer_printf(out, "],\n\"%s\": [", names[writer->list]);
            writer->has_line = false;
            marks->last_tsc = 0;
        }
        while (writer->written < marks->packed.count) {
            write_mark(writer, marks, out);
            if (!pta_writer_has_room(&writer->base, out))
                return false;
        }
        marks->last_tsc = marks->packed.count = 0;
    }
    pta_buffer_text(out, "]}");
    pta_buffer_add(out, writer->opening.bytes, writer->opening.size);
    out->failed |= writer->opening.failed;
    writer->opening.size = 0;
    writer->list = GAPS;
    writer->closing = writer->has_line = false;
    return true;
}

static void keep_mark(struct trace_writer *writer, enum list list, const struct pta_event *event,
                      struct pta_buffer *out)
{
    struct marks *marks = &writer->marks[list];
    uint64_t mark[FIELDS] = { event->tsc - marks->last_tsc, pta_since(event->end_tsc, event->tsc),
                              event->reason, event->flags };
    size_t start = out->size; /* its end serves as scratch space */
    if (list == COUNTERS) {
        pta_add_json_text(out, event->text);
        mark[REASON_OR_NAME] = out->failed ? 0
                                           : pta_pool_add(&writer->counter_names,
                                                          out->bytes + start, out->size - start);
        mark[TICKS_OR_VALUE] = event->value;
        out->size = start;
        out->failed |= !mark[REASON_OR_NAME];
    }
    pta_buffer_add_numbers(out, mark, FIELDS);
    for (size_t i = start; i < out->size && !out->failed; i++)
        if (pta_spill_room(&writer->spill, &marks->packed))
            marks->packed.items[marks->packed.count++] = out->bytes[i];
        else
            out->failed = true;
    out->size = start;
    marks->last_tsc = event->tsc;
}

/* Not before the first event, which settles `truncated`. */
static void begin(struct trace_writer *writer, struct pta_buffer *out)
{
    const struct pta_cursor *cursor = writer->base.input.cursor;
    if (writer->begun)
        return;
    writer->begun = true;
    writer->spill.folder = writer->base.input.spool_folder;
    pta_json_begin(out, &cursor->origin, writer->base.input.extra);
    pta_buffer_printf(out, " \"truncated\": %s,\n\"threads\": [",
                      cursor->truncated ? "true" : "false");
}

static void open_thread(struct trace_writer *writer, const struct pta_event *thread,
                        struct pta_buffer *out)
{
    struct pta_buffer *to = writer->in_thread ? &writer->opening : out;
    pta_buffer_printf(to, "%s\n{\"pid\": %d, \"tid\": %d, \"name\": ", writer->in_thread ? "," : "",
                      thread->pid, thread->tid);
    pta_add_json_text(to, thread->text ? thread->text : "");
    pta_buffer_text(to, ", \"samples\": [");
    writer->closing = writer->in_thread;
    writer->in_thread = true;
    /* This fails only with the chunk full, so no further event comes before it is resumed. */
    if (writer->closing)
        close_thread(writer, out);
}

static void use_event(struct pta_writer *base, const struct pta_event *event,
                      struct pta_buffer *out)
{
    struct trace_writer *writer = (struct trace_writer *)base;
    begin(writer, out);
    if (event->kind == PTA_EVENT_THREAD)
        open_thread(writer, event, out);
    else if (!writer->in_thread)
        open_thread(writer, &(struct pta_event){ 0 }, out);

    if (event->kind == PTA_EVENT_CALL || event->kind == PTA_EVENT_STACK)
        write_sample(writer, event, out);
    else if (event->kind == PTA_EVENT_GAP)
        keep_mark(writer, GAPS, event, out);
    else if (event->kind == PTA_EVENT_OFF_CPU)
        keep_mark(writer, OFF_CPU, event, out);
    else if (event->kind == PTA_EVENT_COUNTER)
        keep_mark(writer, COUNTERS, event, out);
}

static int step(struct pta_writer *base, struct pta_buffer *out)
{
    struct trace_writer *writer = (struct trace_writer *)base;
    if (writer->closing && !close_thread(writer, out))
        return 1;
    int result = pta_writer_pull(base, out, use_event);
    if (result)
        return result;
    begin(writer, out);
    if (writer->in_thread && !close_thread(writer, out))
        return 1;
    pta_buffer_text(out, "]}\n");
    return 0;
}

static void release(struct pta_writer *base)
{
    struct trace_writer *writer = (struct trace_writer *)base;
    pta_json_names_free(&writer->names);
    pta_pool_free(&writer->counter_names);
    pta_buffer_free(&writer->opening);
    for (size_t i = 0; i < LIST_COUNT; i++)
        pta_spill_free(&writer->spill, &writer->marks[i].packed);
    pta_spill_close(&writer->spill);
}

const struct pta_writer_type pta_trace_writer = { sizeof(struct trace_writer), step, release };
