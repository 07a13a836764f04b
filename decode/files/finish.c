/* Settles a recording's clock and trace settings, and completes its index. */
#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "decode/base/util.h"
#include "decode/files/builder.h"
#include "decode/pt/decoder.h"

#define BUS_HZ UINT64_C(100000000)
#define SURVEY_SIZE (64 * PTA_KIB)

static void note(struct pta_builder *builder, const char *remedy, const char *cause)
{
    struct pta_error error;
    pta_fail(&error, EINVAL, remedy, "%s", cause);
    pta_recording_note(builder->recording, &error);
}

static bool maps_kernel(const struct pta_recording *recording)
{
    pta_array_each (process, &recording->processes)
        pta_array_each (mapping, &(*process)->mappings)
            if ((int64_t)mapping->start < 0)
                return true;
    return false;
}

/* Where no file tells how the trace was set up, its first packets do. */
static void survey_chunk(struct pta_builder *builder, const struct pta_chunk *chunk)
{
    struct pta_pt_config *config = &builder->recording->config;
    struct pta_spill *spill = &builder->recording->spill;
    struct pta_tape tape = { 0 };
    struct pta_scanner *scanner =
        pta_scanner_new(&tape, config, pta_recording_pager(builder->recording, 2));
    if (!scanner || !pta_tape_append(&tape, spill, chunk->bytes, chunk->size)) {
        builder->failed = true;
    } else if (pta_scanner_sync(scanner, 0, tape.size)) {
        scanner->end = pta_min(scanner->at + SURVEY_SIZE, tape.size);
        for (struct pt_packet packet; pta_scanner_next(scanner, &packet);) {
            config->tsc |= packet.type == ppt_tsc;
            config->mtc |= packet.type == ppt_mtc;
            config->cyc |= packet.type == ppt_cyc;
            config->kernel |= (int64_t)scanner->ip < 0;
        }
    }
    pta_scanner_free(scanner);
    pta_spill_free(spill, &tape.extents);
}

static void apply_options(struct pta_builder *builder)
{
    const struct pta_recording_options *options = builder->options;
    const struct pta_pt_config *given = &options->config;
    struct pta_pt_config *config = &builder->recording->config;
    if (given->family) {
        config->family = given->family;
        config->model = given->model;
        config->stepping = given->stepping;
    }
    if (given->tsc_art_numerator) {
        config->tsc_art_numerator = given->tsc_art_numerator;
        config->tsc_art_denominator = given->tsc_art_denominator;
    }
    if (given->nominal_ratio)
        config->nominal_ratio = given->nominal_ratio;
    if (given->mtc)
        config->mtc_period = given->mtc_period;
    pta_builder_set_time(builder, options->time.shift, options->time.mult, options->time.zero);
}

static void settle_trace(struct pta_builder *builder)
{
    struct pta_pt_config *config = &builder->recording->config;
    if (builder->knows_settings)
        return;
    pta_array_each (lane, &builder->lanes)
        if ((*lane)->chunks.count)
            survey_chunk(builder, (*lane)->chunks.items);
    config->kernel = config->kernel && !maps_kernel(builder->recording);
    /* Read with the wrong period, MTC packets would give wrong times; without a ratio, none. */
    if (config->mtc && !builder->options->config.mtc && config->tsc_art_numerator) {
        config->tsc_art_numerator = config->tsc_art_denominator = 0;
        note(builder, "give it with --mtc-period",
             "times are coarse, as the MTC period is unknown");
    }
}

