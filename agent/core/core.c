/* The life of the core, and the decode thread's loop. */
#include "agent/core/core.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/auxv.h>

#include "agent/core/agent.h"
#include "agent/core/bell.h"
#include "agent/family/family.h"
#include "decode/base/now.h"

/* Requests go on at a crawl even while /metrics, which never waits, uses up the whole budget. */
#define LONGEST_JOB_WAIT_NS (500 * PTA_MILLISECOND)
/* A search of PATH makes one exec after another. */
#define FRESH_NS (5 * PTA_MILLISECOND)

static void free_core(struct pta_link *link)
{
    struct pta_core *core = link->core;
    if (core->family)
        pta_family_free(core->family);
    pta_watches_free(&core->watches);
    pta_counters_free(&core->counters);
    pta_capture_free(&core->capture);
    pta_store_free(&core->store);
    free(core);
    link->core = NULL;
}

static int make_core(struct pta_link *link, struct pta_error *error)
{
    struct pta_core *core = link->core = calloc(1, sizeof *core);
    if (!core)
        return pta_fail_memory(error);
    core->link = link;
    core->jobs = (struct pta_jobs){ .lock = PTHREAD_MUTEX_INITIALIZER, .bell = &link->bell };
    core->watches =
        (struct pta_watches){ &core->capture, &core->store, &core->readings, .count = 0 };
    core->load_since_ns = pta_now_ns();
    pta_capture_init(&core->capture, link);
    pta_budget_init(&core->budget, link->settings.cpu_budget, pta_now_ns());
    pta_core_init_backend(core);

    /* The name it was started by: its file's may be a link's target, and argv[0] a title. */
    const char *path = (const char *)getauxval(AT_EXECFN);
    snprintf(core->origin.program, sizeof core->origin.program, "%s", path ? basename(path) : "");
    snprintf(core->origin.labels, sizeof core->origin.labels, "%s", link->settings.labels);
    core->origin.sample_period_ns = PTA_SECOND / link->settings.rate;
    if (pta_store_init(&core->store, &link->settings, core->capture.pid) == 0 &&
        (core->family = pta_family_new(link, &core->backend)))
        return 0;
    free_core(link);
    return pta_fail_memory(error);
}

static int note_build_id(void *origin, const struct pta_mapping *mapping)
{
    char *text = ((struct pta_origin *)origin)->build_id;
    for (size_t i = 0; mapping->is_main && i < mapping->build_id_size; i++)
        snprintf(text + 2 * i, 3, "%02x", mapping->build_id[i]);
    return mapping->is_main;
}

static void log_reasons(struct pta_core *core)
{
    pthread_mutex_lock(&core->capture.lock);
    for (int source = 0; source < PTA_SOURCE_COUNT; source++) {
        const struct pta_error *reason = &core->capture.reasons[source];
        if (reason->code)
            pta_core_log(core->link, "no %s: %s; %s", pta_source_names[source], reason->cause,
                         reason->remedy);
    }
    pthread_mutex_unlock(&core->capture.lock);
}

static void start_watches(struct pta_core *core)
{
    struct pta_watch_request request;
    struct pta_error error;
    const char *list = core->watches.last_number ? "" : core->link->settings.watch;
    pta_watches_resume(&core->watches);
    while (pta_watch_list_next(&list, &request) > 0) {
        const struct pta_watch *watch = pta_watches_add(&core->watches, &request, true, &error);
        const struct pta_error *why = watch ? &watch->note : &error;
        if (why->code)
            pta_core_log(core->link, "watch of %s: %s; %s", request.name, why->cause, why->remedy);
    }
}

static int start(struct pta_core *core, struct pta_error *error)
{
    core->is_slicing = true; /* there is no family to publish to yet */
    int result = pta_capture_start(&core->capture, error);
    if (result == 0)
        result = pta_counters_start(&core->counters, &core->capture, error);
    if (!core->store.current.from_tsc)
        core->store.current.from_tsc = core->capture.clock.timebase.tsc_start;
    core->has_news = true;
    pta_core_round(core);
    pta_space_list(core->store.space, 0, UINT64_MAX, note_build_id, &core->origin);
    log_reasons(core);
    if (result == 0 && core->link->stop == PTA_RUN)
        start_watches(core);
    if (result == 0 && core->link->stop == PTA_RUN)
        result = pta_family_start(core->family, error);
    core->is_slicing = false;
    return result;
}

/* When the next job may run; UINT64_MAX if there is none. */
static uint64_t next_job_ns(struct pta_core *core, uint64_t last_job_ns)
{
    uint64_t affordable = pta_min(core->budget.refilled_ns + pta_budget_wait_ns(&core->budget),
                                  last_job_ns + LONGEST_JOB_WAIT_NS);
    return pta_max(affordable, pta_jobs_due_ns(&core->jobs));
}

static void serve(struct pta_core *core)
{
    struct pta_link *link = core->link;
    uint32_t heard = link->bell - core->jobs.rings, flush = link->flushed;
    uint64_t last_job_ns = 0, jobs_turn_ns = 0;
    for (uint32_t seen; seen = link->bell, link->stop == PTA_RUN;) {
        /* A ring that is not for a job says that capture has a lot waiting. */
        uint32_t others = seen - core->jobs.rings;
        if ((int32_t)(others - heard) > 0) {
            heard = others;
            core->next_wake_ns = 0;
        }
        uint64_t now = pta_now_ns(), job_ns = next_job_ns(core, last_job_ns);
        if (flush != link->flush) {
            flush = link->flush;
            if (now - core->sliced_ns > FRESH_NS)
                pta_core_refresh(core);
            pta_family_flush(core->family, flush);
        } else if (now >= core->next_wake_ns && (now < job_ns || now >= jobs_turn_ns)) {
            pta_core_wake(core);
            /* Requests get as long as the round took, however much trace keeps coming. */
            jobs_turn_ns = 2 * pta_now_ns() - now;
        } else if (now >= job_ns) {
            struct pta_job *job = pta_jobs_take(&core->jobs, now);
            if (job)
                job->run(job, false);
            pta_core_pay(core);
            last_job_ns = pta_now_ns();
        } else {
            pta_bell_wait(&link->bell, seen, pta_min(core->next_wake_ns, job_ns));
        }
    }
}

static void cancel_jobs(struct pta_backend *backend)
{
    pta_jobs_cancel(&((struct pta_core *)backend)->jobs);
}

int pta_core_run(struct pta_link *link)
{
    struct pta_error error = { 0 };
    if (!link->core)
        make_core(link, &error);
    if (!link->core) {
        link->complain(&error);
        return -ENOMEM;
    }
    struct pta_core *core = link->core;
    bool was_stopped = link->stop != PTA_RUN;
    int result = start(core, &error);
    if (result >= 0 && !was_stopped) {
        pta_core_slice(core);
        link->recording();
        serve(core);
    } else if (result < 0 && error.cause[0]) {
        pta_core_log(link, "stepping aside: %s; %s", error.cause, error.remedy);
        link->complain(&error);
    }

    enum pta_stop why = link->stop;
    pta_counters_stop(&core->counters);
    pta_capture_stop(&core->capture);
    if (result >= 0) {
        pta_core_round(core);
        pta_core_slice(core);
    }
    pta_family_stop(core->family, result < 0 ? PTA_STOP_PAUSE : why, &core->store.history.total,
                    cancel_jobs);
    if (result < 0 || why == PTA_STOP_FINAL)
        free_core(link);
    else if (why != PTA_STOP_EXIT)
        pta_modules_close_files(core->store.modules, why == PTA_STOP_PAUSE_FILES);
    return result;
}
