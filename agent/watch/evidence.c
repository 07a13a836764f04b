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
/* For one call; a longer one has ordinary samples enough. */
#define MOST_EVIDENCE 24
#define SAMPLE_AGENT_NS 5000
#define PICTURE_AGENT_NS 25000

void pta_evidence_note_switch(struct pta_capture *capture, struct pta_lookout *lookout, bool out,
                              bool preempted, uint64_t tsc)
{
    struct pta_off_cpu wait = lookout->present_wait;
    lookout->present_wait =
        (struct pta_off_cpu){ .from_tsc = out ? tsc : 0, .preempted = preempted };
    wait.to_tsc = tsc;
    if (!out && wait.from_tsc &&
        pta_ticks_to_ns(&capture->clock.timebase, pta_since(tsc, wait.from_tsc)) >=
            SHORTEST_WAIT_NS)
        lookout->waits[lookout->wait_count++ % PTA_COUNT(lookout->waits)] = wait;
}

void pta_evidence_keep(struct pta_capture *capture, struct pta_lookout *lookout,
                       const struct pta_snapshot *snapshot)
{
    struct pta_watcher *watcher = &capture->watcher;
    lookout->evidence_count++;
    struct pta_item *item = NULL;
    if (watcher->evidence_bytes < capture->batch_limit / 4)
        item = pta_thread_sample_item(lookout->thread, snapshot, 0);
    if (item) {
        item->sample.is_evidence = true;
        watcher->evidence_bytes += item->size;
        pta_batch_add(&lookout->evidence, item);
    }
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
    char folder[48], text[256], again[sizeof text];
    snprintf(folder, sizeof folder, "/proc/self/task/%d", lookout->thread->tid);
    pta_watcher_charge(capture, 0, PICTURE_AGENT_NS);
    struct pta_snapshot snapshot = { .tsc = pta_now_tsc(), .stack = capture->watcher.scratch };
    if (!capture->link->may_call(SYS_process_vm_readv) ||
        !pta_sysfs_text(folder, "syscall", text, sizeof text))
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
    if (size > 0 && pta_sysfs_text(folder, "syscall", again, sizeof again) &&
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
        pta_min(pta_max(threshold_ns / 8, 100 * PTA_MICROSECOND), 5 * PTA_MILLISECOND);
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
    if (since == UINT64_MAX || lookout->evidence_count >= MOST_EVIDENCE)
        return UINT64_MAX;
    uint64_t age = pta_ticks_to_ns(&capture->clock.timebase, pta_since(pta_now_tsc(), since));
    uint64_t pause = pta_max(threshold / 4, PTA_MILLISECOND);
    /* A paced thread is looked at once a beat anyway. */
    if (age < threshold / 4)
        return is_paced ? UINT64_MAX : now_ns + pause;
    const struct pta_off_cpu *wait = &lookout->present_wait;
    if (wait->from_tsc && !wait->preempted && wait->from_tsc != lookout->pictured_wait_tsc) {
        lookout->pictured_wait_tsc = wait->from_tsc;
        picture_wait(capture, lookout);
    }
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

static size_t copy_waits(const struct pta_lookout *lookout, const struct pta_trigger *trigger,
                         struct pta_off_cpu *to)
{
    size_t count = 0;
    for (uint64_t i = pta_since(lookout->wait_count, PTA_COUNT(lookout->waits));
         i < lookout->wait_count; i++) {
        const struct pta_off_cpu *wait = &lookout->waits[i % PTA_COUNT(lookout->waits)];
        if (wait->to_tsc > trigger->start_tsc && wait->from_tsc < trigger->end_tsc)
            to[count++] = *wait;
    }
    return count;
}

bool pta_evidence_hand_over(struct pta_capture *capture, struct pta_thread *thread,
                            const struct pta_trigger *trigger)
{
    struct pta_lookout *lookout = thread->lookout;
    if (!may_capture(&capture->watcher, trigger))
        return false;
    struct pta_item *item =
        pta_thread_item(thread, PTA_ITEM_TRIGGER, trigger->end_tsc, sizeof lookout->waits);
    if (!item)
        return false;
    item->trigger = *trigger;
    item->trigger.knows_waits = lookout;
    item->size =
        lookout ? copy_waits(lookout, trigger, (void *)item->data) * sizeof *lookout->waits : 0;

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