static void settle_clock(struct pta_builder *builder)
{
    struct pta_recording *recording = builder->recording;
    struct pta_pt_config *config = &recording->config;
    struct pta_timebase *timebase = &recording->origin.timebase;
    uint64_t given_hz = builder->options->config.tsc_hz;
    recording->has_tsc_rate = builder->time.mult || builder->lanes.count;
    /* Samples alone need no TSC: perf's nanoseconds stand in for it. */
    if (!recording->has_tsc_rate) {
        pta_builder_set_time(builder, 0, 1, 0);
        given_hz = 0;
    }
    if (given_hz || !builder->time.mult) {
        timebase->tsc_hz = given_hz ? given_hz : config->nominal_ratio * BUS_HZ;
        timebase->conversion = timebase->tsc_hz ? PTA_CONVERSION_NOMINAL : PTA_CONVERSION_NONE;
    } else {
        timebase->tsc_hz = pta_perf_time_hz(&builder->time);
        timebase->conversion = PTA_CONVERSION_PERF_PAGE;
    }
    config->tsc_hz = timebase->tsc_hz;
    recording->has_sideband_time = builder->time.mult;
    pta_array_each (record, &builder->records)
        if (!config->reference_tsc)
            config->reference_tsc = pta_builder_tsc(builder, record->time);
    if (config->tsc && !config->tsc_hz)
        note(builder, "give it with --tsc-hz",
             "the TSC's rate is unknown, so calls have no durations");
}

static bool is_shared(const struct pta_lane *lane)
{
    pta_array_each (turn, &lane->turns)
        if (turn->thread != lane->turns.items->thread)
            return true;
    return false;
}

static void settle_turns(struct pta_builder *builder, struct pta_lane *lane)
{
    const struct pta_recording *recording = builder->recording;
    if (!lane->turns.count) {
        struct pta_recorded_thread *thread =
            pta_builder_thread(builder, -1, lane->tid < 0 ? 0 : lane->tid);
        if (thread)
            pta_builder_push(builder, &lane->turns, (struct pta_turn){ .thread = thread });
    } else if (!recording->config.tsc || !recording->has_sideband_time) {
        if (is_shared(lane))
            note(builder, "record with tsc=1 or with --per-thread",
                 "a CPU's threads can't be told apart without times, so its first is credited");
        lane->turns.count = 1;
    }
}

/* Without times, nothing says how a thread's stays on different CPUs fit together. */
static void separate(struct pta_builder *builder, const struct pta_lane *lane, uint64_t at)
{
    const struct pta_recording *recording = builder->recording;
    if (lane->turns.count == 1 && (!lane->turns.items->tsc || !recording->config.tsc))
        pta_builder_push(
            builder, &lane->turns.items->thread->slices,
            (struct pta_slice){ lane->turns.items->tsc, at, at, .kind = PTA_SLICE_LOST });
}

static uint64_t earlier(uint64_t a, uint64_t b)
{
    return a && (a < b || !b) ? a : b;
}

static void find_start(struct pta_origin *origin, const struct pta_lane *lane,
                       struct pta_scanner *scanner)
{
    pta_array_each (segment, &lane->segments) {
        scanner->end = segment->to;
        if (!pta_scanner_sync(scanner, segment->from, segment->to))
            continue;
        origin->has_calls = true;
        origin->timebase.tsc_start =
            earlier(origin->timebase.tsc_start, pta_scanner_peek_tsc(scanner));
        return;
    }
}

static void lay_out_lanes(struct pta_builder *builder)
{
    struct pta_recording *recording = builder->recording;
    pta_array_each (lane, &builder->lanes) {
        settle_turns(builder, *lane);
        separate(builder, *lane, recording->tape.size);
        pta_lane_join(builder, *lane);
    }
    struct pta_scanner *scanner =
        pta_scanner_new(&recording->tape, &recording->config, pta_recording_pager(recording, 2));
    builder->failed |= !scanner;
    pta_array_each (lane, &builder->lanes)
        if (scanner)
            find_start(&recording->origin, *lane, scanner);
    pta_scanner_free(scanner);
}

static int in_order(const void *first, const void *second)
{
    const struct pta_slice *a = first, *b = second;
    if (a->turn_tsc != b->turn_tsc)
        return pta_compare(a->turn_tsc, b->turn_tsc);
    return a->from != b->from ? pta_compare(a->from, b->from) : pta_compare(a->to, b->to);
}

