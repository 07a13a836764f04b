/* What a thread was doing during a call that may turn out slow: its stacks, and its waits. */
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include "agent/capture/capture.h"
#include "agent/core/bell.h"
#include "decode/base/now.h"

#define STACK_COPY (24 * PTA_KIB)
#define SHORTEST_WAIT_NS (20 * PTA_MICROSECOND)
/* For one call; a longer one has ordinary samples enough. Waits have none, so one is still pictured
 * each time that the call's age has grown by one part in LATE_PICTURE_PARTS. */
#define MOST_EVIDENCE 24
#define LATE_PICTURE_PARTS 8
#define SAMPLE_AGENT_NS 5000
#define PICTURE_AGENT_NS 25000

static bool read_thread_file(const struct pta_lookout *lookout, const char *name, char *text,
                             size_t size)
{
    char folder[48];
    snprintf(folder, sizeof folder, "/proc/self/task/%d", lookout->thread->tid);
    return pta_sysfs_text(folder, name, text, size);
}

void pta_evidence_begin(struct pta_lookout *lookout)
{
    uint64_t tsc = pta_now_tsc();
    char text[64];
    const char *name_end =
        read_thread_file(lookout, "stat", text, sizeof text) ? strrchr(text, ')') : NULL;
    if (name_end && name_end[1] && (name_end[2] == 'S' || name_end[2] == 'D'))
        lookout->present_wait = (struct pta_off_cpu){ .from_tsc = tsc, .began_unseen = true };
}

void pta_evidence_note_switch(struct pta_capture *capture, struct pta_lookout *lookout, bool out,
                              bool preempted, uint64_t tsc)
{
    struct pta_off_cpu wait = lookout->present_wait;
    lookout->present_wait =
        (struct pta_off_cpu){ .from_tsc = out ? tsc : 0, .preempted = preempted };
    if (out || !wait.from_tsc)
        return;
    wait.to_tsc = tsc;
    uint64_t ticks = pta_since(tsc, wait.from_tsc);
    *(wait.preempted ? &lookout->off_cpu.preempted : &lookout->off_cpu.blocked) += ticks;
    if (pta_ticks_to_ns(&capture->clock.timebase, ticks) < SHORTEST_WAIT_NS)
        return;
    struct pta_off_cpu *oldest = &lookout->waits[lookout->wait_count++ % PTA_COUNT(lookout->waits)];
    if (oldest->is_pictured)
        lookout->older_waits[lookout->older_count++ % PTA_COUNT(lookout->older_waits)] = *oldest;
    *oldest = wait;
}

static struct pta_item *take_evidence(struct pta_watcher *watcher, struct pta_lookout *lookout,
                                      uint64_t before_tsc)
{
    if (!lookout->evidence.first || lookout->evidence.first->tsc >= before_tsc)
        return NULL;
    struct pta_item *item = pta_batch_pop(&lookout->evidence);
    watcher->evidence_bytes -= item->size;
    item->next = NULL;
    return item;
}

/* A thread that was found late is suspected until it first calls the function, which may be never.
 * So such threads give way, the oldest evidence first. */
static bool make_room(struct pta_watcher *watcher, size_t limit)
{
    while (watcher->evidence_bytes >= limit) {
        struct pta_lookout *oldest = NULL;
        pta_array_each (entry, &watcher->lookouts) {
            const struct pta_item *first = (*entry)->evidence.first;
            if (first && !pta_lookout_is_in_call(*entry) &&
                (!oldest || first->tsc < oldest->evidence.first->tsc))
                oldest = *entry;
        }
        if (!oldest)
            return false;
        free(take_evidence(watcher, oldest, UINT64_MAX));
    }
    return true;
}

void pta_evidence_keep(struct pta_capture *capture, struct pta_lookout *lookout,
                       const struct pta_snapshot *snapshot)
{
    struct pta_watcher *watcher = &capture->watcher;
    lookout->evidence_count++;
    struct pta_item *item = NULL;
    if (make_room(watcher, capture->batch_limit / 4))
        item = pta_thread_sample_item(lookout->thread, snapshot, 0);
    if (item) {
        item->sample.is_evidence = true;
        watcher->evidence_bytes += item->size;
        pta_batch_add(&lookout->evidence, item);
    }
}

