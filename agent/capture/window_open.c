/* Sizes a thread's ring, and opens a window with it. */
#include <errno.h>
#include <sys/epoll.h>

#include "agent/capture/capture.h"
#include "decode/base/now.h"

/* A burst is large enough that opening it costs little beside decoding it. */
#define WINDOW_RING (512 * PTA_KIB)
#define CONTINUOUS_RING (2 * PTA_MIB)
#define SMALLEST_RING (32 * PTA_KIB)
#define ALL_RINGS (16 * PTA_MIB)
#define FEWEST_RINGS 2

size_t pta_window_ring_size(const struct pta_capture *capture, const struct pta_thread *thread)
{
    if (thread->plan.trace.buffer_bytes)
        return thread->plan.trace.buffer_bytes;
    bool is_continuous = pta_windows_mode(&capture->windows, thread) == PTA_MODE_CONTINUOUS;
    size_t size = is_continuous ? CONTINUOUS_RING : WINDOW_RING;
    /* Rings shrink so that more threads have one; a busy thread's burst stays whole. */
    size_t smallest_share = is_continuous     ? WINDOW_RING / 2
                            : thread->running ? WINDOW_RING
                                              : WINDOW_RING / 4;
    size_t all = pta_min(ALL_RINGS, capture->locked_allowance / 2);
    while (size > capture->batch_limit / 4 ||
           (size > smallest_share && size * capture->threads.all.count > all))
        size /= 2;
    return pta_max(size >> capture->windows.shrink, SMALLEST_RING);
}

/* A few rings may go past the allowance, as may one whose size the user chose. */
static int check_allowance(const struct pta_capture *capture, const struct pta_thread *thread,
                           size_t size, struct pta_error *error)
{
    if (capture->windows.open.count < FEWEST_RINGS || thread->plan.trace.buffer_bytes ||
        pta_locked_in_use(capture) + size <= capture->locked_allowance)
        return 0;
    return pta_fail(
        error, ENOSPC, "raise the locked-memory limit (ulimit -l, LimitMEMLOCK=)",
        "half of RLIMIT_MEMLOCK holds the rings of only %zu threads, so they take turns",
        capture->windows.open.count);
}

/* A fitted ring shrinks until locked memory allows it, if it has no other to wait for. */
static int open_ring(struct pta_capture *capture, struct pta_open_window *window,
                     const struct pta_pt_setup *setup, struct pta_error *error)
{
    struct pta_windows *windows = &capture->windows;
    const struct pta_thread *thread = window->thread;
    struct pta_pt_ring_options options = { .setup = setup,
                                           .sample = &capture->sampler.attr,
                                           .size = pta_window_ring_size(capture, thread),
                                           .filter = thread->plan.filter,
                                           .overwrite = pta_windows_mode(windows, thread) ==
                                                        PTA_MODE_CONTINUOUS };
    int result = check_allowance(capture, thread, options.size, error);
    if (result < 0)
        return result;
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
    opening->config.filtered = thread->plan.filter.end;
    opening->config.filters[0] = thread->plan.filter;
    window->cpu_ns = window->ring.start_cpu_ns;
    window->read_tsc = opening->config.reference_tsc = window->ring.start_tsc;
    opening->tsc = closing->tsc = pta_now_tsc();
    opening->config.tsc_hz = capture->clock.timebase.tsc_hz;
    window->decoding = opening->config;
    pta_batch_add(&capture->batch, opening);
    windows->open.items[windows->open.count++] = thread->window = window;
    windows->available = windows->working = thread->had_window = true;
    thread->running = false;
    return 0;
}
