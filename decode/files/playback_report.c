/* Samples first and in order, then the traces, which several cores share. Figures only add, so
 * the order of the threads makes no difference to them. */
#include <errno.h>

#include "decode/base/util.h"
#include "decode/files/crew.h"
#include "decode/files/tally.h"
#include "decode/symbols/shelf.h"

#define MAX_PROFILE_SIZE (48 * PTA_MIB)
/* Each has its own names and figures, and a share of the caches. */
#define MAX_WORKERS 16
#define MAX_WORKER_ROWS 2048
/* For the progress: a sample takes about as long as this much trace. */
#define SAMPLE_WORK (4 * PTA_KIB)

/* Threads that are dealt out whole to workers. */
struct deal {
    const struct pta_playback *playback;
    uint64_t trace_size; /* of all threads */
    unsigned workers;
    struct pta_shelf shelf;
    pthread_mutex_t lock; /* for the rest */
    struct pta_thread_walk walk;
    struct pta_report *report;
    int result;
};

static int add_sample(struct pta_stage *stage, const struct pta_recorded_sample *recorded,
                      uint32_t thread_name, struct pta_report *report)
{
    struct pta_played_sample sample = pta_stage_sample(stage, recorded);
    uint32_t innermost =
        pta_catalog_frame(report->catalog, sample.frames[sample.depth - 1])->function;
    report->totals[PTA_TOTAL_STACK_SAMPLES]++;
    report->totals[PTA_TOTAL_CPU_NS] += sample.cpu_ns;
    report->totals[PTA_TOTAL_UNNAMED_SAMPLES] +=
        pta_catalog_function(report->catalog, innermost)->unnamed;
    report->totals[PTA_TOTAL_TRUNCATED_STACKS] += !sample.is_complete;
    if (!sample.is_complete) {
        *--sample.frames = pta_catalog_add_label_frame(report->catalog, "[truncated]");
        sample.depth++;
    }
    if (pta_pool_size(&report->stacks) > MAX_PROFILE_SIZE && pta_report_coarsen(report) < 0)
        return -ENOMEM;
    return pta_report_add_sample(
        report, &(struct pta_stack){ thread_name, sample.depth, sample.frames, 1, sample.cpu_ns });
}

static int add_samples(struct pta_stage *stage, const struct pta_recorded_thread *thread,
                       struct pta_report *report)
{
    uint32_t name = pta_catalog_add_text(report->catalog, thread->name);
    int result = pta_stage_enter(stage, thread);
    pta_array_each (sample, &thread->samples) {
        if (result == 0 && sample->event->is_profile)
            result = add_sample(stage, sample, name, report);
        pta_progress_advance(stage->playback->recording->progress, &stage->work_told,
                             stage->work_done += SAMPLE_WORK);
    }
    return result;
}

static int add_trace(struct pta_stage *stage, const struct pta_recorded_thread *thread,
                     unsigned jobs, struct pta_report *report)
{
    int result = pta_stage_enter(stage, thread);
    return result < 0 ? result : pta_tally_trace(stage, jobs, report);
}

/* Whether splitting its trace keeps more cores busy than the other threads could beside it. The
 * decoder doesn't split a trace with stack samples. */
static bool is_large(const struct deal *deal, const struct pta_recorded_thread *thread)
{
    uint64_t cores =
        pta_min(deal->playback->recording->jobs, thread->trace_size / PTA_TRACE_PER_JOB);
    return !thread->samples.count && cores * thread->trace_size > deal->trace_size;
}

static const struct pta_recorded_thread *next_small(const struct deal *deal,
                                                    struct pta_thread_walk *walk)
{
    while (pta_next_thread(deal->playback->recording, &deal->playback->query, walk) &&
           (!walk->thread->has_trace || is_large(deal, walk->thread)))
        continue;
    return walk->thread;
}

