/* One watched function's breakpoints on one thread. */
#include <errno.h>
#include <linux/hw_breakpoint.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "agent/capture/capture.h"
#include "decode/base/now.h"

/* What a hit takes from a host thread in a virtual machine, until hits come close enough together
 * to show the real figure; and what an ioctl that interrupts the thread takes. */
#define USUAL_HIT_NS 8000
#define DEAREST_HIT_NS 25000
#define ARMING_COST_NS 3000
#define PLACING_COST_NS 12000
#define PACED_GRANT 2
/* Calls that come within this many hits' cost of each other are slowed by over a third. */
#define CROWDED_HITS 6
#define JUDGING_NS (250 * PTA_MILLISECOND)
/* The kernel disarms a breakpoint a moment after its last hit. */
#define DISARMING_NS (50 * PTA_MICROSECOND)

uint64_t pta_watcher_hit_ns(const struct pta_watcher *watcher)
{
    uint64_t closest = watcher->closest_hits_ns;
    return closest && closest < DEAREST_HIT_NS ? closest + closest / 8 : USUAL_HIT_NS;
}

int pta_breakpoint_open(struct pta_watcher *watcher, const struct pta_lookout *lookout,
                        struct pta_breakpoint *point, struct perf_event_attr *attr,
                        struct pta_error *error)
{
    attr->disabled = 1;
    int fd = pta_perf_open(attr, lookout->thread->tid, -1, -1, "a breakpoint", error);
    *point =
        (struct pta_breakpoint){ .fd = fd < 0 ? -1 : fd, .address = fd < 0 ? 0 : attr->bp_addr };
    if (fd == -ENOSPC)
        return pta_fail(error, EBUSY, "remove another watch, or detach the debugger",
                        "thread %d has no hardware breakpoint free", lookout->thread->tid);
    if (fd < 0)
        return fd;
    watcher->descriptors++;
    if (ioctl(fd, PERF_EVENT_IOC_SET_OUTPUT, lookout->fd) == 0 &&
        ioctl(fd, PERF_EVENT_IOC_ID, &point->id) == 0)
        return 0;
    int code = errno;
    pta_breakpoint_close(watcher, point);
    return pta_fail(error, code, "allow perf ioctls in the process's security policy",
                    "can't join a breakpoint to its ring: %s", pta_errno_text(code));
}

void pta_breakpoint_close(struct pta_watcher *watcher, struct pta_breakpoint *point)
{
    if (point->fd >= 0) {
        close(point->fd);
        watcher->descriptors--;
    }
    *point = (struct pta_breakpoint){ .fd = -1 };
}

/* Waking us more than doubles the cost of a hit, so rings are polled where that is soon enough. */
static bool must_wake(const struct pta_capture *capture, const struct pta_lookout *lookout,
                      const struct pta_probe *probe, bool is_entry)
{
    const struct pta_trap_plan *trap = &capture->watcher.traps[probe - lookout->probes];
    /* A slow call's trace must be frozen before it is overwritten. */
    if (capture->windows.working && is_entry != trap->has_threshold)
        return true;
    return is_entry && trap->has_threshold && trap->threshold_ns <= PTA_SHORTEST_POLL_NS &&
           !probe->is_paced;
}

static int place(struct pta_capture *capture, const struct pta_lookout *lookout,
                 const struct pta_probe *probe, struct pta_breakpoint *point, uint64_t address,
                 struct pta_error *error)
{
    struct perf_event_attr attr = capture->watcher.attr;
    attr.type = PERF_TYPE_BREAKPOINT;
    attr.bp_type = HW_BREAKPOINT_X;
    attr.bp_addr = address;
    attr.bp_len = sizeof(long);
    attr.sample_period = 1;
    attr.wakeup_events = must_wake(capture, lookout, probe, point == probe->points);
    attr.sample_stack_user = sizeof(uint64_t); /* at the entry, the return address */
    return pta_breakpoint_open(&capture->watcher, lookout, point, &attr, error);
}

int pta_probe_open(struct pta_capture *capture, struct pta_lookout *lookout, size_t trap,
                   struct pta_error *error)
{
    struct pta_watcher *watcher = &capture->watcher;
    const struct pta_watch_target *target = &watcher->traps[trap].target;
    struct pta_probe *probe = &lookout->probes[trap];
    uint64_t born = lookout->thread->born_tsc;
    *probe = (struct pta_probe){
        .matcher = { .loops_to_entry = target->loops_to_entry,
                     .last = { born ? UINT64_MAX : 0, born } },
        .may_have_missed_entry = born > watcher->started_tsc,
        .judged_tsc = pta_now_tsc(),
        .share = 1,
    };
    int result = 0;
    for (unsigned i = 0; result == 0 && i <= target->exit_count; i++, probe->point_count++) {
        probe->points[i].fd = -1;
        if (!i || !target->by_return_address)
            result = place(capture, lookout, probe, &probe->points[i],
                           i ? target->exits[i - 1] : target->entry, error);
    }
    if (result < 0)
        pta_probe_close(watcher, probe);
    return result;
}

