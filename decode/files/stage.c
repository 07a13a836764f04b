#include "decode/files/stage.h"

#include <errno.h>
#include <string.h>

#include "decode/base/util.h"
#include "decode/files/perf_filter.h"

#define CACHE_LIMIT (96 * PTA_MIB)
/* One after each gap is enough, so a thread with more has them thinned out. */
#define MAX_ANCHORS 8192
#define MAX_INLINED 32
#define MAX_ANCESTORS 256
#define MAX_COMPARED 4096

static bool overlaps_earlier(const struct pta_mapping *first, const struct pta_mapping *mapping)
{
    if (mapping - first > MAX_COMPARED)
        return true;
    for (; first < mapping; first++)
        if (first->start < mapping->end && mapping->start < first->end)
            return true;
    return false;
}

static bool add_range(pta_mapping_list *list, const struct pta_recorded_process *process,
                      size_t from, size_t to)
{
    if (!pta_array_reserve(list, list->count + to - from))
        return false;
    for (size_t i = from; i < to; i++)
        list->items[list->count++] = process->mappings.items[i];
    return true;
}

static bool list_inherited(const struct pta_recorded_process *process, pta_mapping_list *list)
{
    const struct pta_inheritance *line[MAX_ANCESTORS];
    size_t count = 0;
    for (const struct pta_inheritance *step = &process->inheritance;
         step->parent && count < MAX_ANCESTORS; step = &step->parent->inheritance) {
        line[count++] = step;
        if (!step->goes_further)
            break;
    }
    while (count--)
        if (!add_range(list, line[count]->parent, line[count]->from, line[count]->to))
            return false;
    return true;
}

static void note_blind_reuse(struct pta_recording *recording)
{
    struct pta_error note;
    pta_fail(&note, EINVAL,
             "record with tsc=1; for a raw trace, give --time-mult, --time-shift and --time-zero",
             "code was replaced at some address, and without times that can't be followed");
    pta_recording_note(recording, &note);
}

static int map_process(struct pta_stage *stage, const struct pta_recorded_process *process)
{
    struct pta_recording *recording = stage->playback->recording;
    pta_mapping_list all = { 0 };
    bool has_memory =
        list_inherited(process, &all) && add_range(&all, process, 0, process->mappings.count);
    pta_array_each (mapping, &all) {
        /* The first code at an address holds from the start: it can't have run before it was
         * mapped, and the trace's clock may lag behind that moment. */
        if (!overlaps_earlier(all.items, mapping))
            mapping->tsc = 0;
        has_memory = has_memory && pta_space_map(stage->space, mapping) != -ENOMEM;
    }
    stage->config = recording->config;
    if (recording->filter)
        pta_perf_filter_read(recording->filter, all.items, all.count, &stage->config);
    pta_array_free(&all);
    uint64_t end;
    if (recording->origin.has_calls && !(recording->config.tsc && recording->has_sideband_time) &&
        pta_space_era(stage->space, UINT64_MAX, &end))
        note_blind_reuse(recording);
    return has_memory ? 0 : -ENOMEM;
}

static void free_tools(struct pta_stage *stage)
{
    pta_decoder_free(stage->decoder);
    pta_unwinder_free(stage->unwinder);
    stage->decoder = NULL;
    stage->unwinder = NULL;
}

static int enter_process(struct pta_stage *stage, const struct pta_recorded_process *process)
{
    /* The old space goes last, so that files which the two share are not read again. */
    struct pta_space *old = stage->space;
    free_tools(stage);
    stage->space = pta_space_new(stage->modules, process->pid);
    int result = stage->space ? map_process(stage, process) : -ENOMEM;
    pta_space_free(old);
    return result;
}

static size_t read_callchain(const struct pta_perf_sample *sample, bool in_user,
                             uint64_t *addresses, size_t capacity, bool *is_complete)
{
    size_t count = 0;
    for (size_t i = 0; i < sample->callchain_count && count < capacity; i++) {
        uint64_t address;
        memcpy(&address, (const char *)sample->callchain + i * sizeof address, sizeof address);
        /* The outermost frame returns to 0. */
        if ((*is_complete = count && !address))
            break;
        if (address >= (uint64_t)PERF_CONTEXT_MAX)
            in_user = address == (uint64_t)PERF_CONTEXT_USER;
        else if (in_user) {
            addresses[count] = address - (count > 0);
            count++;
        }
    }
    return count;
}

static uint64_t cpu_time_of(const struct pta_recording *recording,
                            const struct pta_recorded_event *event, uint64_t period)
{
    if (!period)
        period = event->period;
    if (period && event->counts_ns)
        return period;
    /* Cycles are taken to pass at the TSC's rate. */
    if (period && recording->has_tsc_rate && recording->origin.timebase.tsc_hz)
        return pta_ticks_to_ns(&recording->origin.timebase, period);
    return event->frequency ? PTA_SECOND / event->frequency : 0;
}

