/* Moves the bytes of open windows into the batch, and ends windows. */
#include <string.h>

#include "agent/capture/capture.h"
#include "decode/base/now.h"

/* Of the thread's CPU time, all spent in the kernel. */
#define ANCHOR_PATIENCE_NS (5 * PTA_MILLISECOND)

/* Whether a thread that has written a ring's worth may go on. */
static bool earns_another_turn(struct pta_capture *capture, const struct pta_open_window *window,
                               uint64_t now)
{
    struct pta_windows *windows = &capture->windows;
    if (pta_capture_is_behind(capture))
        return false;
    uint64_t rate = pta_scale(window->turn_bytes, PTA_SECOND, now - window->turn_start_ns + 1);
    if (rate <= windows->affordable_rate / 2 / windows->open.count)
        return true;
    if (windows->contended || windows->credit < (int64_t)window->ring.size)
        return false;
    windows->credit -= (int64_t)window->ring.size;
    return true;
}

/* Notes how much there is to read, having stopped the window if it is due. */
static void measure(struct pta_capture *capture, struct pta_open_window *window, uint64_t now)
{
    struct pta_thread *thread = window->thread;
    /* A request never takes the ring from under a watched call. */
    if (window->end_at_ns && now >= window->end_at_ns && pta_lookout_is_in_call(thread->lookout))
        window->end_at_ns = 0;
    window->ending |=
        thread->ended || !thread->selected || (window->end_at_ns && now >= window->end_at_ns);
    window->unread = 0;
    if (!window->ring.overwrite) {
        window->unread = pta_pt_ring_unread(&window->ring, &window->lapped);
        window->turn_bytes += window->unread;
    }
    /* The last quarter is on its way by the time it could be refused. */
    if (window->turn_bytes >= window->ring.size - window->ring.size / 4 && !window->ending) {
        window->ending = !earns_another_turn(capture, window, now);
        window->turn_bytes = 0;
        window->turn_start_ns = now;
        thread->running = true;
        if (!window->ending)
            pta_pt_ring_arm_anchor(&window->ring);
    }
    if (window->ending) {
        window->closing->tsc = pta_now_tsc();
        pta_pt_ring_stop(&window->ring);
        window->stopped = true;
        window->unread = pta_pt_ring_unread(&window->ring, &window->lapped);
    }
}

static void cut_short(struct pta_open_window *window)
{
    window->ending = window->closing->cut_short = window->thread->running = true;
}

/* The kernel may go on after a break, but those bytes don't continue the ones before it. */
static void note_bytes(const struct pta_capture *capture, struct pta_open_window *window,
                       const struct pta_perf_record *record)
{
    if (window->full_tsc ||
        !(record->aux.flags & (PERF_AUX_FLAG_TRUNCATED | PERF_AUX_FLAG_PARTIAL)))
        return;
    cut_short(window);
    window->full_tsc = pta_clock_record_tsc(&capture->clock, record->time);
    window->end_offset =
        record->aux.offset + (record->aux.flags & PERF_AUX_FLAG_PARTIAL ? 0 : record->aux.size);
}

static void read_records(struct pta_capture *capture, struct pta_open_window *window)
{
    struct pta_ring *ring = &window->ring.records;
    /* A full ring may have lost the record that tells of the trace's end. */
    if (pta_ring_refresh(ring) + PTA_PAGE_SIZE > ring->size && !window->ring.overwrite)
        cut_short(window);
    for (const struct perf_event_header *header;
         (header = pta_ring_next(ring, capture->sampler.scratch)); pta_ring_skip(ring)) {
        struct pta_perf_record record;
        if (pta_perf_record_parse(&capture->sampler.layout, header, header->size, &record) < 0)
            continue;
        if (record.type == PERF_RECORD_AUX && !window->ring.overwrite)
            note_bytes(capture, window, &record);
        if (record.type == PERF_RECORD_SAMPLE || record.type == PERF_RECORD_LOST) {
            pta_pt_ring_disarm_anchor(&window->ring, true);
            window->anchor_wait_ns = 0;
            /* A ring that is wanted is ended before it can overwrite its anchor. */
            window->end_at_ns = pta_min(window->end_at_ns, 1);
        }
        if (record.type == PERF_RECORD_SAMPLE && record.sample.has_snapshot) {
            record.sample.snapshot.tsc = pta_clock_record_tsc(&capture->clock, record.time);
            pta_capture_sample(capture, window->thread, &record.sample.snapshot, 0);
        }
    }
}

