/* Turns the kernel's records and the timer's samples into items and changes to the thread table. */
#include <string.h>

#include "agent/capture/capture.h"
#include "agent/timer/timer.h"
#include "decode/base/now.h"

void pta_capture_sample(struct pta_capture *capture, struct pta_thread *thread,
                        const struct pta_snapshot *snapshot, uint64_t cpu_ns)
{
    struct pta_batch *batch = &capture->batch;
    struct pta_item *item = NULL;
    /* With room of their own, so that trace can't crowd them out. */
    if (batch->bytes < capture->batch_limit + capture->batch_limit / 4)
        item = pta_thread_sample_item(thread, snapshot, cpu_ns);
    if (!item) {
        batch->totals[PTA_TOTAL_DROPPED_SAMPLES]++;
        return;
    }
    pta_batch_add(batch, item);
}

static void take_sample(struct pta_capture *capture, struct pta_thread *thread,
                        const struct pta_snapshot *snapshot, uint64_t cpu_ns)
{
    /* Only perf tells of a new name. */
    if (!thread->name_read_tsc ||
        (thread->sampler != PTA_SOURCE_PERF &&
         pta_since(snapshot->tsc, thread->name_read_tsc) > capture->clock.timebase.tsc_hz))
        pta_threads_rename(&capture->threads, thread, NULL);
    thread->running = true;
    capture->batch.totals[PTA_TOTAL_HOST_COST_NS] += PTA_SAMPLE_COST_NS;
    if (thread->selected && pta_capture_source(capture) != PTA_SOURCE_NONE)
        pta_capture_sample(capture, thread, snapshot, cpu_ns);
}

static void on_sample(struct pta_capture *capture, const struct pta_perf_record *record,
                      uint64_t tsc)
{
    struct pta_thread *thread = pta_threads_add(&capture->threads, record->tid);
    uint32_t root = pta_sampler_root_of(&capture->sampler, record);
    if (!thread || !record->sample.has_snapshot)
        return;
    if (!thread->sampler)
        thread->sampler = PTA_SOURCE_PERF;
    if (!thread->root)
        thread->root = root;
    /* A thread born during a scan can have both inherited events and its own. */
    if (thread->sampler != PTA_SOURCE_PERF || thread->root != root)
        return;
    struct pta_snapshot snapshot = record->sample.snapshot;
    snapshot.tsc = tsc;
    bool rested = capture->resting && tsc >= capture->off_tsc;
    take_sample(capture, thread, &snapshot,
                rested ? 0
                       : (uint64_t)((double)capture->sampler.attr.sample_period / capture->duty));
}

void pta_capture_note_change(struct pta_capture *capture)
{
    uint64_t now = pta_now_ns();
    capture->batch.ends_calm |= now - capture->changed_ns >= PTA_CALM_AFTER_NS;
    capture->changed_ns = now;
}

static void on_mapping(struct pta_capture *capture, const struct pta_mapping *mapping, uint64_t tsc)
{
    struct pta_item *item = NULL;
    size_t size = strlen(mapping->path) + 1;
    pta_capture_note_change(capture);
    if (capture->batch.bytes < 2 * capture->batch_limit)
        item = pta_item_new(PTA_ITEM_MAPPING, size);
    if (!item) {
        pta_batch_miss_mappings(&capture->batch, tsc);
        return;
    }
    item->mapping = *mapping;
    item->mapping.path = memcpy(item->data, mapping->path, size);
    item->mapping.tsc = item->tsc = tsc;
    pta_batch_add(&capture->batch, item);
}

static void on_new_thread(struct pta_capture *capture, const struct pta_perf_record *record,
                          uint64_t tsc)
{
    struct pta_threads *threads = &capture->threads;
    const struct pta_thread *parent = pta_threads_find(threads, record->task.parent_tid);
    struct pta_thread *thread = pta_threads_add(threads, record->tid);
    if (!thread || thread->sampler)
        return;
    thread->born_tsc = tsc;
    if (parent && parent->name_read_tsc && !thread->name_read_tsc)
        pta_threads_rename(threads, thread, parent->name);
    /* A parent whose events were still being opened passed on only some. */
    if (!parent || (parent->sampler == PTA_SOURCE_PERF && tsc > parent->covered_tsc)) {
        thread->sampler = PTA_SOURCE_PERF;
        thread->root = parent ? parent->root : 0;
    } else {
        capture->all_inherit = false;
    }
}

static void on_record(void *context, const struct pta_perf_record *record, uint64_t tsc)
{
    struct pta_capture *capture = context;
    if (record->type == PERF_RECORD_LOST) {
        capture->batch.totals[PTA_TOTAL_LOST_RECORDS] += record->lost;
        pta_batch_miss_mappings(&capture->batch, capture->drained_tsc);
        capture->needs_scan = true;
    }
    if (record->pid != capture->pid)
        return;
    struct pta_thread *thread = pta_threads_find(&capture->threads, record->tid);
    if (record->type == PERF_RECORD_SAMPLE)
        on_sample(capture, record, tsc);
    else if (record->type == PERF_RECORD_MMAP2 && record->mmap.executable)
        on_mapping(capture, &record->mmap.mapping, tsc);
    else if (record->type == PERF_RECORD_FORK)
        on_new_thread(capture, record, tsc);
    else if (record->type == PERF_RECORD_COMM && thread)
        pta_threads_rename(&capture->threads, thread, record->comm.name);
    else if (record->type == PERF_RECORD_EXIT && thread)
        pta_threads_end(&capture->threads, thread);
}

static void on_timer_sample(void *context, pid_t tid, const struct pta_snapshot *snapshot,
                            uint64_t cpu_ns)
{
    struct pta_capture *capture = context;
    struct pta_thread *thread = pta_threads_find(&capture->threads, tid);
    if (thread)
        take_sample(capture, thread, snapshot, cpu_ns);
}

void pta_capture_drain_records(struct pta_capture *capture)
{
    pta_clock_update(&capture->clock);
    uint64_t now = pta_now_tsc();
    pta_sampler_drain(&capture->sampler, on_record, capture);
    if (capture->timer)
        capture->batch.totals[PTA_TOTAL_LOST_RECORDS] +=
            pta_timer_drain(capture->timer, on_timer_sample, capture);
    capture->drained_tsc = now;
    if (capture->threads.has_new)
        pta_capture_note_change(capture);
    capture->threads.has_new = false;
}
