#include "agent/capture/capture.h"

#include <errno.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "agent/core/bell.h"
#include "agent/timer/timer.h"
#include "decode/base/now.h"

/* An epoll event's data is a window's thread, PTA_WATCH_EVENT, or one of these. */
#define WAKE_EVENT (UINT64_C(1) << 32)
#define RING_EVENT (UINT64_C(2) << 32)
/* Past this the decode thread is woken, in place of waiting for its next round. */
#define BATCH_WORTH_WAKING (512 * PTA_KIB)
/* With Intel PT every record wakes us, so that a new thread is traced at once; after that the rings
 * are left alone for this long. */
#define HOLD_OFF_NS (25 * PTA_MILLISECOND)

void pta_capture_init(struct pta_capture *capture, struct pta_link *link)
{
    *capture = (struct pta_capture){
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .link = link,
        .pid = getpid(),
        .cpu_count = (int)sysconf(_SC_NPROCESSORS_CONF),
        .threads = { .plan.trace = link->settings.trace, .patterns = link->settings.threads },
        .batch_limit = link->settings.memory_bytes / 8,
        .duty = 1,
        .timer_rate = link->settings.rate,
        .epoll_fd = -1,
        .wake_fd = -1,
    };
}

static void reap_threads(struct pta_capture *capture)
{
    struct pta_threads *threads = &capture->threads;
    for (size_t i = threads->all.count; threads->ended && i-- > 0;) {
        struct pta_thread *thread = threads->all.items[i];
        if (!thread->ended || thread->window)
            continue;
        pta_watcher_leave(capture, thread);
        if (thread->sampler == PTA_SOURCE_TIMER)
            pta_timer_remove(capture->timer, thread->tid);
        capture->needs_pruning |= thread->covered_tsc != 0;
        pta_threads_remove(threads, thread);
    }
}

void pta_capture_collect(struct pta_capture *capture)
{
    pta_windows_drain(capture);
    reap_threads(capture);
    pta_windows_deal(capture);
}

static bool listen_to_ring(struct pta_capture *capture, int operation, int fd)
{
    struct epoll_event event = { .events = EPOLLIN | EPOLLONESHOT,
                                 .data.u64 = RING_EVENT | (uint32_t)fd };
    return epoll_ctl(capture->epoll_fd, operation, fd, &event) == 0;
}

struct muted_rings {
    int fds[32];
    size_t count;
    uint64_t until_ns;
};

/* Listening again swallows a wake-up that is pending, so a drain must follow if this is true. */
static bool unmute_when_due(struct pta_capture *capture, struct muted_rings *muted)
{
    if (!muted->count ||
        (pta_now_ns() < muted->until_ns && muted->count <= PTA_COUNT(muted->fds) / 2))
        return false;
    while (muted->count)
        listen_to_ring(capture, EPOLL_CTL_MOD, muted->fds[--muted->count]);
    return true;
}

/* Returns whether a sampler's or a window's ring wants draining. */
static bool note_event(struct pta_capture *capture, const struct epoll_event *event,
                       struct muted_rings *muted)
{
    uint64_t data = event->data.u64;
    struct pta_thread *thread;
    eventfd_t count;
    if (data & WAKE_EVENT)
        eventfd_read(capture->wake_fd, &count);
    else if (data & PTA_WATCH_EVENT)
        pta_watcher_woken(capture, (pid_t)data);
    else if (data & RING_EVENT)
        muted->fds[muted->count++] = (int)(uint32_t)data;
    if (event->events & EPOLLHUP && !(data & RING_EVENT) &&
        (thread = pta_threads_find(&capture->threads, (pid_t)data))) {
        pta_threads_end(&capture->threads, thread);
        return true;
    }
    return !(data & (WAKE_EVENT | PTA_WATCH_EVENT));
}

static int timeout_ms(uint64_t due_ns)
{
    if (due_ns == UINT64_MAX)
        return -1;
    return (int)((pta_since(due_ns, pta_now_ns()) + PTA_MILLISECOND - 1) / PTA_MILLISECOND);
}