void pta_probe_close(struct pta_watcher *watcher, struct pta_probe *probe)
{
    while (probe->point_count)
        pta_breakpoint_close(watcher, &probe->points[--probe->point_count]);
    watcher->paced_probes -= probe->is_paced;
    *probe = (struct pta_probe){ 0 };
}

static void disarm(struct pta_probe *probe, uint64_t tsc)
{
    if (probe->matcher.armed_tsc)
        probe->armed_ticks += pta_since(tsc, pta_max(probe->matcher.armed_tsc, probe->judged_tsc));
    pta_matcher_disarm(&probe->matcher);
    probe->may_have_missed_entry = true;
}

static void on_entry(struct pta_capture *capture, struct pta_lookout *lookout, size_t index,
                     const struct pta_snapshot *snapshot)
{
    struct pta_trap_plan *trap = &capture->watcher.traps[index];
    struct pta_probe *probe = &lookout->probes[index];
    uint64_t tsc = snapshot->tsc, return_address = 0;
    if (!pta_matcher_enter(&probe->matcher, (struct pta_hit){ snapshot->registers[PTA_RSP], tsc }))
        return;
    if (probe->matcher.open[probe->matcher.depth - 1].tsc == tsc) /* not nested too deeply */
        probe->off_cpu_before[probe->matcher.depth - 1] = lookout->off_cpu;
    probe->entries++;
    lookout->thread->running = true;
    probe->crowded_entries += pta_ticks_to_ns(&capture->clock.timebase, tsc - probe->entry_tsc) <
                              CROWDED_HITS * pta_watcher_hit_ns(&capture->watcher);
    probe->entry_tsc = tsc;
    if (trap->target.by_return_address && snapshot->stack_size >= sizeof return_address)
        memcpy(&return_address, snapshot->stack, sizeof return_address);
    for (unsigned i = 1; return_address && i < probe->point_count; i++) {
        if (probe->points[i].address == return_address) {
            probe->points[i].wanted_tsc = tsc;
            return_address = 0;
        }
    }
    /* An outer call is the likelier to be slow. */
    if (return_address && (!probe->unknown_return || probe->matcher.depth == 1))
        probe->unknown_return = return_address;
    const struct pta_trigger trigger = { PTA_TRIGGER_ENTRY,    trap->watch, trap->target.function,
                                         lookout->thread->tid, tsc,         tsc,
                                         .earliest_tsc = tsc };
    if (!trap->has_threshold)
        trap->rate_limited += !pta_evidence_hand_over(capture, lookout->thread, &trigger);
}

/* A call whose start wasn't seen began at the latest when its thread last left the CPU. Failing
 * that, the middle of the bounds is the best guess. */
static uint64_t estimate_start(const struct pta_lookout *lookout, struct pta_matched_call *call)
{
    for (size_t i = 0; i < pta_min(lookout->wait_count, PTA_COUNT(lookout->waits)); i++) {
        const struct pta_off_cpu *wait = &lookout->waits[i];
        if (!wait->began_unseen && wait->from_tsc > call->earliest_tsc &&
            wait->from_tsc < call->start_tsc && wait->to_tsc > call->start_tsc)
            return call->start_tsc = wait->from_tsc;
    }
    return call->earliest_tsc ? call->earliest_tsc + (call->start_tsc - call->earliest_tsc) / 2
                              : call->start_tsc;
}

/* Of the timed call that the matcher has just closed. */
static struct pta_off_cpu_ticks off_cpu_of(const struct pta_lookout *lookout,
                                           const struct pta_probe *probe)
{
    const struct pta_off_cpu_ticks *before = &probe->off_cpu_before[probe->matcher.depth];
    return (struct pta_off_cpu_ticks){ lookout->off_cpu.blocked - before->blocked,
                                       lookout->off_cpu.preempted - before->preempted };
}

