#include "agent/capture/windows.h"

#include <errno.h>
#include <string.h>

#include "agent/capture/capture.h"
#include "decode/base/now.h"

#define FRESH_BYTES PTA_MIB
#define MAX_OPEN 64
/* Opening and closing a window costs about as much as decoding this many bytes. */
#define OPENING_COST ((int64_t)(64 * PTA_KIB))
#define SHORTEST_TENURE_NS PTA_SECOND
#define RETRY_NS (5 * PTA_SECOND)

int pta_windows_probe(struct pta_capture *capture, struct pta_error *error)
{
    struct pta_windows *windows = &capture->windows;
    struct pta_error *reason = &capture->reasons[PTA_SOURCE_INTEL_PT];
    struct pta_pt_setup setup;
    windows->available = windows->working = false;
    /* Two descriptors each, and a quarter of all. */
    windows->max_open = windows->most_open =
        pta_max(1, pta_min(MAX_OPEN, pta_descriptor_limit() / 8));
    /* Once known it is kept: after a chroot there may be no /sys. */
    if (!windows->pmu.type && pta_pt_pmu_read(&windows->pmu, PTA_PT_FOLDER, reason) < 0)
        return 0;
    int result = pta_pt_pmu_configure(&windows->pmu, &capture->threads.plan.trace, &setup, reason);
    if (result == -EINVAL)
        *error = *reason;
    windows->available = result == 0;
    return result == -EINVAL ? result : 0;
}

static void note_failure(struct pta_capture *capture, struct pta_thread *thread, int result,
                         const struct pta_error *error, uint64_t now)
{
    struct pta_windows *windows = &capture->windows;
    if (result == -ESRCH) {
        pta_threads_end(&capture->threads, thread);
        return;
    }
    capture->reasons[PTA_SOURCE_INTEL_PT] = *error;
    if ((result == -ENOSPC || result == -EMFILE) && windows->open.count) {
        /* The rings there are get passed around. */
        windows->max_open = windows->open.count;
        windows->refit_ns = now + 12 * RETRY_NS;
        return;
    }
    thread->retry_ns = now + RETRY_NS;
    thread->had_window = true;
    if (!windows->open.count) {
        windows->working = false;
        windows->available =
            result == -EBUSY || result == -ENOSPC || result == -ENOMEM || result == -EMFILE;
    }
}

static void try_to_open(struct pta_capture *capture, struct pta_thread *thread, uint64_t now)
{
    struct pta_error error;
    bool was_working = capture->windows.working;
    int result = pta_window_open(capture, thread, &error);
    if (result < 0)
        note_failure(capture, thread, result, &error, now);
    else if (!was_working)
        capture->reasons[PTA_SOURCE_INTEL_PT] = (struct pta_error){ 0 };
}

/* io_uring's threads never leave the kernel, so they have nothing to trace. */
static bool is_waiting(const struct pta_windows *windows, const struct pta_thread *thread,
                       enum pta_trace_mode mode, uint64_t now)
{
    return !thread->window && thread->selected && !thread->ended &&
           pta_windows_mode(windows, thread) == mode && thread->sampler == PTA_SOURCE_PERF &&
           now >= thread->retry_ns && strncmp(thread->name, "iou-", 4) != 0;
}

/* The longest waiting. Where rings are short, an idle thread gets only a first try at a free one.
 */
static struct pta_thread *next_in_line(struct pta_capture *capture, enum pta_trace_mode mode,
                                       uint64_t now)
{
    struct pta_windows *windows = &capture->windows;
    bool plenty = capture->threads.all.count <= windows->max_open;
    bool has_free = windows->open.count < windows->max_open;
    struct pta_thread *next = NULL;
    windows->contended = false;
    pta_array_each (entry, &capture->threads.all) {
        struct pta_thread *thread = *entry;
        if (!is_waiting(windows, thread, mode, now) ||
            !(thread->running || plenty || (has_free && !thread->had_window)))
            continue;
        windows->contended |= thread->running;
        if (!next || thread->waiting_since_ns < next->waiting_since_ns)
            next = thread;
    }
    return next;
}