/* The thread runs on after its ring has stopped, and that time is not covered. */
static uint64_t traced_cpu_ns(const struct pta_capture *capture, struct pta_open_window *window)
{
    uint64_t cpu = pta_clock_ns(pta_thread_clock(window->thread->tid)), now = pta_now_tsc();
    uint64_t end = window->full_tsc  ? window->full_tsc
                   : window->stopped ? window->closing->tsc
                                     : now;
    uint64_t wall = pta_ticks_to_ns(&capture->clock.timebase, pta_since(end, window->read_tsc));
    /* An ended thread's clock is gone; no thread writes much more than a byte a nanosecond. */
    uint64_t ran = cpu ? pta_since(cpu, window->cpu_ns) : window->unread;
    window->cpu_ns = cpu;
    window->read_tsc = now;
    return pta_min(ran, wall);
}

/* False if they had to be dropped, after which no later byte of the window can be used. */
static bool queue_bytes(struct pta_capture *capture, struct pta_open_window *window)
{
    struct pta_item *item = NULL;
    if (capture->batch.bytes < capture->batch_limit)
        item = pta_thread_item(window->thread, PTA_ITEM_WINDOW_BYTES, capture->drained_tsc,
                               window->unread);
    if (!item) {
        capture->batch.totals[PTA_TOTAL_DROPPED_WINDOWS]++;
        cut_short(window);
        window->closing->tsc = window->read_tsc;
        return false;
    }
    if (!pta_pt_ring_take(&window->ring, item->data, window->unread) && !window->stopped)
        cut_short(window);
    item->window = window->number;
    item->trace.lapped = window->lapped;
    item->trace.cpu_ns = traced_cpu_ns(capture, window);
    item->trace.config = window->decoding;
    pta_batch_add(&capture->batch, item);
    window->anchor_wait_ns += window->ring.anchor == PTA_ANCHOR_ARMED ? item->trace.cpu_ns : 0;
    if (window->anchor_wait_ns > ANCHOR_PATIENCE_NS) {
        pta_pt_ring_disarm_anchor(&window->ring, false);
        window->anchor_wait_ns = 0;
    }
    return true;
}

static void finish(struct pta_capture *capture, size_t index, uint64_t now)
{
    struct pta_windows *windows = &capture->windows;
    struct pta_open_window *window = windows->open.items[index];
    windows->open.items[index] = windows->open.items[--windows->open.count];
    pta_capture_unlisten(capture, window->ring.fd);
    /* A ring that was frozen, and not taken for another thread, is due again at once. */
    window->thread->running |= window->ring.overwrite && !window->is_evicted;
    pta_pt_ring_close(&window->ring);
    memcpy(window->closing->thread_name, window->thread->name, PTA_THREAD_NAME_SIZE);
    pta_batch_add(&capture->batch, window->closing);
    window->thread->window = NULL;
    window->thread->waiting_since_ns = now;
    free(window);
}

void pta_windows_drain(struct pta_capture *capture)
{
    struct pta_windows *windows = &capture->windows;
    for (bool again = true; again;) {
        uint64_t now = pta_now_ns();
        pta_array_each (window, &windows->open)
            measure(capture, *window, now);
        /* After measuring, so that every mapping those bytes ran through is queued before them. */
        pta_capture_drain_records(capture);
        again = false;
        for (size_t i = windows->open.count; i-- > 0;) {
            struct pta_open_window *window = windows->open.items[i];
            read_records(capture, window);
            if (window->full_tsc)
                window->unread =
                    pta_min(window->unread, pta_since(window->end_offset, window->ring.tail));
            if ((window->unread && !queue_bytes(capture, window)) || window->stopped)
                finish(capture, i, now);
            else
                again |= window->ending || window->thread->ended || window->end_at_ns == 1;
        }
    }
}

void pta_windows_end_all(struct pta_capture *capture)
{
    pta_array_each (window, &capture->windows.open)
        (*window)->ending = true;
    pta_windows_drain(capture);
}