static void *run_thread(void *argument)
{
    struct pta_capture *capture = argument;
    struct muted_rings muted = { 0 };
    uint64_t watch_due = UINT64_MAX;
    for (bool stopping = false; !stopping;) {
        struct epoll_event events[PTA_COUNT(muted.fds) / 2];
        int timeout = timeout_ms(pta_min(muted.count ? muted.until_ns : UINT64_MAX, watch_due));
        int count = epoll_wait(capture->epoll_fd, events, PTA_COUNT(events), timeout);
        if (count < 0 && errno != EINTR)
            break;
        pthread_mutex_lock(&capture->lock);
        if (!muted.count && capture->windows.available)
            muted.until_ns =
                pta_now_ns() + pta_min(HOLD_OFF_NS, pta_sampler_patience_ns(&capture->sampler));
        bool has_records = false;
        for (int i = 0; i < count; i++)
            has_records |= note_event(capture, &events[i], &muted);
        has_records |= unmute_when_due(capture, &muted);
        watch_due = pta_watcher_serve(capture);
        if (has_records)
            pta_capture_collect(capture);
        bool worth_waking =
            capture->batch.ends_calm ||
            capture->batch.bytes >= pta_min(BATCH_WORTH_WAKING, capture->batch_limit / 8);
        stopping = capture->is_stopping;
        pthread_mutex_unlock(&capture->lock);
        if (worth_waking)
            pta_bell_ring(&capture->link->bell);
    }
    return NULL;
}

void pta_capture_wake_thread(struct pta_capture *capture)
{
    eventfd_write(capture->wake_fd, 1);
}

void pta_capture_unlisten(struct pta_capture *capture, int fd)
{
    epoll_ctl(capture->epoll_fd, EPOLL_CTL_DEL, fd, NULL);
}

