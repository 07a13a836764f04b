#include "exporters/writers/tracks.h"

#include <stdio.h>

#include "decode/base/util.h"

/* Under this slice in every viewer, so that a run of samples is never taken for a call. */
#define SAMPLES_LABEL "[stack samples, not calls]"
/* Perfetto drops slices past 255 levels, or lately 512, and then their ends close the wrong ones. A
 * level is left for the slice that stands for the rest, and one for a sample's instant. */
#define MAX_NESTING 253
#define TOO_DEEP_LABEL "[nested too deeply to show]"

const char *pta_cut_name(unsigned flags)
{
    static const char *const names[] = { NULL, "start", "end", "both" };
    return names[flags & (PTA_CUT_START | PTA_CUT_END)];
}

void pta_tracks_title(const struct pta_tracks *timeline, char *title, size_t size)
{
    const struct pta_origin *origin = &timeline->base.input.cursor->origin;
    const char *warning = origin->has_calls && !origin->has_call_time
                              ? " (order of calls, not time)"
                          : !origin->timebase.tsc_hz ? " (TSC ticks shown as ns)"
                                                     : "";
    snprintf(title, size, "%s%s", origin->program[0] ? origin->program : "trace", warning);
}

/* Viewers drop negative times. */
static uint64_t time_of(const struct pta_tracks *timeline, uint64_t tsc, unsigned flags)
{
    const struct pta_timebase *timebase = &timeline->base.input.cursor->origin.timebase;
    if (flags & PTA_UNTIMED && tsc < timebase->tsc_start)
        return tsc;
    uint64_t ticks = pta_since(tsc, timebase->tsc_start);
    return timebase->tsc_hz ? pta_ticks_to_ns(timebase, ticks) : ticks;
}

static void begin(struct pta_tracks *timeline, const struct pta_bar *slice, struct pta_buffer *out)
{
    timeline->reached[slice->track] = slice->begin;
    timeline->sink->begin(timeline, slice, out);
}

static void end(struct pta_tracks *timeline, const struct pta_bar *slice, struct pta_buffer *out)
{
    timeline->reached[slice->track] = slice->end;
    timeline->sink->end(timeline, slice, out);
}

static struct pta_bar slice_of(const struct pta_tracks *timeline, enum pta_track track,
                               const struct pta_event *event)
{
    struct pta_bar slice = { .track = track, .function = event->function, .flags = event->flags };
    slice.begin = pta_max(time_of(timeline, event->tsc, event->flags), timeline->reached[track]);
    slice.end = pta_max(time_of(timeline, event->end_tsc, event->flags), slice.begin);
    return slice;
}

/* Ends the open calls that can't hold one at this depth and time. */
static void end_calls(struct pta_tracks *timeline, uint32_t depth, uint64_t time,
                      struct pta_buffer *out)
{
    for (; timeline->calls.count; timeline->calls.count--) {
        const struct pta_open_call *call = &timeline->calls.items[timeline->calls.count - 1];
        if (call->depth < depth && call->slice.end >= time)
            break;
        end(timeline, &call->slice, out);
    }
}

static void add_call(struct pta_tracks *timeline, const struct pta_event *event,
                     struct pta_buffer *out)
{
    struct pta_bar slice = slice_of(timeline, PTA_TRACK_CALLS, event);
    end_calls(timeline, event->depth, slice.begin, out);
    if (timeline->calls.count > MAX_NESTING)
        return;
    slice.label = timeline->calls.count == MAX_NESTING ? TOO_DEEP_LABEL : NULL;
    slice.begin = pta_max(slice.begin, timeline->reached[PTA_TRACK_CALLS]);
    slice.end = pta_max(slice.end, slice.begin);
    if (timeline->calls.count)
        slice.end = pta_min(slice.end, timeline->calls.items[timeline->calls.count - 1].slice.end);
    struct pta_open_call *call = pta_array_push(&timeline->calls);
    if (!call) {
        out->failed = true;
        return;
    }
    *call = (struct pta_open_call){ slice, event->depth };
    begin(timeline, &slice, out);
}

static void end_frames(struct pta_tracks *timeline, uint32_t kept, uint64_t time,
                       struct pta_buffer *out)
{
    while (timeline->frame_count > kept) {
        struct pta_bar *frame = &timeline->frames[--timeline->frame_count];
        frame->end = time;
        end(timeline, frame, out);
    }
}

/* Keeps the open frames that the sample shares, and replaces the others. */
static void change_frames(struct pta_tracks *timeline, const struct pta_event *event, uint64_t time,
                          struct pta_buffer *out)
{
    const struct pta_cursor *cursor = timeline->base.input.cursor;
    uint32_t count = (uint32_t)pta_min(event->depth, MAX_NESTING) + 1;
    for (uint32_t i = 0; i < count; i++) {
        const char *label = !i ? SAMPLES_LABEL : i == MAX_NESTING ? TOO_DEEP_LABEL : NULL;
        uint32_t function =
            label ? 0 : pta_catalog_frame(cursor->catalog, event->frames[i - 1])->function;
        if (i < timeline->frame_count && timeline->frames[i].function == function)
            continue;
        end_frames(timeline, i, time, out);
        timeline->frames[timeline->frame_count++] =
            (struct pta_bar){ PTA_TRACK_SAMPLES, label, function, 0, time, 0 };
        begin(timeline, &timeline->frames[i], out);
    }
    end_frames(timeline, count, time, out);
}

