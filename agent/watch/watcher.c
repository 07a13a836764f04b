#include "agent/watch/watcher.h"

#include <errno.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "agent/capture/capture.h"
#include "decode/base/now.h"

/* Of the CPU budget, and the seconds' worth of that which may be spent at once. */
#define BUDGET_SHARE 0.7
#define BURST_SECONDS 10
/* A paced thread's beat has four hits, and besides them new breakpoints and our waking. */
#define BEAT_HITS 4
#define BEAT_COST_NS 70000
#define WAKING_COST_NS 15000
#define CAPTURES_A_SECOND 1.0
#define CAPTURE_BURST 16.0
/* New threads are looked for this often. */
#define SEARCH_NS (20 * PTA_MILLISECOND)
#define RETRY_NS (5 * PTA_SECOND)

bool pta_watcher_is_on(const struct pta_watcher *watcher)
{
    bool is_on = watcher->has_spans;
    for (size_t i = 0; i < PTA_MAX_TRAPS; i++)
        is_on |= watcher->traps[i].watch != 0;
    return is_on;
}

void pta_watcher_charge(struct pta_capture *capture, uint64_t host_ns, uint64_t agent_ns)
{
    capture->watcher.credit_ns -= (double)(host_ns + agent_ns);
    capture->batch.totals[PTA_TOTAL_HOST_COST_NS] += host_ns;
}

uint64_t pta_watcher_beat_ns(const struct pta_capture *capture, const struct pta_trap_plan *trap)
{
    double affordable = (double)(BEAT_COST_NS + BEAT_HITS * pta_watcher_hit_ns(&capture->watcher)) *
                        (double)pta_max(capture->watcher.paced_probes, 1) /
                        (capture->link->settings.cpu_budget * BUDGET_SHARE);
    return pta_max((uint64_t)affordable,
                   pta_max(trap ? trap->threshold_ns / 16 : 0, PTA_MILLISECOND));
}

static void earn(struct pta_capture *capture, uint64_t now)
{
    struct pta_watcher *watcher = &capture->watcher;
    double share = capture->link->settings.cpu_budget * BUDGET_SHARE;
    double elapsed = (double)(now - watcher->credited_ns),
           burst = share * BURST_SECONDS * (double)PTA_SECOND;
    watcher->credited_ns = now;
    watcher->credit_ns += elapsed * share;
    if (watcher->credit_ns > burst || watcher->credit_ns < -burst / 8)
        watcher->credit_ns = watcher->credit_ns > 0 ? burst : -burst / 8;
    watcher->capture_credit += elapsed * CAPTURES_A_SECOND / (double)PTA_SECOND;
    if (watcher->capture_credit > CAPTURE_BURST)
        watcher->capture_credit = CAPTURE_BURST;
}

static void take_record(struct pta_capture *capture, struct pta_lookout *lookout,
                        struct pta_perf_record *record)
{
    uint64_t tsc = pta_clock_record_tsc(&capture->clock, record->time);
    if (record->type == PERF_RECORD_SWITCH)
        pta_evidence_note_switch(capture, lookout, record->context_switch.out,
                                 record->context_switch.preempted, tsc);
    /* The count of hits is lost with them, and no later one can be trusted. */
    lookout->is_broken |= record->type == PERF_RECORD_LOST;
    if (record->type != PERF_RECORD_SAMPLE || !record->sample.has_snapshot || lookout->is_broken)
        return;
    struct pta_snapshot *snapshot = &record->sample.snapshot;
    snapshot->tsc = tsc;
    for (size_t i = 0; i < PTA_MAX_TRAPS; i++)
        lookout->had_hits |= pta_probe_take(capture, lookout, i, record->id, snapshot);
    if (record->id == lookout->sampler.id) {
        lookout->sampler.left -= lookout->sampler.left > 0;
        pta_watcher_charge(capture, PTA_SAMPLE_COST_NS, 0);
        pta_evidence_keep(capture, lookout, snapshot);
    }
}

static void drain(struct pta_capture *capture, struct pta_lookout *lookout)
{
    struct pta_perf_layout layout = pta_perf_layout_of(&capture->watcher.attr);
    struct pta_perf_record record;
    pta_ring_refresh(&lookout->ring);
    for (const struct perf_event_header *header;
         (header = pta_ring_next(&lookout->ring, capture->watcher.scratch));
         pta_ring_skip(&lookout->ring))
        if (pta_perf_record_parse(&layout, header, header->size, &record) == 0)
            take_record(capture, lookout, &record);
}

