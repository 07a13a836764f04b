/* A timeline in Perfetto's own format: names are given once, and packets are deflated in batches.
 */
#include <stdio.h>
#include <string.h>
#include <zlib.h>

#include "exporters/base/protobuf.h"
#include "exporters/base/text.h"
#include "exporters/writers/tracks.h"
#include "perfetto.pb-c.h"

#define STATE_CLEARED 1
#define NEEDS_STATE 2

typedef Pta__Perfetto__Packet packet;
typedef Pta__Perfetto__Event event;
typedef Pta__Perfetto__Track track;

struct pftrace_writer {
    struct pta_tracks timeline;
    struct pta_buffer packets, deflated, text;
    struct pta_map named;          /* the functions that the reader knows */
    struct pta_pool counters;      /* the present thread's, */
    struct pta_map counter_tracks; /* and their tracks */
    uint64_t tracks[PTA_TRACK_COUNT], last_track;
    char thread_name[128];
};

static void emit(packet *body, struct pta_buffer *out)
{
    Pta__Perfetto__Trace trace = PTA__PERFETTO__TRACE__INIT;
    body->has_trusted_packet_sequence_id = !body->has_compressed_packets;
    body->trusted_packet_sequence_id = 1;
    trace.n_packet = 1;
    trace.packet = &body;
    pta_add_message(out, &trace.base);
}

/* Valid until the next is asked for. */
static char *valid_text(struct pftrace_writer *writer, const char *text)
{
    writer->text.size = 0;
    pta_add_text(&writer->text, text, PTA_TEXT_PLAIN);
    return writer->text.failed ? NULL : writer->text.bytes;
}

static uint64_t describe(struct pftrace_writer *writer, track *description, struct pta_buffer *out)
{
    packet body = PTA__PERFETTO__PACKET__INIT;
    description->has_uuid = true;
    description->uuid = ++writer->last_track;
    body.track_descriptor = description;
    emit(&body, out);
    return description->uuid;
}

/* Under the process, where old viewers show such tracks too. */
static uint64_t add_track(struct pftrace_writer *writer, const char *what, bool is_counter,
                          struct pta_buffer *out)
{
    char name[256];
    snprintf(name, sizeof name, "%s %d: %s", writer->thread_name, writer->timeline.tid, what);
    Pta__Perfetto__Counter counter = PTA__PERFETTO__COUNTER__INIT;
    track description = PTA__PERFETTO__TRACK__INIT;
    description.name = valid_text(writer, name);
    description.has_parent_uuid = true;
    description.parent_uuid =
        pta_map_get(&writer->timeline.processes, (uint64_t)writer->timeline.pid);
    description.counter = is_counter ? &counter : NULL;
    return describe(writer, &description, out);
}

static void write_process(struct pftrace_writer *writer, struct pta_buffer *out)
{
    char title[128];
    pta_tracks_title(&writer->timeline, title, sizeof title);
    Pta__Perfetto__Process process = PTA__PERFETTO__PROCESS__INIT;
    process.has_pid = true;
    process.pid = writer->timeline.pid;
    process.process_name = valid_text(writer, title);
    track description = PTA__PERFETTO__TRACK__INIT;
    description.process = &process;
    out->failed |= !pta_map_put(&writer->timeline.processes, (uint64_t)process.pid,
                                describe(writer, &description, out));
}

static void write_thread(struct pta_tracks *timeline, const struct pta_event *start,
                         struct pta_buffer *out)
{
    struct pftrace_writer *writer = (struct pftrace_writer *)timeline;
    if (timeline->is_new_process)
        write_process(writer, out);
    pta_copy_text(writer->thread_name, sizeof writer->thread_name, start->text, PTA_TEXT_PLAIN);
    Pta__Perfetto__Thread thread = PTA__PERFETTO__THREAD__INIT;
    thread.has_pid = thread.has_tid = true;
    thread.pid = timeline->pid;
    thread.tid = timeline->tid;
    thread.thread_name = writer->thread_name;
    track description = PTA__PERFETTO__TRACK__INIT;
    description.thread = &thread;
    memset(writer->tracks, 0, sizeof writer->tracks);
    pta_map_free(&writer->counter_tracks);
    writer->tracks[PTA_TRACK_CALLS] = describe(writer, &description, out);
}

static uint64_t track_of(struct pftrace_writer *writer, enum pta_track kind, struct pta_buffer *out)
{
    static const char *const names[] = { "calls", "stack samples", "gaps", "off CPU" };
    if (!writer->tracks[kind])
        writer->tracks[kind] = add_track(writer, names[kind], false, out);
    return writer->tracks[kind];
}

static event event_on(uint64_t uuid, Pta__Perfetto__Event__Type type)
{
    event result = PTA__PERFETTO__EVENT__INIT;
    result.has_type = result.has_track_uuid = true;
    result.type = type;
    result.track_uuid = uuid;
    return result;
}

static void emit_event(event *what, uint64_t time, Pta__Perfetto__Interned *interned,
                       struct pta_buffer *out)
{
    packet body = PTA__PERFETTO__PACKET__INIT;
    body.has_timestamp = true;
    body.timestamp = time;
    body.has_sequence_flags = what->has_name_iid;
    body.sequence_flags = NEEDS_STATE;
    body.track_event = what;
    body.interned_data = interned;
    emit(&body, out);
}