void pta_evidence_drop(struct pta_watcher *watcher, struct pta_lookout *lookout,
                       uint64_t before_tsc)
{
    for (struct pta_item *item; (item = take_evidence(watcher, lookout, before_tsc));)
        free(item);
    if (lookout->suspected_tsc < before_tsc)
        lookout->evidence_count = 0;
    lookout->suspected_tsc = before_tsc;
}

/* A blocked thread gives no samples, but /proc has its last two registers, and its stack is still.
 */
static void picture_wait(struct pta_capture *capture, struct pta_lookout *lookout)
{
    char text[256], again[sizeof text];
    pta_watcher_charge(capture, 0, PICTURE_AGENT_NS);
    struct pta_snapshot snapshot = { .tsc = pta_now_tsc(), .stack = capture->watcher.scratch };
    lookout->present_wait.is_pictured = true;
    lookout->pictured_tsc = snapshot.tsc;
    if (!capture->link->may_call(SYS_process_vm_readv) ||
        !read_thread_file(lookout, "syscall", text, sizeof text))
        return;
    char *ip = strrchr(text, ' '), *sp = ip ? memrchr(text, ' ', (size_t)(ip - text)) : NULL;
    if (!sp)
        return;
    snapshot.registers[PTA_RIP] = strtoull(ip, NULL, 16);
    snapshot.registers[PTA_RSP] = strtoull(sp, NULL, 16);
    struct iovec to = { capture->watcher.scratch, STACK_COPY };
    struct iovec from = { (void *)snapshot.registers[PTA_RSP], STACK_COPY };
    ssize_t size = process_vm_readv(lookout->thread->tid, &to, 1, &from, 1, 0);
    snapshot.stack_size = size > 0 ? (size_t)size : 0;
    if (size > 0 && read_thread_file(lookout, "syscall", again, sizeof again) &&
        strcmp(text, again) == 0)
        pta_evidence_keep(capture, lookout, &snapshot);
}

static void ask_for_samples(struct pta_capture *capture, struct pta_lookout *lookout,
                            uint64_t threshold_ns)
{
    struct pta_breakpoint *sampler = &lookout->sampler;
    uint32_t count = (uint32_t)(lookout->ring.size / 2 / (STACK_COPY + PTA_KIB));
    struct perf_event_attr attr = capture->watcher.attr;
    attr.config = PERF_COUNT_SW_CPU_CLOCK;
    attr.sample_period =
        pta_min(pta_max(threshold_ns / 8, 100 * PTA_MICROSECOND), PTA_LONGEST_EVIDENCE_PERIOD_NS);
    attr.sample_stack_user = STACK_COPY;
    attr.exclude_kernel =
        !pta_sampler_is_open(&capture->sampler) || capture->sampler.attr.exclude_kernel;
    if (!count || sampler->left || !pta_clock_events_can_be_limited() ||
        (sampler->fd < 0 &&
         pta_breakpoint_open(&capture->watcher, lookout, sampler, &attr, NULL) < 0))
        return;
    if (ioctl(sampler->fd, PERF_EVENT_IOC_REFRESH, count) == 0)
        sampler->left = count;
    pta_watcher_charge(capture, 0, count * SAMPLE_AGENT_NS);
}