/* An overwriting ring is taken only from a thread that has stayed idle for a whole tenure. */
static bool may_take_from(struct pta_open_window *window, uint64_t now)
{
    struct pta_thread *thread = window->thread;
    if (pta_since(now, window->opened_ns) < SHORTEST_TENURE_NS)
        return false;
    if (!window->ring.overwrite || !(thread->running || pta_lookout_is_in_call(thread->lookout)))
        return true;
    thread->running = false;
    window->opened_ns = now;
    return false;
}

static bool free_a_ring(struct pta_capture *capture, uint64_t now)
{
    struct pta_open_window *oldest = NULL;
    pta_array_each (window, &capture->windows.open)
        if (may_take_from(*window, now) && (!oldest || (*window)->opened_ns < oldest->opened_ns))
            oldest = *window;
    if (!oldest)
        return false;
    oldest->ending = oldest->is_evicted = true;
    pta_windows_drain(capture);
    return true;
}

static void deal_to(struct pta_capture *capture, enum pta_trace_mode mode, uint64_t now)
{
    struct pta_windows *windows = &capture->windows;
    for (struct pta_thread *thread;
         windows->available && (thread = next_in_line(capture, mode, now));) {
        if (mode == PTA_MODE_WINDOWS && (windows->credit <= 0 || pta_capture_is_behind(capture)))
            return;
        if (windows->open.count >= windows->max_open) {
            if (!free_a_ring(capture, now))
                return;
            continue;
        }
        if (!thread->name_read_tsc) {
            pta_threads_rename(&capture->threads, thread, NULL);
            continue;
        }
        if (mode == PTA_MODE_WINDOWS)
            windows->credit -=
                OPENING_COST +
                (thread->running ? (int64_t)pta_window_ring_size(capture, thread) : 0);
        try_to_open(capture, thread, now);
    }
}

void pta_windows_deal(struct pta_capture *capture)
{
    struct pta_windows *windows = &capture->windows;
    if (!windows->available || capture->sampler.attr.disabled)
        return;
    uint64_t now = pta_now_ns();
    if (now >= windows->refit_ns)
        windows->max_open = windows->most_open;
    deal_to(capture, PTA_MODE_CONTINUOUS, now);
    deal_to(capture, PTA_MODE_WINDOWS, now);
}

void pta_windows_deal_first(struct pta_capture *capture)
{
    capture->windows.refit_ns = 0;
    capture->windows.credit = MAX_OPEN * OPENING_COST;
    pta_windows_deal(capture);
    capture->windows.credit = 0;
}

bool pta_windows_any_continuous(const struct pta_capture *capture)
{
    if (capture->windows.available)
        pta_array_each (thread, &capture->threads.all)
            if ((*thread)->selected &&
                pta_windows_mode(&capture->windows, *thread) == PTA_MODE_CONTINUOUS)
                return true;
    return false;
}

uint64_t pta_capture_freshen(struct pta_capture *capture, pid_t tid, int64_t trace_bytes)
{
    pthread_mutex_lock(&capture->lock);
    struct pta_windows *windows = &capture->windows;
    uint64_t now = pta_now_ns(), before = windows->last_number, wait = 0;
    struct pta_thread *asked = pta_threads_find(&capture->threads, tid);
    if (asked)
        asked->waiting_since_ns = 0;
    if (trace_bytes > 0) {
        pta_array_each (entry, &windows->open) {
            struct pta_open_window *window = *entry;
            if (window->ring.overwrite && !window->end_at_ns && (!tid || window->thread == asked)) {
                /* An overwriting ring can only be read by ending it; first it gets an anchor. */
                pta_pt_ring_arm_anchor(&window->ring);
                window->end_at_ns = now + (wait = PTA_MILLISECOND);
            }
        }
        windows->credit = (int64_t)pta_min((uint64_t)trace_bytes, FRESH_BYTES);
        pta_windows_deal(capture);
    }
    wait = windows->last_number != before ? PTA_FRESH_WINDOW_NS : wait;
    pthread_mutex_unlock(&capture->lock);
    return wait;
}
