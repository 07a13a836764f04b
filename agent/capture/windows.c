#include "agent/capture/windows.h"

#include <errno.h>
#include <sys/epoll.h>

#include "agent/capture/capture.h"
#include "decode/base/now.h"

/* A burst is large enough that opening it costs little beside decoding it. */
#define WINDOW_RING (512 * PTA_KIB)
#define CONTINUOUS_RING (2 * PTA_MIB)
#define ALL_CONTINUOUS_RINGS (16 * PTA_MIB)
#define SMALLEST_RING (32 * PTA_KIB)
#define MAX_OPEN 64
/* Opening and closing a window costs about as much as decoding this many bytes. */
#define OPENING_COST ((int64_t)(64 * PTA_KIB))
#define SHORTEST_TENURE_NS PTA_SECOND
#define RETRY_NS (5 * PTA_SECOND)
/* Long enough for a busy thread to fill a ring. */
#define FRESH_WINDOW_NS (10 * PTA_MILLISECOND)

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

static size_t ring_size(const struct pta_capture *capture, const struct pta_thread *thread)
{
    if (thread->plan.trace.buffer_bytes)
        return thread->plan.trace.buffer_bytes;
    bool is_continuous = pta_windows_mode(&capture->windows, thread) == PTA_MODE_CONTINUOUS;
    size_t size = is_continuous ? CONTINUOUS_RING : WINDOW_RING;
    while (size > capture->batch_limit / 4 ||
           (size > WINDOW_RING / 2 && is_continuous &&
            size * capture->threads.all.count > ALL_CONTINUOUS_RINGS))
        size /= 2;
    return pta_max(size >> capture->windows.shrink, SMALLEST_RING);
}

/* A fitted ring shrinks until locked memory allows it, if it has no other to wait for. */
static int open_ring(struct pta_capture *capture, struct pta_open_window *window,
                     const struct pta_pt_setup *setup, struct pta_error *error)
{
    struct pta_windows *windows = &capture->windows;
    const struct pta_thread *thread = window->thread;
    struct pta_pt_ring_options options = { .setup = setup,
                                           .sample = &capture->sampler.attr,
                                           .size = ring_size(capture, thread),
                                           .filter = thread->plan.filter,
                                           .overwrite = pta_windows_mode(windows, thread) ==
                                                        PTA_MODE_CONTINUOUS };
    int result;
    while ((result = pta_pt_ring_open(&window->ring, thread->tid, &options, error)) == -ENOSPC &&
           !thread->plan.trace.buffer_bytes && options.size > SMALLEST_RING &&
           (options.overwrite || !windows->open.count)) {
        options.size /= 2;
        windows->shrink += !options.overwrite;
    }
    struct epoll_event event = { .events = EPOLLIN, .data.u64 = (uint64_t)thread->tid };
    if (result == 0 && epoll_ctl(capture->epoll_fd, EPOLL_CTL_ADD, window->ring.fd, &event) != 0) {
        pta_pt_ring_close(&window->ring);
        return pta_fail_memory(error);
    }
    return result;
}

