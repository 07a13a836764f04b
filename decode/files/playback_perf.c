#include <errno.h>

#include "decode/base/util.h"
#include "decode/files/perf_writer.h"
#include "decode/files/stage.h"

#define MAX_WINDOW (48 * PTA_MIB)

static int add_mapping(void *context, const struct pta_mapping *mapping)
{
    struct pta_mapping *added = pta_array_push((pta_mapping_list *)context);
    if (added)
        *added = *mapping;
    return added ? 0 : -ENOMEM;
}

static void keep_longer(struct pta_buffer *longest, struct pta_buffer *stretch)
{
    struct pta_buffer shorter = *longest;
    if (stretch->size > longest->size || stretch->failed) {
        *longest = *stretch;
        *stretch = shorter;
    }
    stretch->size = 0;
}

/* Returns how many stretches there are. */
static int read_longest(struct pta_pt_source *source, struct pta_buffer *longest)
{
    struct pta_buffer stretch = { 0 };
    struct pta_piece piece;
    int result, count = 1;
    while ((result = source->next(source, &piece)) > 0 && stretch.size <= MAX_WINDOW) {
        if (piece.after_gap && piece.size) {
            keep_longer(longest, &stretch);
            count++;
        }
        pta_buffer_add(&stretch, piece.bytes, piece.size);
    }
    keep_longer(longest, &stretch);
    pta_buffer_free(&stretch);
    if (longest->size > MAX_WINDOW)
        return -EFBIG;
    return result < 0 || longest->failed ? -ENOMEM : count;
}

static int write_thread(struct pta_stage *stage, bool is_only_thread, struct pta_buffer *out)
{
    struct pta_recording *recording = stage->playback->recording;
    const struct pta_recorded_thread *thread = stage->thread;
    struct pta_pt_source *source = &stage->source->source;
    struct pta_buffer bytes = { 0 };
    pta_mapping_list mappings = { 0 };
    int stretches = read_longest(source, &bytes);
    int result = stretches < 0
                     ? stretches
                     : pta_space_list(stage->space, 0, UINT64_MAX, add_mapping, &mappings);
    struct pta_window window = { source->config, (const uint8_t *)bytes.bytes, bytes.size,
                                 source->anchors, source->anchor_count };
    window.config.reference_tsc = recording->origin.timebase.tsc_start;
    if (result == 0)
        result = pta_perf_write(
            &(struct pta_perf_export){ &window, thread->process->pid, thread->tid, thread->name,
                                       mappings.items, mappings.count, recording->origin.timebase },
            out);
    if (result == 0 && (stretches > 1 || !is_only_thread)) {
        struct pta_error note;
        pta_fail(&note, E2BIG, "choose another thread with --tid",
                 "the new perf.data holds only the longest unbroken stretch of thread %d",
                 thread->tid);
        pta_recording_note(recording, &note);
    }
    pta_array_free(&mappings);
    pta_buffer_free(&bytes);
    return result;
}

int pta_playback_perf_file(struct pta_playback *playback, struct pta_buffer *out,
                           struct pta_error *error)
{
    const struct pta_recorded_thread *busiest = NULL;
    size_t count = 0;
    for (struct pta_thread_walk walk = { 0 };
         pta_next_thread(playback->recording, &playback->query, &walk);)
        if (walk.thread->has_trace && (!count++ || walk.thread->trace_size > busiest->trace_size))
            busiest = walk.thread;
    if (!busiest)
        return pta_fail(error, ENODATA, "choose another format", "there is no Intel PT to write");

    struct pta_stage stage = { .playback = playback, .modules = playback->modules };
    int result = pta_stage_enter(&stage, busiest);
    if (result == 0)
        result = pta_stage_open_trace(&stage);
    if (result == 0)
        result = write_thread(&stage, count == 1, out);
    pta_stage_free(&stage);
    if (result == -EFBIG)
        return pta_fail(error, EFBIG, "give perf the recording itself",
                        "thread %d has more than the %d MiB of trace that this format takes",
                        busiest->tid, (int)(MAX_WINDOW / PTA_MIB));
    return result < 0 ? pta_fail_memory(error) : 0;
}