uint64_t pta_evidence_gather(struct pta_capture *capture, struct pta_lookout *lookout,
                             uint64_t now_ns)
{
    struct pta_watcher *watcher = &capture->watcher;
    uint64_t since = UINT64_MAX, threshold = UINT64_MAX;
    bool is_paced = true;
    for (size_t i = 0; i < PTA_MAX_TRAPS; i++) {
        uint64_t busy = pta_probe_busy_since(&lookout->probes[i]);
        if (busy && watcher->traps[i].has_threshold) {
            since = pta_min(since, busy);
            threshold = pta_min(threshold, watcher->traps[i].threshold_ns);
            is_paced &= lookout->probes[i].is_paced;
        }
    }
    pta_evidence_drop(watcher, lookout, pta_min(since, pta_now_tsc()));
    if (since == UINT64_MAX)
        return UINT64_MAX;
    uint64_t now_tsc = pta_now_tsc(), age_ticks = pta_since(now_tsc, since);
    uint64_t age = pta_ticks_to_ns(&capture->clock.timebase, age_ticks);
    uint64_t pause = pta_max(threshold / 4, PTA_MILLISECOND);
    /* A paced thread is looked at once a beat anyway. */
    if (age < threshold / 4)
        return is_paced ? UINT64_MAX : now_ns + pause;
    const struct pta_off_cpu *wait = &lookout->present_wait;
    bool has_enough = lookout->evidence_count >= MOST_EVIDENCE;
    bool is_due =
        !has_enough || (pta_lookout_is_in_call(lookout) &&
                        now_tsc - lookout->pictured_tsc >= age_ticks / LATE_PICTURE_PARTS);
    if (is_due && wait->from_tsc && !wait->preempted && !wait->is_pictured)
        picture_wait(capture, lookout);
    if (has_enough)
        return UINT64_MAX;
    if (!wait->from_tsc || wait->preempted || !is_paced)
        ask_for_samples(capture, lookout, threshold);
    return is_paced ? UINT64_MAX : now_ns + pta_max(pause, age / 2);
}

static bool may_capture(struct pta_watcher *watcher, const struct pta_trigger *trigger)
{
    bool is_slowest =
        trigger->duration_ns > watcher->slowest_captured_ns + watcher->slowest_captured_ns / 4;
    if (watcher->capture_credit < 1 && !is_slowest)
        return false;
    watcher->capture_credit -= watcher->capture_credit >= 1;
    watcher->slowest_captured_ns = pta_max(watcher->slowest_captured_ns, trigger->duration_ns);
    return true;
}

/* Those of a circle that overlap the trigger, oldest first. Returns their end. */
static struct pta_off_cpu *copy_waits(const struct pta_off_cpu *circle, size_t size, uint64_t count,
                                      const struct pta_trigger *trigger, struct pta_off_cpu *to)
{
    for (uint64_t i = pta_since(count, size); i < count; i++) {
        const struct pta_off_cpu *wait = &circle[i % size];
        if (wait->to_tsc > trigger->start_tsc && wait->from_tsc < trigger->end_tsc)
            *to++ = *wait;
    }
    return to;
}

static size_t put_waits(const struct pta_lookout *lookout, const struct pta_trigger *trigger,
                        struct pta_off_cpu *to)
{
    struct pta_off_cpu *end = copy_waits(lookout->older_waits, PTA_COUNT(lookout->older_waits),
                                         lookout->older_count, trigger, to);
    end = copy_waits(lookout->waits, PTA_COUNT(lookout->waits), lookout->wait_count, trigger, end);
    return (size_t)(end - to) * sizeof *to;
}

bool pta_evidence_hand_over(struct pta_capture *capture, struct pta_thread *thread,
                            const struct pta_trigger *trigger)
{
    struct pta_lookout *lookout = thread->lookout;
    if (!may_capture(&capture->watcher, trigger))
        return false;
    struct pta_item *item = pta_thread_item(thread, PTA_ITEM_TRIGGER, trigger->end_tsc,
                                            sizeof lookout->waits + sizeof lookout->older_waits);
    if (!item)
        return false;
    item->trigger = *trigger;
    item->trigger.knows_waits = lookout;
    item->size = lookout ? put_waits(lookout, trigger, (void *)item->data) : 0;

    /* Before the trace, which they also anchor. */
    for (struct pta_item *sample;
         lookout && (sample = take_evidence(&capture->watcher, lookout, trigger->end_tsc));)
        pta_batch_add(&capture->batch, sample);
    if (thread->window && thread->window->ring.overwrite)
        thread->window->ending = true;
    pta_windows_drain(capture);
    pta_batch_add(&capture->batch, item);
    pta_windows_deal(capture);
    pta_bell_ring(&capture->link->bell);
    return true;
}