/* A sample stands for the time until the next, unless that comes so late that the thread must have
 * rested in between. */
static void add_sample(struct pta_tracks *timeline, const struct pta_event *event,
                       struct pta_buffer *out)
{
    const struct pta_cursor *cursor = timeline->base.input.cursor;
    uint64_t last = timeline->reached[PTA_TRACK_SAMPLES];
    uint64_t time = pta_max(time_of(timeline, event->tsc, event->flags), last);
    /* A stack that was read while the thread was blocked holds for the whole wait. */
    bool is_waiting = !event->value && time >= timeline->wait_begin &&
                      time < timeline->reached[PTA_TRACK_OFF_CPU];
    uint64_t taken = time;
    if (is_waiting)
        time = pta_max(timeline->wait_begin, last);
    if (time > timeline->sample_reach)
        end_frames(timeline, 0, timeline->sample_end, out);
    /* A watch's further samples have no weight: they are as wide as they are far apart. */
    uint64_t spacing = timeline->frame_count ? time - last : PTA_MICROSECOND;
    uint64_t period = event->value ? event->value : cursor->origin.sample_period_ns;
    if (is_waiting)
        period = spacing = timeline->reached[PTA_TRACK_OFF_CPU] - time;
    change_frames(timeline, event, time, out);
    timeline->reached[PTA_TRACK_SAMPLES] = taken;
    timeline->sample_end = time + (event->value ? event->value : spacing);
    timeline->sample_reach = pta_max(time + period + period / 2, timeline->sample_end);
    timeline->sink->point(timeline, event, taken, out);
}

static void add_span(struct pta_tracks *timeline, enum pta_track track, const char *label,
                     const struct pta_event *event, struct pta_buffer *out)
{
    struct pta_bar slice = slice_of(timeline, track, event);
    slice.label = label;
    slice.flags = 0;
    if (track == PTA_TRACK_OFF_CPU)
        timeline->wait_begin = slice.begin;
    begin(timeline, &slice, out);
    end(timeline, &slice, out);
}

static void end_thread(struct pta_tracks *timeline, struct pta_buffer *out)
{
    end_calls(timeline, 0, 0, out);
    end_frames(timeline, 0, timeline->sample_end, out);
    for (size_t track = 0; track < PTA_TRACK_COUNT; track++)
        timeline->reached[track] = 0;
    timeline->sample_end = timeline->sample_reach = 0;
}

static void begin_thread(struct pta_tracks *timeline, const struct pta_event *thread,
                         struct pta_buffer *out)
{
    end_thread(timeline, out);
    timeline->in_thread = true;
    /* A raw trace has no IDs, and viewers take 0 for the kernel's idle task. */
    timeline->pid = thread->pid > 0 ? thread->pid : 1;
    timeline->tid = thread->tid > 0 ? thread->tid : timeline->pid;
    timeline->is_new_process = !pta_map_get(&timeline->processes, (uint64_t)timeline->pid);
    out->failed |=
        timeline->is_new_process && !pta_map_put(&timeline->processes, (uint64_t)timeline->pid, 1);
    struct pta_event named = *thread;
    named.text = thread->text ? thread->text : "";
    timeline->sink->thread(timeline, &named, out);
}

static void use_event(struct pta_writer *base, const struct pta_event *event,
                      struct pta_buffer *out)
{
    struct pta_tracks *timeline = (struct pta_tracks *)base;
    if (event->kind == PTA_EVENT_THREAD || !timeline->in_thread)
        begin_thread(timeline, event->kind == PTA_EVENT_THREAD ? event : &(struct pta_event){ 0 },
                     out);
    if (event->kind == PTA_EVENT_CALL)
        add_call(timeline, event, out);
    else if (event->kind == PTA_EVENT_STACK)
        add_sample(timeline, event, out);
    else if (event->kind == PTA_EVENT_GAP)
        add_span(timeline, PTA_TRACK_GAPS, pta_gap_names[event->reason], event, out);
    else if (event->kind == PTA_EVENT_OFF_CPU)
        add_span(timeline, PTA_TRACK_OFF_CPU,
                 event->flags & PTA_PREEMPTED ? "preempted" : "blocked", event, out);
    else if (event->kind == PTA_EVENT_COUNTER)
        timeline->sink->point(timeline, event, time_of(timeline, event->tsc, event->flags), out);
}

int pta_tracks_step(struct pta_tracks *timeline, const struct pta_tracks_sink *sink,
                    struct pta_buffer *out)
{
    timeline->sink = sink;
    int result = pta_writer_pull(&timeline->base, out, use_event);
    if (result == 0)
        end_thread(timeline, out);
    return result;
}

void pta_tracks_free(struct pta_tracks *timeline)
{
    pta_array_free(&timeline->calls);
    pta_map_free(&timeline->processes);
}