static void close_lookout(struct pta_capture *capture, struct pta_lookout *lookout)
{
    struct pta_watcher *watcher = &capture->watcher;
    for (size_t i = 0; i < PTA_MAX_TRAPS; i++) {
        pta_matcher_disarm(&lookout->probes[i].matcher);
        watcher->traps[i].untimed += lookout->probes[i].matcher.untimed;
        pta_probe_close(watcher, &lookout->probes[i]);
    }
    pta_breakpoint_close(watcher, &lookout->sampler);
    pta_evidence_drop(watcher, lookout, UINT64_MAX);
    pta_capture_unlisten(capture, lookout->fd);
    pta_ring_unmap(&lookout->ring);
    if (lookout->fd >= 0) {
        close(lookout->fd);
        watcher->descriptors--;
    }
    pta_array_each (entry, &watcher->lookouts)
        if (*entry == lookout)
            *entry = watcher->lookouts.items[--watcher->lookouts.count];
    lookout->thread->lookout = NULL;
    free(lookout);
}

static int listen_to(struct pta_capture *capture, struct pta_lookout *lookout, int operation)
{
    struct epoll_event event = { .events = EPOLLIN | EPOLLONESHOT,
                                 .data.u64 = PTA_WATCH_EVENT | (uint32_t)lookout->thread->tid };
    lookout->is_muted = false;
    return epoll_ctl(capture->epoll_fd, operation, lookout->fd, &event);
}

static int open_ring(struct pta_capture *capture, struct pta_lookout *lookout,
                     struct pta_error *error)
{
    struct pta_watcher *watcher = &capture->watcher;
    struct perf_event_attr attr = watcher->attr;
    attr.config = PERF_COUNT_SW_DUMMY;
    attr.context_switch = 1;
    attr.sample_stack_user = sizeof(uint64_t);
    lookout->fd = pta_perf_open(&attr, lookout->thread->tid, -1, -1, "a watch", error);
    if (lookout->fd < 0)
        return lookout->fd;
    watcher->descriptors++;
    /* All the rings together take at most about 4 MiB of locked memory. */
    size_t size = 256 * PTA_KIB;
    while (size > 16 * PTA_KIB &&
           size * capture->threads.all.count > pta_min(4 * PTA_MIB, capture->locked_allowance / 4))
        size /= 2;
    int result;
    while ((result = pta_ring_map(&lookout->ring, lookout->fd, size, error)) < 0 &&
           size > 16 * PTA_KIB)
        size /= 2;
    return result == 0 && listen_to(capture, lookout, EPOLL_CTL_ADD) != 0 ? pta_fail_memory(error)
                                                                          : result;
}

static int open_lookout(struct pta_capture *capture, struct pta_thread *thread,
                        struct pta_error *error)
{
    struct pta_watcher *watcher = &capture->watcher;
    if (watcher->descriptors + PTA_BREAKPOINTS + 2 > watcher->max_descriptors)
        return pta_fail(error, EMFILE, "raise ulimit -n, or pick threads with PTAGENT_THREADS",
                        "there are descriptors to watch only %zu threads", watcher->lookouts.count);
    struct pta_lookout *lookout = malloc(sizeof *lookout);
    struct pta_lookout **entry = lookout ? pta_array_push(&watcher->lookouts) : NULL;
    if (!entry) {
        free(lookout);
        return pta_fail_memory(error);
    }
    *lookout = (struct pta_lookout){ .thread = thread, .sampler.fd = -1 };
    *entry = thread->lookout = lookout;
    int result = open_ring(capture, lookout, error);
    if (result == 0)
        pta_evidence_begin(lookout);
    for (size_t i = 0; result == 0 && i < PTA_MAX_TRAPS; i++)
        if (watcher->traps[i].watch)
            result = pta_probe_open(capture, lookout, i, error);
    if (result < 0)
        close_lookout(capture, lookout);
    pta_watcher_charge(capture, 20 * PTA_MICROSECOND, 150 * PTA_MICROSECOND);
    return result;
}

static void find_threads(struct pta_capture *capture, uint64_t now, bool despite_credit)
{
    struct pta_watcher *watcher = &capture->watcher;
    watcher->unwatched_threads = 0;
    watcher->next_search_ns = now + SEARCH_NS;
    pta_array_each (entry, &capture->threads.all) {
        struct pta_thread *thread = *entry;
        struct pta_error error;
        if (thread->lookout || thread->ended || !thread->selected)
            continue;
        int result = -EAGAIN;
        if (despite_credit || (now >= thread->watch_retry_ns && watcher->credit_ns > 0))
            result = open_lookout(capture, thread, &error);
        if (result < 0 && result != -EAGAIN && result != -ESRCH) {
            watcher->reason = error;
            thread->watch_retry_ns = now + RETRY_NS;
        }
        watcher->unwatched_threads += result < 0 && result != -ESRCH;
    }
}

/* Rings are read at least this often, so that a slow call is noticed while it runs. */
static uint64_t poll_ns(const struct pta_watcher *watcher)
{
    uint64_t poll = SEARCH_NS;
    for (size_t i = 0; i < PTA_MAX_TRAPS; i++)
        if (watcher->traps[i].watch && watcher->traps[i].threshold_ns > PTA_SHORTEST_POLL_NS)
            poll = pta_min(poll, watcher->traps[i].threshold_ns / 3);
    return pta_max(poll, PTA_SHORTEST_POLL_NS);
}