static void on_exit_hit(struct pta_capture *capture, struct pta_lookout *lookout, size_t index,
                        const struct pta_breakpoint *point, const struct pta_snapshot *snapshot)
{
    struct pta_trap_plan *trap = &capture->watcher.traps[index];
    const struct pta_timebase *timebase = &capture->clock.timebase;
    bool has_returned = trap->target.by_return_address;
    struct pta_hit hit = { snapshot->registers[PTA_RSP] - (has_returned ? 8 : 0), snapshot->tsc };
    struct pta_matched_call call;
    if (!pta_matcher_exit(&lookout->probes[index].matcher, hit, &call))
        return;
    bool is_timed = pta_call_is_timed(&call);
    /* It may have returned before the breakpoint was there, and this be another function's turn. */
    bool is_doubtful = is_timed && has_returned && point->armed_tsc > call.start_tsc;
    uint64_t duration = pta_ticks_to_ns(timebase, call.end_tsc - call.start_tsc),
             longest = duration;
    if (is_timed) {
        uint64_t *slot = is_doubtful ? NULL : pta_array_push(&trap->durations_ns);
        if (slot)
            *slot = duration;
        trap->untimed += !slot;
    } else if (duration >= trap->threshold_ns / 4) {
        duration = pta_ticks_to_ns(timebase, call.end_tsc - estimate_start(lookout, &call));
        longest = pta_max(
            duration,
            call.earliest_tsc ? pta_ticks_to_ns(timebase, call.end_tsc - call.earliest_tsc) : 0);
    }
    /* A call that may be over the threshold counts, if it surely came near it. */
    if (!trap->has_threshold || longest < trap->threshold_ns ||
        pta_ticks_to_ns(timebase, call.end_tsc - call.start_tsc) < trap->threshold_ns / 2)
        return;
    const struct pta_trigger trigger = {
        .kind = PTA_TRIGGER_SLOW_CALL,
        .watch = trap->watch,
        .function = trap->target.function,
        .tid = lookout->thread->tid,
        .start_tsc = call.start_tsc,
        .end_tsc = call.end_tsc,
        .earliest_tsc = call.earliest_tsc,
        .duration_ns = duration,
        .unproven_return =
            is_doubtful || (has_returned && !is_timed) ? snapshot->registers[PTA_RIP] : 0,
        .proof_tsc = is_doubtful ? point->armed_tsc : call.start_tsc,
        .off_cpu = is_timed ? off_cpu_of(lookout, &lookout->probes[index])
                            : (struct pta_off_cpu_ticks){ 0 },
    };
    trap->slow += !trigger.unproven_return;
    trap->rate_limited += !pta_evidence_hand_over(capture, lookout->thread, &trigger);
}

bool pta_probe_take(struct pta_capture *capture, struct pta_lookout *lookout, size_t trap,
                    uint64_t event_id, const struct pta_snapshot *snapshot)
{
    struct pta_probe *probe = &lookout->probes[trap];
    unsigned index = 0;
    while (index < probe->point_count && probe->points[index].id != event_id)
        index++;
    if (index == probe->point_count)
        return false;
    struct pta_breakpoint *point = &probe->points[index];
    struct pta_watcher *watcher = &capture->watcher;
    uint64_t gap = pta_ticks_to_ns(&capture->clock.timebase,
                                   pta_since(snapshot->tsc, probe->matcher.last.tsc));
    if (gap && (!watcher->closest_hits_ns || gap < watcher->closest_hits_ns))
        watcher->closest_hits_ns = gap;
    pta_watcher_charge(capture, pta_watcher_hit_ns(watcher), 0);
    probe->hits++;
    if (index)
        on_exit_hit(capture, lookout, trap, point, snapshot);
    else
        on_entry(capture, lookout, trap, snapshot);

    point->left -= point->left > 0;
    /* If the old grant ran out before the top-up took hold, it may be spent with hits left. */
    bool raced = point->doubtful && !--point->doubtful && snapshot->tsc < point->topped_tsc;
    point->is_disarmed |= raced || !point->left;
    if (!index && point->is_disarmed)
        disarm(probe, snapshot->tsc);
    return true;
}

static void set_paced(struct pta_watcher *watcher, struct pta_probe *probe, bool is_paced)
{
    watcher->paced_probes += (size_t)is_paced - probe->is_paced;
    probe->is_paced = is_paced;
}

static void judge_rate(struct pta_capture *capture, struct pta_probe *probe, uint32_t full_grant)
{
    struct pta_watcher *watcher = &capture->watcher;
    const struct pta_timebase *timebase = &capture->clock.timebase;
    uint64_t now = pta_now_tsc(), span = now - probe->judged_tsc, armed = probe->armed_ticks;
    if (probe->matcher.armed_tsc)
        armed += pta_since(now, pta_max(probe->matcher.armed_tsc, probe->judged_tsc));
    double rate = (double)pta_scale(probe->entries, timebase->tsc_hz, armed + 1);
    bool was_paced = probe->is_paced;
    /* Other functions may make a return address hot, though this one is never entered. */
    if (!was_paced && probe->hits &&
        (watcher->credit_ns <= 0 ||
         probe->crowded_entries >= pta_max(full_grant / 4, probe->entries / 2)))
        set_paced(watcher, probe, true);
    else if (pta_ticks_to_ns(timebase, span) < JUDGING_NS)
        return;
    else if (watcher->credit_ns > 0 &&
             rate * 2 * (double)pta_watcher_hit_ns(watcher) / (double)PTA_SECOND <
                 capture->link->settings.cpu_budget / 4)
        set_paced(watcher, probe, false);

    probe->share = (double)pta_min(armed, span) / (double)span;
    if (probe->is_paced && !was_paced) {
        double beat = (double)pta_watcher_beat_ns(capture, NULL) / (double)PTA_SECOND;
        probe->share = PACED_GRANT / (rate * beat + PACED_GRANT);
    }
    probe->judged_tsc = now;
    probe->armed_ticks = probe->hits = probe->entries = probe->crowded_entries = 0;
}