/* Hands in a worker's result, and its figures if they are many or it is done. NULL at the end. */
static const struct pta_recorded_thread *exchange(struct deal *deal, int result,
                                                  struct pta_report *own)
{
    pthread_mutex_lock(&deal->lock);
    if (result < 0)
        deal->result = result;
    const struct pta_recorded_thread *thread =
        deal->result < 0 ? NULL : next_small(deal, &deal->walk);
    if (!thread || own->functions.count > MAX_WORKER_ROWS) {
        if (pta_report_merge(deal->report, own, PTA_REPORT_FUNCTIONS) < 0)
            deal->result = -ENOMEM;
        pta_report_clear(own);
    }
    pthread_mutex_unlock(&deal->lock);
    return thread;
}

static void *work(void *context)
{
    struct deal *deal = context;
    struct pta_recording *recording = deal->playback->recording;
    struct pta_catalog catalog = { 0 };
    struct pta_report report = { .catalog = &catalog };
    struct pta_modules_options symbols = deal->playback->symbols;
    symbols.cache_limit /= deal->workers;
    symbols.shelf = &deal->shelf;
    struct pta_stage stage = { .playback = deal->playback,
                               .modules = pta_modules_new(&catalog, &symbols),
                               .others = deal->workers - 1 };
    int result = stage.modules ? 0 : -ENOMEM;
    for (const struct pta_recorded_thread *thread; (thread = exchange(deal, result, &report));)
        result = add_trace(&stage, thread, recording->jobs / deal->workers, &report);
    pta_stage_free(&stage);
    if (stage.modules)
        pta_recording_note_modules(recording, stage.modules);
    pta_modules_free(stage.modules);
    pta_catalog_free(&catalog);
    return NULL;
}

static unsigned count_workers(const struct deal *deal)
{
    uint64_t count = 0, size = 0;
    for (struct pta_thread_walk walk = { 0 }; next_small(deal, &walk); count++)
        size += walk.thread->trace_size;
    return (unsigned)pta_min(pta_min(deal->playback->recording->jobs, MAX_WORKERS),
                             pta_min(count, size / PTA_TRACE_PER_JOB));
}

/* All that the workers don't take. */
static int work_alone(const struct deal *deal)
{
    const struct pta_playback *playback = deal->playback;
    const struct pta_recording *recording = playback->recording;
    struct pta_stage stage = { .playback = playback, .modules = playback->modules };
    struct pta_thread_walk walk = { 0 };
    int result = 0;
    while (result == 0 && pta_next_thread(recording, &playback->query, &walk))
        if (walk.thread->has_profile)
            result = add_samples(&stage, walk.thread, deal->report);
    walk = (struct pta_thread_walk){ 0 };
    while (result == 0 && pta_next_thread(recording, &playback->query, &walk))
        if (walk.thread->has_trace && (deal->workers < 2 || is_large(deal, walk.thread)))
            result = add_trace(&stage, walk.thread, recording->jobs, deal->report);
    pta_stage_free(&stage);
    return result;
}

int pta_playback_report(struct pta_playback *playback, struct pta_report *report)
{
    const struct pta_recording *recording = playback->recording;
    struct deal deal = { .playback = playback,
                         .shelf.lock = PTHREAD_MUTEX_INITIALIZER,
                         .lock = PTHREAD_MUTEX_INITIALIZER,
                         .report = report };
    uint64_t samples = 0;
    bool knows_running_time = true;
    for (struct pta_thread_walk walk = { 0 };
         pta_next_thread(recording, &playback->query, &walk);) {
        deal.trace_size += walk.thread->trace_size;
        samples += walk.thread->has_profile ? walk.thread->samples.count : 0;
        knows_running_time =
            knows_running_time && pta_running_time_is_known(recording, walk.thread);
    }
    deal.workers = count_workers(&deal);
    pta_progress_begin(recording->progress, "decoding", deal.trace_size + samples * SAMPLE_WORK);
    deal.result = work_alone(&deal);
    if (deal.workers > 1)
        pta_crew_run(deal.workers, work, &deal);

    report->origin = recording->origin;
    report->from_tsc = recording->origin.timebase.tsc_start;
    report->to_tsc = pta_max(pta_max(report->to_tsc, report->from_tsc), recording->last_tsc);
    report->totals[PTA_TOTAL_LOST_RECORDS] += recording->lost_records;
    /* A part of it would overstate the coverage. */
    if (!knows_running_time && !recording->origin.has_samples)
        report->totals[PTA_TOTAL_CPU_NS] = 0;
    return deal.result;
}