static void write_begin(struct pta_tracks *timeline, const struct pta_bar *slice,
                        struct pta_buffer *out)
{
    struct pftrace_writer *writer = (struct pftrace_writer *)timeline;
    event what = event_on(track_of(writer, slice->track, out), PTA__PERFETTO__EVENT__TYPE__BEGIN);
    what.name = (char *)slice->label;
    what.has_name_iid = !slice->label;
    what.name_iid = slice->function + UINT64_C(1);

    Pta__Perfetto__Annotation cut = PTA__PERFETTO__ANNOTATION__INIT, *annotations = &cut;
    cut.name = (char *)"cut";
    cut.string_value = (char *)pta_cut_name(slice->flags);
    what.n_debug_annotations = cut.string_value != NULL;
    what.debug_annotations = &annotations;
    if (slice->label || pta_map_get(&writer->named, what.name_iid)) {
        emit_event(&what, slice->begin, NULL, out);
        return;
    }
    Pta__Perfetto__Name name = PTA__PERFETTO__NAME__INIT, *names = &name;
    name.has_iid = true;
    name.iid = what.name_iid;
    name.name = valid_text(
        writer, pta_catalog_function_name(timeline->base.input.cursor->catalog, slice->function));
    Pta__Perfetto__Interned interned = PTA__PERFETTO__INTERNED__INIT;
    interned.n_event_names = 1;
    interned.event_names = &names;
    out->failed |= !pta_map_put(&writer->named, name.iid, 1);
    emit_event(&what, slice->begin, &interned, out);
}

static void write_end(struct pta_tracks *timeline, const struct pta_bar *slice,
                      struct pta_buffer *out)
{
    event what = event_on(((struct pftrace_writer *)timeline)->tracks[slice->track],
                          PTA__PERFETTO__EVENT__TYPE__END);
    emit_event(&what, slice->end, NULL, out);
}

static uint64_t counter_track(struct pftrace_writer *writer, const char *name,
                              struct pta_buffer *out)
{
    uint32_t id = pta_pool_add(&writer->counters, name, strlen(name));
    uint64_t uuid = pta_map_get(&writer->counter_tracks, id);
    if (!uuid)
        out->failed |= !id || !pta_map_put(&writer->counter_tracks, id,
                                           uuid = add_track(writer, name, true, out));
    return uuid;
}

static void write_point(struct pta_tracks *timeline, const struct pta_event *point, uint64_t time,
                        struct pta_buffer *out)
{
    struct pftrace_writer *writer = (struct pftrace_writer *)timeline;
    event what;
    if (point->kind == PTA_EVENT_COUNTER) {
        what =
            event_on(counter_track(writer, point->text, out), PTA__PERFETTO__EVENT__TYPE__COUNTER);
        what.has_counter_value = true;
        what.counter_value = (int64_t)point->value;
    } else {
        what =
            event_on(track_of(writer, PTA_TRACK_SAMPLES, out), PTA__PERFETTO__EVENT__TYPE__INSTANT);
        what.name = (char *)"stack sample";
    }
    emit_event(&what, time, NULL, out);
}

static int deflate_packets(struct pftrace_writer *writer, struct pta_buffer *out)
{
    uLongf size = compressBound(writer->packets.size);
    Bytef *room = (Bytef *)pta_buffer_room(&writer->deflated, size);
    if (!room || writer->packets.failed || writer->text.failed ||
        compress2(room, &size, (Bytef *)writer->packets.bytes, writer->packets.size, Z_BEST_SPEED))
        return -ENOMEM;
    packet body = PTA__PERFETTO__PACKET__INIT;
    body.has_compressed_packets = true;
    body.compressed_packets = (ProtobufCBinaryData){ size, room };
    emit(&body, out);
    writer->packets.size = 0;
    return 0;
}

static int step(struct pta_writer *base, struct pta_buffer *out)
{
    static const struct pta_tracks_sink sink = { write_thread, write_begin, write_end,
                                                 write_point };
    struct pftrace_writer *writer = (struct pftrace_writer *)base;
    if (!base->steps) { /* plain, since readers tell the format by its first bytes */
        packet body = PTA__PERFETTO__PACKET__INIT;
        body.has_sequence_flags = true;
        body.sequence_flags = STATE_CLEARED;
        emit(&body, out);
    }
    base->chunk_end = PTA_CHUNK_SIZE;
    int result = pta_tracks_step(&writer->timeline, &sink, &writer->packets);
    if (result >= 0 && (writer->packets.size || writer->packets.failed) &&
        deflate_packets(writer, out) < 0)
        return -ENOMEM;
    return result;
}

static void release(struct pta_writer *base)
{
    struct pftrace_writer *writer = (struct pftrace_writer *)base;
    pta_tracks_free(&writer->timeline);
    pta_buffer_free(&writer->packets);
    pta_buffer_free(&writer->deflated);
    pta_buffer_free(&writer->text);
    pta_map_free(&writer->named);
    pta_pool_free(&writer->counters);
    pta_map_free(&writer->counter_tracks);
}

const struct pta_writer_type pta_pftrace_writer = { sizeof(struct pftrace_writer), step, release };
