/* Merges each thread's calls with its samples and its time off the CPU. */
#include <errno.h>

#include "decode/base/util.h"
#include "decode/files/stage.h"

#define EVENTS_PER_PROGRESS 4096

struct listing {
    struct pta_cursor cursor;
    struct pta_playback *playback;
    struct pta_thread_walk walk;
    struct pta_stage stage;
    bool instructions;
    struct pta_cursor *trace; /* of the present thread, until it ends */
    struct pta_event waiting; /* its next event */
    bool is_waiting;
    size_t sample, off_cpu;
    unsigned steps;
};

static int begin_thread(struct listing *listing, struct pta_event *event)
{
    struct pta_stage *stage = &listing->stage;
    const struct pta_recorded_thread *thread =
        pta_next_thread(listing->playback->recording, &listing->playback->query, &listing->walk);
    if (!thread)
        return 0;
    if (pta_stage_enter(stage, thread) < 0 ||
        (thread->has_trace && pta_stage_open_trace(stage) < 0))
        return -ENOMEM;
    listing->sample = listing->instructions ? thread->samples.count : 0;
    listing->off_cpu = listing->instructions ? thread->off_cpu.count : 0;
    *event = (struct pta_event){ .kind = PTA_EVENT_THREAD,
                                 .pid = thread->process->pid,
                                 .tid = thread->tid,
                                 .text = thread->name };
    if (!stage->source)
        return 1;
    listing->trace = listing->instructions
                         ? pta_source_instructions(stage->decoder, &stage->source->source)
                         : pta_source_calls(stage->decoder, &stage->source->source);
    return listing->trace ? 1 : -ENOMEM;
}

static int await_trace(struct listing *listing)
{
    if (!listing->trace || listing->is_waiting)
        return 0;
    struct pta_event *event = &listing->waiting;
    int result = listing->trace->next(listing->trace, event);
    if (result == -EAGAIN || ++listing->steps % EVENTS_PER_PROGRESS == 0)
        pta_stage_progress(&listing->stage, listing->instructions ? 1 : 2);
    listing->is_waiting = result > 0;
    if (result > 0 && event->kind == PTA_EVENT_GAP &&
        (event->reason == PTA_GAP_DECODE_ERROR || event->reason == PTA_GAP_MISSING_CODE))
        listing->playback->saw_fault = true;
    if (result == 0) {
        pta_cursor_close(listing->trace);
        listing->trace = NULL;
    }
    return result;
}

static const struct pta_recorded_sample *next_sample(struct listing *listing)
{
    const struct pta_recorded_thread *thread = listing->stage.thread;
    for (; listing->sample < thread->samples.count; listing->sample++)
        if (thread->samples.items[listing->sample].event->is_profile)
            return &thread->samples.items[listing->sample];
    return NULL;
}

static struct pta_event sample_event(struct listing *listing,
                                     const struct pta_recorded_sample *recorded)
{
    struct pta_played_sample sample = pta_stage_sample(&listing->stage, recorded);
    listing->sample++;
    return (struct pta_event){
        .kind = PTA_EVENT_STACK,
        .flags = (sample.is_complete ? 0 : PTA_TRUNCATED) | (recorded->tsc ? 0 : PTA_UNTIMED),
        .function =
            pta_catalog_frame(listing->cursor.catalog, sample.frames[sample.depth - 1])->function,
        .depth = sample.depth,
        .tsc = recorded->tsc,
        .value = sample.cpu_ns,
        .frames = sample.frames,
    };
}

static int next(struct pta_cursor *cursor, struct pta_event *event)
{
    struct listing *listing = (struct listing *)cursor;
    const struct pta_recorded_thread *thread = listing->stage.thread;
    if (!thread)
        return begin_thread(listing, event);
    int result = await_trace(listing);
    if (result < 0)
        return result;

    const struct pta_recorded_sample *sample = next_sample(listing);
    const struct pta_recorded_off_cpu *off =
        listing->off_cpu < thread->off_cpu.count ? &thread->off_cpu.items[listing->off_cpu] : NULL;
    uint64_t sample_tsc = sample ? sample->tsc : UINT64_MAX, off_tsc = off ? off->tsc : UINT64_MAX;
    if (listing->is_waiting && listing->waiting.tsc <= pta_min(sample_tsc, off_tsc)) {
        *event = listing->waiting;
        listing->is_waiting = false;
    } else if (sample && sample_tsc <= off_tsc) {
        *event = sample_event(listing, sample);
    } else if (off) {
        *event = (struct pta_event){ .kind = PTA_EVENT_OFF_CPU,
                                     .flags = off->preempted ? PTA_PREEMPTED : 0,
                                     .tsc = off->tsc,
                                     .end_tsc = off->end_tsc };
        listing->off_cpu++;
    } else {
        return begin_thread(listing, event);
    }
    return 1;
}

static void close_listing(struct pta_cursor *cursor)
{
    struct listing *listing = (struct listing *)cursor;
    pta_cursor_close(listing->trace);
    pta_stage_free(&listing->stage);
    free(listing);
}

struct pta_cursor *pta_playback_events(struct pta_playback *playback)
{
    struct listing *listing = malloc(sizeof *listing);
    if (!listing)
        return NULL;
    *listing = (struct listing){
        .cursor = { next, close_listing, pta_modules_catalog(playback->modules),
                    playback->recording->origin, false },
        .playback = playback,
        .stage = { .playback = playback, .modules = playback->modules },
        .instructions = playback->query.instructions,
    };
    uint64_t total = 0;
    for (struct pta_thread_walk walk = { 0 };
         pta_next_thread(playback->recording, &playback->query, &walk);)
        total += walk.thread->trace_size;
    pta_progress_begin(playback->recording->progress, "decoding", total);
    return &listing->cursor;
}
