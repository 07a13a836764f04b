/* Changes what is wanted of one thread or of all. */
#include <errno.h>

#include "agent/capture/capture.h"

const char *const pta_trace_mode_names[] = { "windows", "continuous", NULL };

static void replan(struct pta_capture *capture, struct pta_thread *thread,
                   const struct pta_thread_plan *plan)
{
    pta_threads_plan(&capture->threads, thread, plan);
    thread->config = thread->retry_ns = 0;
    thread->had_window = false;
    if (thread->window)
        thread->window->ending = true;
}

/* Only opening it shows whether the PMU is free and the ring fits. */
static int try_plan(struct pta_capture *capture, struct pta_thread *thread,
                    const struct pta_thread_plan *plan, struct pta_error *error)
{
    struct pta_thread_plan before = thread->plan;
    replan(capture, thread, plan);
    pta_capture_pace(capture);
    pta_windows_drain(capture);
    int result = pta_window_open(capture, thread, error);
    if (result < 0) {
        replan(capture, thread, &before);
        pta_capture_pace(capture);
    }
    return result == -ENOSPC || result == -EBUSY ? -(error->code = EBUSY) : result;
}

static struct pta_thread *any_traceable(const struct pta_threads *threads)
{
    struct pta_thread *found = NULL;
    pta_array_each (entry, &threads->all)
        if (!(*entry)->ended && (*entry)->sampler == PTA_SOURCE_PERF &&
            (!found || ((*entry)->window && !found->window)))
            found = *entry;
    return found;
}

static int apply(struct pta_capture *capture, struct pta_thread *only,
                 const struct pta_thread_plan *plan, bool needs_pt, struct pta_error *error)
{
    struct pta_threads *threads = &capture->threads;
    struct pta_thread *tried = NULL;
    if (needs_pt) {
        struct pta_pt_setup setup;
        int result = pta_pt_pmu_configure(&capture->windows.pmu, &plan->trace, &setup, error);
        if (result == 0 && plan->filter.end && !capture->windows.pmu.address_ranges)
            result = pta_fail(error, EOPNOTSUPP, "trace without a filter",
                              "this CPU has no address filters");
        if (result == 0 && (tried = only ? only : any_traceable(threads)))
            result = try_plan(capture, tried, plan, error);
        if (result < 0)
            return result;
    }
    pta_array_each (thread, &threads->all)
        if (*thread != tried && (!only || *thread == only))
            replan(capture, *thread, plan);
    if (!only)
        threads->plan = *plan;
    return 0;
}

int pta_capture_plan(struct pta_capture *capture, pid_t tid, const struct pta_thread_plan *plan,
                     bool needs_pt, struct pta_error *error)
{
    /* A thread that has only just started must be known, and samples so far judged by the old plan.
     */
    pta_capture_scan(capture);
    struct pta_thread *only = pta_threads_find(&capture->threads, tid);
    if (tid && (!only || only->ended))
        return pta_fail(error, ENOENT, "/status lists the threads", "process %d has no thread %d",
                        capture->pid, tid);
    int result = apply(capture, only, plan, needs_pt, error);
    pta_windows_drain(capture);
    pta_capture_pace(capture);
    pta_windows_deal_first(capture);
    return result;
}

void pta_capture_trace_for_watches(struct pta_capture *capture, bool on)
{
    if (capture->windows.watching == on)
        return;
    capture->windows.watching = on;
    pta_array_each (thread, &capture->threads.all)
        if ((*thread)->plan.mode != PTA_MODE_CONTINUOUS)
            replan(capture, *thread, &(*thread)->plan);
    pta_windows_drain(capture);
    pta_capture_pace(capture);
    pta_windows_deal_first(capture);
}