static uint64_t serve_lookout(struct pta_capture *capture, struct pta_lookout *lookout,
                              uint64_t now)
{
    uint64_t due = UINT64_MAX;
    bool is_paced = true;
    for (size_t i = 0; i < PTA_MAX_TRAPS; i++) {
        if (lookout->probes[i].point_count) {
            due = pta_min(due, pta_probe_tend(capture, lookout, i, now));
            is_paced &= lookout->probes[i].is_paced;
        }
    }
    due = pta_min(due, pta_evidence_gather(capture, lookout, now));
    /* Grants are topped up in time, and Intel PT's ring is frozen soon. */
    if (lookout->had_hits && !is_paced)
        due =
            pta_min(due, now + (capture->windows.working ? PTA_MILLISECOND : PTA_SHORTEST_POLL_NS));
    if (!is_paced)
        due = pta_min(due, now + poll_ns(&capture->watcher));
    /* Listening again swallows the wake-up of a hit that came since the drain. */
    if (lookout->is_muted && !lookout->had_hits &&
        listen_to(capture, lookout, EPOLL_CTL_MOD) == 0 && pta_ring_refresh(&lookout->ring))
        due = now;
    lookout->had_hits = false;
    return due;
}

uint64_t pta_watcher_serve(struct pta_capture *capture)
{
    struct pta_watcher *watcher = &capture->watcher;
    uint64_t now = pta_now_ns(), due = UINT64_MAX;
    earn(capture, now);
    if (!watcher->scratch)
        return due;
    pta_watcher_charge(capture, 0, WAKING_COST_NS);
    pta_clock_update(&capture->clock);
    /* A little early rather than with a waking of its own. */
    if (now + SEARCH_NS / 2 >= watcher->next_search_ns) {
        pta_capture_collect(capture);
        find_threads(capture, now, false);
    }
    for (size_t i = watcher->lookouts.count; i-- > 0;) {
        struct pta_lookout *lookout = watcher->lookouts.items[i];
        drain(capture, lookout);
        if (lookout->is_broken || !lookout->thread->selected)
            close_lookout(capture, lookout);
        else
            due = pta_min(due, serve_lookout(capture, lookout, now));
    }
    return pta_min(due, watcher->next_search_ns);
}

void pta_watcher_woken(struct pta_capture *capture, pid_t tid)
{
    struct pta_thread *thread = pta_threads_find(&capture->threads, tid);
    if (thread && thread->lookout)
        thread->lookout->is_muted = true;
}

void pta_watcher_leave(struct pta_capture *capture, struct pta_thread *thread)
{
    struct pta_watcher *watcher = &capture->watcher;
    for (size_t i = watcher->lookouts.count; i-- > 0;) {
        struct pta_lookout *lookout = watcher->lookouts.items[i];
        if (!thread || lookout->thread == thread) {
            drain(capture, lookout);
            close_lookout(capture, lookout);
        }
    }
    if (!thread) {
        pta_array_free(&watcher->lookouts);
        free(watcher->scratch);
        watcher->scratch = NULL;
    }
}

static int prepare(struct pta_capture *capture, struct pta_error *error)
{
    struct pta_watcher *watcher = &capture->watcher;
    int result = pta_capture_need_thread(capture, error);
    if (result < 0)
        return result;
    if (!(watcher->scratch = malloc(64 * PTA_KIB)))
        return pta_fail_memory(error);
    watcher->max_descriptors = pta_min(pta_descriptor_limit() / 4, 4096);
    watcher->started_tsc = pta_now_tsc();
    watcher->attr = (struct perf_event_attr){
        .type = PERF_TYPE_SOFTWARE,
        .sample_type = PTA_SAMPLE_TYPE,
        .sample_regs_user = PTA_PERF_REGISTERS,
        .exclude_kernel = 1,
        .exclude_hv = 1,
        .sample_id_all = 1,
        .remove_on_exec = 1,
    };
    pta_clock_choose(&capture->clock, &watcher->attr);
    return 0;
}

int pta_watcher_apply(struct pta_capture *capture, struct pta_error *error)
{
    struct pta_watcher *watcher = &capture->watcher;
    pta_watcher_leave(capture, NULL);
    watcher->reason = (struct pta_error){ 0 };
    watcher->unwatched_threads = 0;
    bool is_on = pta_watcher_is_on(watcher);
    int result = is_on ? prepare(capture, error) : 0;
    if (is_on && result == 0) {
        pta_capture_scan(capture);
        earn(capture, pta_now_ns());
        find_threads(capture, pta_now_ns(), true);
        if (!watcher->lookouts.count && watcher->reason.code) {
            *error = watcher->reason;
            result = -error->code;
            pta_watcher_leave(capture, NULL);
        }
    }
    pta_capture_trace_for_watches(capture, is_on && result == 0);
    if (watcher->scratch) {
        pta_watcher_serve(capture);
        pta_capture_wake_thread(capture);
    }
    return result;
}