static void close_descriptor(int *fd)
{
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

static int start_thread(struct pta_capture *capture, struct pta_error *error)
{
    close_descriptor(&capture->epoll_fd);
    close_descriptor(&capture->wake_fd);
    capture->is_stopping = false;
    struct epoll_event wake = { .events = EPOLLIN, .data.u64 = WAKE_EVENT };
    capture->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    capture->wake_fd = eventfd(0, EFD_CLOEXEC);
    bool ready = epoll_ctl(capture->epoll_fd, EPOLL_CTL_ADD, capture->wake_fd, &wake) == 0;
    pta_array_each (cpu, &capture->sampler.cpus)
        ready = ready && listen_to_ring(capture, EPOLL_CTL_ADD, cpu->fd);
    capture->has_thread = ready && capture->link->start_thread(&capture->thread, "ptagent-capture",
                                                               run_thread, capture) == 0;
    return capture->has_thread
               ? 0
               : pta_fail(error, EAGAIN,
                          "raise the limits on open files and threads (ulimit -n, -u)",
                          "can't start the capture thread");
}

static int check_filter(const struct pta_capture *capture, struct pta_error *error)
{
    if (capture->link->may_call(SYS_perf_event_open))
        return 0;
    return pta_fail(error, EPERM,
                    "allow perf_event_open in the seccomp filter (systemd: "
                    "SystemCallFilter=perf_event_open)",
                    "a seccomp filter would kill the process for perf_event_open");
}

int pta_capture_need_thread(struct pta_capture *capture, struct pta_error *error)
{
    int result = check_filter(capture, error);
    return result < 0 || capture->has_thread ? result : start_thread(capture, error);
}

static void open_perf(struct pta_capture *capture)
{
    struct pta_error error;
    uint64_t period = PTA_SECOND / capture->link->settings.rate;
    if (check_filter(capture, &error) == 0 &&
        pta_sampler_open(&capture->sampler, &capture->clock, capture->cpu_count, period,
                         capture->windows.available, &error) == 0 &&
        start_thread(capture, &error) == 0)
        return;
    pta_sampler_close(&capture->sampler);
    capture->reasons[PTA_SOURCE_PERF] = error;
    if (capture->windows.available)
        capture->reasons[PTA_SOURCE_INTEL_PT] = error;
    capture->windows.available = false;
}

static int start_locked(struct pta_capture *capture, struct pta_error *error)
{
    enum pta_source wanted = capture->link->settings.source;
    for (int source = 0; source < PTA_SOURCE_COUNT; source++)
        capture->reasons[source] = (struct pta_error){ 0 };
    pta_clock_open(&capture->clock, wanted != PTA_SOURCE_TIMER && check_filter(capture, NULL) == 0);
    capture->drained_tsc = pta_now_tsc();
    capture->locked_allowance = pta_locked_allowance();
    if (wanted <= PTA_SOURCE_INTEL_PT && pta_windows_probe(capture, error) < 0)
        return -EINVAL;
    if (wanted == PTA_SOURCE_INTEL_PT ? capture->windows.available : wanted != PTA_SOURCE_TIMER)
        open_perf(capture);
    pta_capture_scan(capture);
    pta_capture_pace(capture);
    pta_windows_deal_first(capture);
    /* Code mapped from here on is told of by records. */
    pta_batch_miss_mappings(&capture->batch, pta_max(capture->off_tsc, 1));
    return 0;
}

int pta_capture_start(struct pta_capture *capture, struct pta_error *error)
{
    pthread_mutex_lock(&capture->lock);
    int result = start_locked(capture, error);
    pthread_mutex_unlock(&capture->lock);
    return result;
}

void pta_capture_stop(struct pta_capture *capture)
{
    if (capture->has_thread) {
        pthread_mutex_lock(&capture->lock);
        capture->is_stopping = true;
        pta_capture_wake_thread(capture);
        pthread_mutex_unlock(&capture->lock);
        capture->link->join_thread(capture->thread);
        capture->has_thread = false;
    }
    pthread_mutex_lock(&capture->lock);
    capture->windows.available = false;
    pta_watcher_leave(capture, NULL);
    pta_windows_end_all(capture);
    reap_threads(capture);
    capture->off_tsc = capture->resting ? capture->off_tsc : capture->drained_tsc;
    pta_sampler_close(&capture->sampler);
    pta_timer_close(capture->timer);
    capture->timer = NULL;
    pta_clock_close(&capture->clock);
    close_descriptor(&capture->epoll_fd);
    close_descriptor(&capture->wake_fd);
    capture->all_inherit = capture->resting = false;
    pta_array_each (entry, &capture->threads.all) {
        struct pta_thread *thread = *entry;
        if (capture->link->stop == PTA_STOP_PAUSE_FILES)
            pta_threads_rename(&capture->threads, thread, NULL);
        thread->sampler = PTA_SOURCE_NONE;
        thread->root = 0;
        thread->covered_tsc = thread->name_read_tsc = thread->retry_ns = 0;
    }
    pthread_mutex_unlock(&capture->lock);
}

void pta_capture_free(struct pta_capture *capture)
{
    for (struct pta_item *item; (item = pta_batch_pop(&capture->batch));)
        free(item);
    pta_threads_free(&capture->threads);
    pta_array_free(&capture->windows.open);
}

enum pta_source pta_capture_source(const struct pta_capture *capture)
{
    if (capture->windows.working)
        return PTA_SOURCE_INTEL_PT;
    if (capture->link->settings.source == PTA_SOURCE_INTEL_PT)
        return PTA_SOURCE_NONE;
    if (pta_sampler_is_open(&capture->sampler))
        return PTA_SOURCE_PERF;
    return capture->timer ? PTA_SOURCE_TIMER : PTA_SOURCE_NONE;
}

static void describe(const struct pta_capture *capture, struct pta_capture_state *state)
{
    bool has_perf = pta_sampler_is_open(&capture->sampler);
    *state = (struct pta_capture_state){
        .timebase = capture->clock.timebase,
        .tsc = capture->drained_tsc,
        .source = pta_capture_source(capture),
        .sees_kernel = !has_perf || !capture->sampler.attr.exclude_kernel,
        .needs_polling = !capture->all_inherit && (has_perf || capture->timer),
        .unchanged_ns = pta_now_ns() - capture->changed_ns,
        .threads = capture->threads.all.count,
        .ring_bytes = pta_locked_in_use(capture),
    };
    if (!capture->all_inherit)
        pta_array_each (thread, &capture->threads.all)
            state->unsampled_threads += !(*thread)->sampler;
}

int64_t pta_capture_untimed_ns(struct pta_capture *capture)
{
    pthread_mutex_lock(&capture->lock);
    uint64_t timed = capture->timer ? pta_timer_sampled_ns(capture->timer) : 0;
    pthread_mutex_unlock(&capture->lock);
    return (int64_t)(pta_clock_ns(CLOCK_PROCESS_CPUTIME_ID) - timed);
}

void pta_capture_take(struct pta_capture *capture, bool look, struct pta_batch *batch,
                      struct pta_capture_state *state)
{
    pthread_mutex_lock(&capture->lock);
    bool is_started = capture->timer || pta_sampler_is_open(&capture->sampler);
    capture->needs_scan |= look && !capture->all_inherit;
    if (is_started && capture->needs_scan && pta_now_ns() >= capture->next_scan_ns)
        pta_capture_scan(capture);
    if (is_started)
        pta_capture_collect(capture);
    else
        capture->drained_tsc = pta_now_tsc();
    if (capture->needs_pruning)
        pta_sampler_prune(&capture->sampler);
    capture->needs_pruning = false;
    describe(capture, state);
    *batch = capture->batch;
    capture->batch = (struct pta_batch){ 0 };
    pthread_mutex_unlock(&capture->lock);
}