int pta_window_open(struct pta_capture *capture, struct pta_thread *thread, struct pta_error *error)
{
    struct pta_windows *windows = &capture->windows;
    struct pta_pt_setup setup;
    int result = pta_pt_pmu_configure(&windows->pmu, &thread->plan.trace, &setup, error);
    if (result < 0)
        return result;
    if (!thread->name_read_tsc)
        pta_threads_rename(&capture->threads, thread, NULL);
    struct pta_open_window *window = calloc(1, sizeof *window);
    struct pta_item *opening = pta_thread_item(thread, PTA_ITEM_WINDOW_OPEN, 0, 0);
    struct pta_item *closing = pta_thread_item(thread, PTA_ITEM_WINDOW_CLOSE, 0, 0);
    if (window && opening && closing &&
        pta_array_reserve(&windows->open, windows->open.count + 1)) {
        window->thread = thread;
        result = open_ring(capture, window, &setup, error);
    } else {
        pta_fail_memory(error);
        result = -ENOMEM;
    }
    if (result < 0) {
        free(window);
        free(opening);
        free(closing);
        return result;
    }
    window->number = opening->window = closing->window = ++windows->last_number;
    thread->config = setup.config;
    thread->ring_bytes = window->ring.size;
    window->closing = closing;
    window->opened_ns = window->turn_start_ns = pta_now_ns();
    opening->config = setup.decoding;
    opening->config.filtered = thread->plan.filter;
    window->cpu_ns = window->ring.start_cpu_ns;
    window->read_tsc = opening->config.reference_tsc = window->ring.start_tsc;
    opening->tsc = closing->tsc = pta_now_tsc();
    opening->config.tsc_hz = capture->clock.timebase.tsc_hz;
    pta_batch_add(&capture->batch, opening);
    windows->open.items[windows->open.count++] = thread->window = window;
    windows->available = windows->working = thread->had_window = true;
    thread->running = false;
    return 0;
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
    if ((result == -ENOSPC || result == -EMFILE) && windows->open.count &&
        pta_windows_mode(windows, thread) == PTA_MODE_WINDOWS) {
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

static bool is_waiting(const struct pta_windows *windows, const struct pta_thread *thread,
                       enum pta_trace_mode mode, uint64_t now)
{
    return !thread->window && thread->selected && !thread->ended &&
           pta_windows_mode(windows, thread) == mode && thread->sampler == PTA_SOURCE_PERF &&
           now >= thread->retry_ns;
}

/* The longest waiting. Where rings are short, an idle thread gets only a first try at a free one.
 */
static struct pta_thread *next_in_line(struct pta_capture *capture, uint64_t now)
{
    struct pta_windows *windows = &capture->windows;
    bool plenty = capture->threads.all.count <= windows->max_open;
    bool has_free = windows->open.count < windows->max_open;
    struct pta_thread *next = NULL;
    windows->contended = false;
    pta_array_each (entry, &capture->threads.all) {
        struct pta_thread *thread = *entry;
        if (!is_waiting(windows, thread, PTA_MODE_WINDOWS, now) ||
            !(thread->running || plenty || (has_free && !thread->had_window)))
            continue;
        windows->contended |= thread->running;
        if (!next || thread->waiting_since_ns < next->waiting_since_ns)
            next = thread;
    }
    return next;
}

static bool free_a_ring(struct pta_capture *capture, uint64_t now)
{
    struct pta_open_window *oldest = NULL;
    pta_array_each (window, &capture->windows.open)
        if (!(*window)->ring.overwrite && (!oldest || (*window)->opened_ns < oldest->opened_ns))
            oldest = *window;
    if (!oldest || pta_since(now, oldest->opened_ns) < SHORTEST_TENURE_NS)
        return false;
    oldest->ending = true;
    pta_windows_drain(capture);
    return true;
}

void pta_windows_deal(struct pta_capture *capture)
{
    struct pta_windows *windows = &capture->windows;
    if (!windows->available || capture->sampler.attr.disabled)
        return;
    uint64_t now = pta_now_ns();
    if (now >= windows->refit_ns)
        windows->max_open = windows->most_open;
    pta_array_each (thread, &capture->threads.all)
        if (windows->available && windows->open.count < windows->most_open &&
            is_waiting(windows, *thread, PTA_MODE_CONTINUOUS, now))
            try_to_open(capture, *thread, now);

    for (struct pta_thread *thread; windows->available && (thread = next_in_line(capture, now)) &&
                                    windows->credit > 0 && !pta_capture_is_behind(capture);) {
        if (windows->open.count >= windows->max_open) {
            if (!free_a_ring(capture, now))
                return;
            continue;
        }
        windows->credit -=
            OPENING_COST + (thread->running ? (int64_t)ring_size(capture, thread) : 0);
        try_to_open(capture, thread, now);
    }
}

void pta_windows_deal_first(struct pta_capture *capture)
{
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
        windows->credit = (int64_t)pta_min((uint64_t)trace_bytes, 2 * WINDOW_RING);
        pta_windows_deal(capture);
    }
    wait = windows->last_number != before ? FRESH_WINDOW_NS : wait;
    pthread_mutex_unlock(&capture->lock);
    return wait;
}