/* The sample's user stack, innermost first. */
static struct pta_anchor unwind(struct pta_stage *stage, const struct pta_recorded_sample *sample,
                                struct pta_perf_record *record)
{
    struct pta_anchor stack = { .tsc = sample->tsc, .addresses = stage->addresses };
    pta_pager_touch(&stage->pager, sample->record);
    /* It was whole when it was indexed. */
    pta_perf_record_parse(&sample->event->layout, sample->record, UINT16_MAX, record);
    bool in_user = (record->misc & PERF_RECORD_MISC_CPUMODE_MASK) == PERF_RECORD_MISC_USER;
    struct pta_snapshot *snapshot = &record->sample.snapshot;
    snapshot->tsc = sample->tsc ? sample->tsc : UINT64_MAX;
    if (record->sample.has_snapshot && snapshot->stack_size &&
        (stage->unwinder || (stage->unwinder = pta_unwinder_new(stage->space))))
        stack.count = (uint32_t)pta_unwind(stage->unwinder, snapshot, stage->addresses,
                                           PTA_MAX_STACK_DEPTH, &stack.complete);
    else
        stack.count = (uint32_t)read_callchain(&record->sample, in_user, stage->addresses,
                                               PTA_MAX_STACK_DEPTH, &stack.complete);
    if (!stack.count && in_user)
        stage->addresses[stack.count++] = record->sample.ip;
    return stack;
}

struct pta_played_sample pta_stage_sample(struct pta_stage *stage,
                                          const struct pta_recorded_sample *sample)
{
    struct pta_perf_record record;
    struct pta_anchor stack = unwind(stage, sample, &record);
    size_t first = PTA_MAX_STACK_DEPTH;
    if (!stack.count || (record.misc & PERF_RECORD_MISC_CPUMODE_MASK) != PERF_RECORD_MISC_USER)
        stage->frames[--first] =
            pta_catalog_add_label_frame(pta_modules_catalog(stage->modules), "[kernel]");
    for (uint32_t i = 0; i < stack.count; i++) {
        uint32_t inlined[MAX_INLINED];
        size_t count = pta_space_frames(stage->space, stack.addresses[i],
                                        record.sample.snapshot.tsc, inlined, MAX_INLINED);
        if (count >= first) {
            stack.complete = false;
            break;
        }
        memcpy(stage->frames + (first -= count), inlined, count * sizeof *inlined);
    }
    return (struct pta_played_sample){
        .cpu_ns = cpu_time_of(stage->playback->recording, sample->event, record.sample.period),
        .depth = (uint32_t)(PTA_MAX_STACK_DEPTH - first),
        .frames = stage->frames + first,
        .is_complete = stack.complete,
    };
}

static int gather_anchors(struct pta_stage *stage)
{
    const struct pta_recorded_thread *thread = stage->thread;
    for (size_t i = 0; i < thread->samples.count; i += 1 + thread->samples.count / MAX_ANCHORS) {
        struct pta_perf_record record;
        struct pta_anchor anchor = unwind(stage, &thread->samples.items[i], &record);
        if (anchor.count < 2 && !anchor.complete)
            continue;
        uint32_t stored = pta_pool_add(&stage->anchor_stacks, anchor.addresses,
                                       anchor.count * sizeof *anchor.addresses);
        if (!stored || !pta_array_reserve(&stage->anchors, stage->anchors.count + 1))
            return -ENOMEM;
        anchor.addresses = pta_pool_get(&stage->anchor_stacks, stored)->bytes;
        stage->anchors.items[stage->anchors.count++] = anchor;
    }
    stage->source->source.anchors = stage->anchors.items;
    stage->source->source.anchor_count = stage->anchors.count;
    return 0;
}

int pta_stage_open_trace(struct pta_stage *stage)
{
    const struct pta_playback *playback = stage->playback;
    if (!stage->decoder)
        stage->decoder =
            pta_decoder_new(stage->space, playback->engine, CACHE_LIMIT / (1 + stage->others));
    stage->source = pta_thread_source_new(playback->recording, stage->thread, &stage->config);
    return stage->decoder && stage->source ? gather_anchors(stage) : -ENOMEM;
}

static void leave_thread(struct pta_stage *stage)
{
    if (stage->source)
        stage->work_done += stage->source->thread->trace_size;
    pta_thread_source_free(stage->source);
    stage->source = NULL;
    pta_array_free(&stage->anchors);
    pta_pool_free(&stage->anchor_stacks);
}

int pta_stage_enter(struct pta_stage *stage, const struct pta_recorded_thread *thread)
{
    bool is_same_process = stage->thread && stage->thread->process == thread->process;
    if (!stage->thread)
        stage->pager = pta_recording_pager(stage->playback->recording, stage->others ? 1 : 2);
    leave_thread(stage);
    stage->thread = thread;
    return is_same_process ? 0 : enter_process(stage, thread->process);
}

void pta_stage_progress(struct pta_stage *stage, unsigned readings)
{
    if (stage->source)
        pta_progress_advance(stage->playback->recording->progress, &stage->work_told,
                             stage->work_done + pta_min(stage->source->consumed / readings,
                                                        stage->thread->trace_size));
}

void pta_stage_free(struct pta_stage *stage)
{
    leave_thread(stage);
    free_tools(stage);
    pta_space_free(stage->space);
    pta_pager_release(&stage->pager);
}
