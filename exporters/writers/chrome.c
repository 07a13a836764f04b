/* A timeline as Chrome's trace-event JSON. A thread has one track here: it shows the calls, or
 * where there are none, the runs of samples. What need not nest with the calls is written as async
 * events: gaps, time off the CPU, and runs of samples beside calls.
 *
 * A call is a pair of events, not one with a duration: readers add that to its start in floating
 * point, and the rounding makes calls that end together overlap. */
#include <stdio.h>

#include "exporters/base/number.h"
#include "exporters/base/text.h"
#include "exporters/writers/json.h"
#include "exporters/writers/tracks.h"

#define START_SIZE 160
#define MICRO 3 /* decimals that turn ns into microseconds */

struct chrome_writer {
    struct pta_tracks timeline;
    struct pta_json_names names;
    char ids[64]; /* "pid":1,"tid":2, */
    size_t ids_size;
    bool has_event;
};

/* An event up to its time. */
static void start_event(struct chrome_writer *writer, char phase, uint64_t time,
                        struct pta_buffer *out)
{
    char *at = pta_buffer_room(out, START_SIZE);
    if (!at)
        return;
    *at = ',';
    at = PTA_PUT(at + writer->has_event, "\n{\"ph\":\"");
    writer->has_event = true;
    *at++ = phase;
    at = mempcpy(PTA_PUT(at, "\","), writer->ids, writer->ids_size);
    at = pta_put_fixed(PTA_PUT(at, "\"ts\":"), time, MICRO);
    out->size = (size_t)(at - out->bytes);
}

static void write_name(struct chrome_writer *writer, const char *kind, const char *name,
                       struct pta_buffer *out)
{
    start_event(writer, 'M', 0, out);
    pta_buffer_printf(out, ",\"name\":\"%s_name\",\"args\":{\"name\":", kind);
    pta_add_json_text(out, name);
    pta_buffer_text(out, "}}");
}

static void write_thread(struct pta_tracks *timeline, const struct pta_event *thread,
                         struct pta_buffer *out)
{
    struct chrome_writer *writer = (struct chrome_writer *)timeline;
    writer->ids_size = (size_t)snprintf(writer->ids, sizeof writer->ids, "\"pid\":%d,\"tid\":%d,",
                                        timeline->pid, timeline->tid);
    if (timeline->is_new_process) {
        char title[128];
        pta_tracks_title(timeline, title, sizeof title);
        write_name(writer, "process", title, out);
    }
    write_name(writer, "thread", thread->text, out);
}

static void add_function(struct chrome_writer *writer, uint32_t function, struct pta_buffer *out)
{
    struct pta_json_name name;
    if (pta_json_name(&writer->names, writer->timeline.base.input.cursor->catalog, function, &name,
                      out))
        pta_buffer_add(out, name.name, name.name_size);
}

/* Viewers give each id a track, named after its first event. Older ones don't know id2. */
static void write_async_edge(struct chrome_writer *writer, const struct pta_bar *bar, bool is_end,
                             struct pta_buffer *out)
{
    static const struct {
        const char *category, *prefix;
    } kinds[PTA_TRACK_COUNT] = { [PTA_TRACK_SAMPLES] = { "sampled", "" },
                                 [PTA_TRACK_GAPS] = { "gap", "gap: " },
                                 [PTA_TRACK_OFF_CPU] = { "off_cpu", "off CPU: " } };
    int tid = writer->timeline.tid;
    start_event(writer, is_end ? 'e' : 'b', is_end ? bar->end : bar->begin, out);
    pta_buffer_printf(out, ",\"cat\":\"%s\",\"id\":\"%d%s\",\"name\":", kinds[bar->track].category,
                      tid, bar->track == PTA_TRACK_SAMPLES ? "" : bar->label);
    if (bar->label)
        pta_buffer_printf(out, "\"%s%s (thread %d)\"", kinds[bar->track].prefix, bar->label, tid);
    else
        add_function(writer, bar->function, out);
    pta_buffer_text(out, "}");
}

static void write_edge(struct chrome_writer *writer, const struct pta_bar *bar, bool is_end,
                       struct pta_buffer *out)
{
    const struct pta_export *input = &writer->timeline.base.input;
    bool is_sampled = bar->track == PTA_TRACK_SAMPLES;
    /* A capture holds the watched call, whatever the source. */
    if (is_sampled ? input->cursor->origin.has_calls || json_object_get(input->extra, "trigger")
                   : bar->track != PTA_TRACK_CALLS) {
        write_async_edge(writer, bar, is_end, out);
        return;
    }
    start_event(writer, is_end ? 'E' : 'B', is_end ? bar->end : bar->begin, out);
    if (is_sampled)
        pta_buffer_text(out, ",\"cat\":\"sampled\"");
    else if (pta_cut_name(bar->flags))
        pta_buffer_printf(out, ",\"cat\":\"cut_%s\"", pta_cut_name(bar->flags));
    pta_buffer_text(out, ",\"name\":");
    if (bar->label)
        pta_add_json_text(out, bar->label);
    else
        add_function(writer, bar->function, out);
    pta_buffer_text(out, "}");
}

static void write_begin(struct pta_tracks *timeline, const struct pta_bar *bar,
                        struct pta_buffer *out)
{
    write_edge((struct chrome_writer *)timeline, bar, false, out);
}

static void write_end(struct pta_tracks *timeline, const struct pta_bar *bar,
                      struct pta_buffer *out)
{
    write_edge((struct chrome_writer *)timeline, bar, true, out);
}

static void write_point(struct pta_tracks *timeline, const struct pta_event *event, uint64_t time,
                        struct pta_buffer *out)
{
    struct chrome_writer *writer = (struct chrome_writer *)timeline;
    start_event(writer, event->kind == PTA_EVENT_COUNTER ? 'C' : 'i', time, out);
    if (event->kind == PTA_EVENT_COUNTER) {
        pta_buffer_printf(out, ",\"id\":%d,\"name\":", timeline->tid);
        pta_add_json_text(out, event->text);
        pta_buffer_printf(out, ",\"args\":{\"value\":%llu}}", (unsigned long long)event->value);
        return;
    }
    pta_buffer_text(out, ",\"s\":\"t\",\"cat\":\"sample\",\"name\":\"stack sample\","
                         "\"args\":{\"stack\":");
    pta_json_add_stack(&writer->names, timeline->base.input.cursor->catalog, event, out);
    pta_buffer_text(out, "}}");
}

static int step(struct pta_writer *base, struct pta_buffer *out)
{
    static const struct pta_tracks_sink sink = { write_thread, write_begin, write_end,
                                                 write_point };
    if (!base->steps)
        pta_buffer_text(out, "{\"traceEvents\":[");
    int result = pta_tracks_step((struct pta_tracks *)base, &sink, out);
    if (result)
        return result;
    pta_buffer_text(out, "],\n\"displayTimeUnit\":\"ns\",\"otherData\":");
    pta_json_begin(out, &base->input.cursor->origin, base->input.extra);
    pta_buffer_printf(out, " \"truncated\": %s}}\n",
                      base->input.cursor->truncated ? "true" : "false");
    return 0;
}

static void release(struct pta_writer *base)
{
    struct chrome_writer *writer = (struct chrome_writer *)base;
    pta_tracks_free(&writer->timeline);
    pta_json_names_free(&writer->names);
}

const struct pta_writer_type pta_chrome_writer = { sizeof(struct chrome_writer), step, release };
