#include "decode/files/tally.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "decode/base/util.h"

#define MIN_BATCH (64 * PTA_KIB)
#define MAX_BATCH (64 * PTA_MIB)
#define MAX_PLACES 65536

/* Where some of the bytes fed came from. */
struct place {
    uint64_t fed, position;
};

struct feeding {
    struct pta_stage *stage;
    struct pta_stream *stream;
    /* Each feed has a cost of its own, and several cores need much at once. */
    struct pta_buffer batch;
    size_t batch_size; /* a piece this large is fed as it lies */
    uint64_t fed, faults;
    PTA_ARRAY(struct place) places;
};

static void note_missing_code(struct pta_stage *stage, uint64_t address, uint64_t position)
{
    struct pta_recording *recording = stage->playback->recording;
    struct pta_region region;
    bool is_mapped = pta_space_find(stage->space, address, UINT64_MAX, &region);
    /* The modules explain a file that can't be read, and one example does for the rest. */
    if ((is_mapped && region.module) || atomic_exchange(&recording->has_unknown_code, true))
        return;
    struct pta_error note;
    uint64_t offset;
    const char *name = pta_recording_locate(recording, position, &offset);
    pta_fail(&note, ENOENT, is_mapped ? "it is shown as gaps" : recording->code_remedy,
             "%s, offset %" PRIu64 ": the trace leads to %#" PRIx64 ", %s", name, offset, address,
             is_mapped ? "in generated code whose bytes were not recorded"
                       : "where no known file is mapped");
    pta_recording_note(recording, &note);
}

static void check_faults(struct feeding *feeding)
{
    const struct pta_stream_fault *fault = pta_stream_fault(feeding->stream);
    if (fault->count == feeding->faults || !feeding->places.count)
        return;
    feeding->faults = fault->count;
    const struct place *place = &feeding->places.items[feeding->places.count - 1];
    while (place > feeding->places.items && place->fed > fault->offset)
        place--;
    uint64_t position = place->position + pta_since(fault->offset, place->fed);
    if (fault->reason == PTA_GAP_MISSING_CODE)
        note_missing_code(feeding->stage, fault->address, position);
    else if (fault->reason == PTA_GAP_DECODE_ERROR)
        pta_recording_bad_trace(feeding->stage->playback->recording, position, fault->cause);
}

static int feed(struct feeding *feeding, const void *bytes, size_t size)
{
    int result = size ? pta_stream_feed(feeding->stream, bytes, size) : 0;
    check_faults(feeding);
    pta_stage_progress(feeding->stage, 1);
    return result;
}

static int flush(struct feeding *feeding)
{
    size_t size = feeding->batch.size;
    feeding->batch.size = 0;
    return feeding->batch.failed ? -ENOMEM : feed(feeding, feeding->batch.bytes, size);
}

static int take(struct feeding *feeding, const struct pta_piece *piece)
{
    int result = 0;
    if (piece->after_gap || feeding->batch.size + piece->size > feeding->batch_size)
        result = flush(feeding);
    if (piece->after_gap) {
        pta_stream_gap(feeding->stream, piece->reason);
        check_faults(feeding);
    }
    if (feeding->places.count == MAX_PLACES)
        memmove(feeding->places.items, feeding->places.items + MAX_PLACES / 2,
                (feeding->places.count = MAX_PLACES / 2) * sizeof(struct place));
    struct place *place = pta_array_push(&feeding->places);
    if (result < 0 || !place)
        return -ENOMEM;
    *place = (struct place){ feeding->fed, feeding->stage->source->position };
    feeding->fed += piece->size;
    if (piece->size >= feeding->batch_size)
        return feed(feeding, piece->bytes, piece->size);
    pta_buffer_add(&feeding->batch, piece->bytes, piece->size);
    return 0;
}

static int feed_all(struct feeding *feeding)
{
    struct pta_pt_source *source = &feeding->stage->source->source;
    struct pta_piece piece;
    int result = 0;
    for (size_t i = 0; i < source->anchor_count && result == 0; i++)
        result = pta_stream_anchor(feeding->stream, &source->anchors[i]);
    while (result == 0 && (result = source->next(source, &piece)) > 0)
        result = take(feeding, &piece);
    return result < 0 ? result : flush(feeding);
}

static bool has_losses(const struct pta_recorded_thread *thread)
{
    bool has_begun = false;
    pta_array_each (slice, &thread->slices) {
        if (slice->kind == PTA_SLICE_LOST && (has_begun || slice->turn_tsc))
            return true;
        has_begun |= slice->kind != PTA_SLICE_LOST;
    }
    return false;
}

static bool is_whole(const struct pta_recording *recording,
                     const struct pta_recorded_thread *thread)
{
    return !recording->is_snapshot && !has_losses(thread);
}

static uint64_t running_ns_of(const struct pta_recording *recording,
                              const struct pta_recorded_thread *thread)
{
    return recording->has_switches
               ? pta_ticks_to_ns(&recording->origin.timebase, thread->running_ticks)
               : 0;
}

/* Of a trace with losses, only switch records tell it. */
bool pta_running_time_is_known(const struct pta_recording *recording,
                               const struct pta_recorded_thread *thread)
{
    return is_whole(recording, thread) || running_ns_of(recording, thread);
}

int pta_tally_trace(struct pta_stage *stage, unsigned jobs, struct pta_report *report)
{
    const struct pta_recording *recording = stage->playback->recording;
    const struct pta_recorded_thread *thread = stage->thread;
    if (pta_stage_open_trace(stage) < 0)
        return -ENOMEM;
    jobs = (unsigned)pta_min(jobs, thread->trace_size / PTA_TRACE_PER_JOB);
    pta_decoder_set_threads(stage->decoder, (unsigned)pta_max(jobs, 1));
    struct feeding feeding = {
        .stage = stage,
        .stream = pta_stream_open(stage->decoder, &stage->config),
        .batch_size = jobs > 1
                          ? pta_min(jobs * PTA_BYTES_PER_THREAD, MAX_BATCH / (1 + stage->others))
                          : MIN_BATCH,
    };
    if (!feeding.stream)
        return -ENOMEM;
    pta_buffer_room(&feeding.batch, feeding.batch_size);

    uint64_t running_ns = running_ns_of(recording, thread);
    if (running_ns && is_whole(recording, thread))
        pta_stream_ran(feeding.stream, running_ns);
    int result = feed_all(&feeding);
    pta_stream_close(feeding.stream);
    pta_buffer_free(&feeding.batch);
    pta_array_free(&feeding.places);

    uint64_t *totals = report->totals;
    uint64_t bytes_before = totals[PTA_TOTAL_TRACE_BYTES],
             covered_before = totals[PTA_TOTAL_COVERED_NS];
    if (result == 0)
        result = pta_decoder_collect(stage->decoder, report);
    /* The decoder was also fed the packets that join slices. */
    totals[PTA_TOTAL_TRACE_BYTES] = bytes_before + thread->trace_size;
    if (!recording->origin.has_samples)
        totals[PTA_TOTAL_CPU_NS] +=
            pta_max(running_ns, totals[PTA_TOTAL_COVERED_NS] - covered_before);
    return result;
}