/* One that ran out is replaced, since some kernels arm it again so that it traps without telling.
 */
static void top_up(struct pta_capture *capture, struct pta_lookout *lookout,
                   const struct pta_probe *probe, struct pta_breakpoint *point, uint32_t grant)
{
    if (point->is_disarmed) {
        struct pta_breakpoint spent = *point;
        pta_breakpoint_close(&capture->watcher, point);
        lookout->is_broken |= place(capture, lookout, probe, point, spent.address, NULL) < 0;
        point->wanted_tsc = spent.wanted_tsc;
        pta_watcher_charge(capture, ARMING_COST_NS, PLACING_COST_NS);
    }
    if (point->fd < 0 || point->left > grant / 2)
        return;
    pta_watcher_charge(capture, ARMING_COST_NS, ARMING_COST_NS);
    if (ioctl(point->fd, PERF_EVENT_IOC_REFRESH, grant - point->left) == 0) {
        point->armed_tsc = point->left ? point->armed_tsc : pta_now_tsc();
        point->doubtful = point->left;
        point->left = grant;
        point->topped_tsc = pta_now_tsc() + pta_ns_to_ticks(&capture->clock.timebase, DISARMING_NS);
    }
}

/* Moves the breakpoint that has waited longest, unless an open call may still need it. */
static void learn_return(struct pta_capture *capture, struct pta_lookout *lookout,
                         struct pta_probe *probe)
{
    struct pta_breakpoint *stalest = &probe->points[1];
    for (unsigned i = 2; i < probe->point_count; i++)
        if (probe->points[i].wanted_tsc < stalest->wanted_tsc)
            stalest = &probe->points[i];
    if (!probe->matcher.depth || stalest->wanted_tsc < probe->matcher.open[0].tsc) {
        pta_breakpoint_close(&capture->watcher, stalest);
        place(capture, lookout, probe, stalest, probe->unknown_return, NULL);
        stalest->wanted_tsc = probe->matcher.last.tsc;
        pta_watcher_charge(capture, ARMING_COST_NS, PLACING_COST_NS);
    }
    probe->unknown_return = 0;
}

uint64_t pta_probe_tend(struct pta_capture *capture, struct pta_lookout *lookout, size_t index,
                        uint64_t now_ns)
{
    struct pta_trap_plan *trap = &capture->watcher.traps[index];
    struct pta_probe *probe = &lookout->probes[index];
    /* A hit's record is under 256 bytes, and all grants together must fit with room to spare. */
    uint32_t full_grant = (uint32_t)(lookout->ring.size / 512 / probe->point_count);
    trap->untimed += probe->matcher.untimed;
    probe->matcher.untimed = 0;
    judge_rate(capture, probe, full_grant);
    if (probe->is_paced && now_ns < probe->next_beat_ns)
        return probe->next_beat_ns;
    if (probe->unknown_return)
        learn_return(capture, lookout, probe);

    for (unsigned i = probe->point_count; i-- > 0;)
        top_up(capture, lookout, probe, &probe->points[i],
               probe->is_paced ? PACED_GRANT : full_grant);
    if (!probe->matcher.armed_tsc && probe->points[0].left)
        pta_matcher_arm(&probe->matcher, pta_now_tsc());
    return probe->is_paced ? probe->next_beat_ns = now_ns + pta_watcher_beat_ns(capture, trap)
                           : UINT64_MAX;
}

uint64_t pta_probe_busy_since(const struct pta_probe *probe)
{
    if (probe->matcher.depth)
        return probe->matcher.open[0].tsc;
    return probe->may_have_missed_entry && !probe->matcher.outermost_sp ? probe->matcher.armed_tsc
                                                                        : 0;
}

bool pta_lookout_is_in_call(const struct pta_lookout *lookout)
{
    for (size_t i = 0; lookout && i < PTA_MAX_TRAPS; i++)
        if (lookout->probes[i].matcher.depth ||
            (lookout->probes[i].is_paced && pta_probe_busy_since(&lookout->probes[i])))
            return true;
    return false;
}