static void finish_thread(struct pta_builder *builder, struct pta_recorded_thread *thread)
{
    struct pta_origin *origin = &builder->recording->origin;
    builder->failed |= !pta_spill_sort(&builder->recording->spill, &thread->slices, in_order);
    pta_array_each (sample, &thread->samples) {
        if (sample->event->is_profile) {
            origin->has_samples = thread->has_profile = true;
            origin->timebase.tsc_start = earlier(origin->timebase.tsc_start, sample->tsc);
            break;
        }
    }
}

static const struct pta_mapping *find_program(const struct pta_recorded_process *process)
{
    for (; process; process = process->inheritance.parent)
        for (size_t i = process->mappings.count; i-- > 0;)
            if (process->mappings.items[i].is_main)
                return &process->mappings.items[i];
    return NULL;
}

static void name_program(struct pta_origin *origin, const struct pta_recorded_thread *thread)
{
    const struct pta_mapping *program = find_program(thread->process);
    const char *name = program ? basename(program->path) : thread->name;
    snprintf(origin->program, sizeof origin->program, "%s", name);
    for (size_t i = 0; program && i < program->build_id_size; i++)
        snprintf(origin->build_id + 2 * i, 3, "%02x", program->build_id[i]);
}

static uint64_t weight_of(const struct pta_recorded_thread *thread)
{
    return thread->trace_size + thread->samples.count;
}

static void finish_threads(struct pta_builder *builder)
{
    struct pta_recording *recording = builder->recording;
    const struct pta_recorded_thread *busiest = NULL;
    for (size_t i = 0; i < recording->processes.count; i++) {
        struct pta_recorded_thread *thread = recording->processes.items[i]->first_thread;
        for (; thread; thread = thread->next) {
            finish_thread(builder, thread);
            if (builder->described && i >= builder->described)
                thread->has_trace = false;
            else if (!busiest || weight_of(thread) > weight_of(busiest))
                busiest = thread;
        }
    }
    if (busiest)
        name_program(&recording->origin, busiest);
}

static void finish_origin(struct pta_builder *builder)
{
    const struct pta_pt_config *config = &builder->recording->config;
    struct pta_origin *origin = &builder->recording->origin;
    origin->source = origin->has_calls ? PTA_SOURCE_INTEL_PT : PTA_SOURCE_PERF;
    origin->has_call_time = origin->has_calls && config->tsc;
    origin->resolution_ns = origin->has_call_time ? pta_pt_resolution_ns(config) : 0;
    uint64_t wall_tsc = pta_builder_tsc(builder, builder->wall_perf_time);
    if (wall_tsc && builder->wall_ns)
        origin->timebase.start_unix_ns =
            builder->wall_ns - (uint64_t)pta_time_ns(&origin->timebase, wall_tsc);
}

int pta_builder_finish(struct pta_builder *builder, const char *name, struct pta_error *error)
{
    struct pta_recording *recording = builder->recording;
    apply_options(builder);
    settle_trace(builder);
    settle_clock(builder);
    pta_builder_replay(builder);
    lay_out_lanes(builder);
    pta_builder_slice(builder);
    finish_threads(builder);
    finish_origin(builder);
    if (recording->lost_records)
        note(builder, "record with a larger ring (perf record -m)",
             "perf lost records, so some samples, mappings or switches are missing");
    if (builder->failed)
        return pta_fail_memory(error);
    if (recording->origin.has_calls || recording->origin.has_samples)
        return 0;
    if (recording->tape.size)
        return pta_fail(error, ENODATA,
                        "check that it is Intel PT; record for longer or with a lower psb_period",
                        "the trace in %s has no PSB packet to start decoding from", name);
    return pta_fail(error, ENODATA, "record with `perf record -e intel_pt//u`",
                    "%s holds neither an Intel PT trace nor samples of CPU time", name);
}
