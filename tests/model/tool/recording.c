#include "tests/model/tool/recording.h"

#include "tests/model/tool/aux.h"
#include "tests/model/tool/clock.h"
#include "tests/model/tool/filters.h"
#include "tests/model/tool/perf_file.h"
#include "tests/model/tool/records.h"

#include <fcntl.h>

enum {
    DATA_BYTES = 256 << 10,
    AUX_BYTES = 4 << 20,
    TSC_TICKS_PER_CRYSTAL_TICK = 100,
    PSB_EVERY_16_KIB = 3,
    /* All threads' events share two IDs, so that the file's header has a fixed size. */
    PT_ID = 1,
    SIDEBAND_ID,
};

static struct {
    bool on;
    int totals_fd;
    struct perf_event_attr attrs[2];
    uint32_t thread_count;
    uint64_t trace_bytes, instructions, calls, returns;
} recording;

static uint64_t pt_config(void)
{
    uint64_t config = 1 << PT_PT | 1 << PT_BRANCH;
    if (settings.timing != TIMING_NONE)
        config |= 1 << PT_TSC;
    if (profile.first_generation)
        return config;
    if (settings.timing == TIMING_MTC)
        config |= 1 << PT_MTC | 3 << PT_MTC_PERIOD;
    if (settings.timing == TIMING_CYC)
        config |= 1 << PT_MTC | 1 << PT_CYC | 1 << PT_CYC_THRESH;
    return config | PSB_EVERY_16_KIB << PT_PSB_PERIOD;
}

void recording_open(const char *path, const char *totals_path)
{
    if (profile.tsc_ticks) {
        profile.tsc_ticks = TSC_TICKS_PER_CRYSTAL_TICK;
        profile.crystal_ticks = 1;
    }
    struct perf_event_attr *pt = &recording.attrs[0], *sideband = &recording.attrs[1];
    *pt = (struct perf_event_attr){ .type = PMU_TYPE_PT,
                                    .size = sizeof *pt,
                                    .config = pt_config(),
                                    .sample_period = 1,
                                    .sample_type = PERF_SAMPLE_IP | PERF_SAMPLE_TID |
                                                   PERF_SAMPLE_TIME | PERF_SAMPLE_IDENTIFIER,
                                    .read_format = PERF_FORMAT_ID,
                                    .exclude_kernel = 1,
                                    .exclude_hv = 1,
                                    .sample_id_all = 1 };
    *sideband = *pt;
    sideband->type = PERF_TYPE_SOFTWARE;
    sideband->config = PERF_COUNT_SW_DUMMY;
    sideband->mmap = sideband->mmap2 = sideband->comm = sideband->comm_exec = sideband->task = 1;
    pt->aux_watermark = AUX_BYTES / 4;
    while (pt->aux_watermark > PAGE && pt->aux_watermark > settings.max_bytes / 8)
        pt->aux_watermark /= 2;

    recording.on = true;
    recording.totals_fd = totals_path ? output_open(totals_path, 0) : -1;
    perf_file_open(path, recording.attrs, COUNT_OF(recording.attrs));
}

/* The unread part of a ring, which may wrap. */
static struct pieces unread(const uint8_t *bytes, uint64_t size, uint64_t tail, uint64_t head)
{
    uint64_t first = MIN(head - tail, size - tail % size);
    return (struct pieces){ { bytes + tail % size, bytes }, { first, head - tail - first } };
}

static void drain_records(struct ring *ring)
{
    perf_file_add_records(
        unread(ring->main.bytes + PAGE, ring->data_size, ring->page->data_tail, ring->head));
    ring->page->data_tail = ring->head;
}

static void drain_trace(struct thread *thread, struct ring *ring)
{
    uint64_t tail = ring->page->aux_tail, head = ring->aux_head;
    /* The file pads each piece to 8 bytes, which must not happen inside a packet. */
    if (thread->tracer)
        head -= (head - tail) % 8;
    if (head == tail)
        return;
    perf_file_add_trace(unread(ring->aux.bytes, ring->aux.size, tail, head),
                        thread->recording_index, thread->tid, thread->recorded_bytes);
    uint64_t padded = (head - tail + 7) & ~7ULL;
    thread->recorded_bytes += padded;
    recording.trace_bytes += padded;
    ring->page->aux_tail = head;
}

static void drain(void)
{
    for (struct thread *thread = threads; thread; thread = thread->next)
        drain_records(thread->events->ring);
    for (struct thread *thread = threads; thread; thread = thread->next)
        drain_trace(thread, thread->events->ring);
    perf_file_end_round();
}

static void announce_file(const NSegment *segment, void *thread)
{
    if (!VG_(strstr)(VG_(am_get_filename)(segment), "/ptmodel-amd64-linux"))
        records_mmap(thread, segment, segment->start, segment->end + 1 - segment->start);
}

static void set_filter(struct event *pt)
{
    char text[sizeof settings.filter];
    memcpy(text, settings.filter, sizeof text);
    if (!text[0] || filters_apply(pt, text) == 0)
        return;
    VG_(printf)("ptmodel: the device refuses the filter '%s'\n", settings.filter);
    VG_(exit)(2);
}

void recording_add_thread(struct thread *thread)
{
    if (!recording.on)
        return;
    struct event *pt = event_create(&recording.attrs[0], EVENT_PT, thread, -1, NULL);
    struct event *sideband = event_create(&recording.attrs[1], EVENT_DUMMY, thread, -1, NULL);
    pt->id = PT_ID;
    sideband->id = SIDEBAND_ID;
    ring_create_private(pt, DATA_BYTES, AUX_BYTES, drain);
    ring_redirect(sideband, pt);
    set_filter(pt);
    thread->recording_index = recording.thread_count++;
    if (thread->recording_index == 0) {
        records_comm(thread, true);
        client_code_files(announce_file, thread);
    }
}

void recording_remove_thread(struct thread *thread)
{
    if (!recording.on)
        return;
    drain();
    recording.instructions += thread_instructions(thread);
    recording.calls += thread->calls;
    recording.returns += thread->returns;
    ring_destroy(thread->events->ring);
}

static void write_totals(void)
{
    uint64_t instructions = recording.instructions, calls = recording.calls,
             returns = recording.returns;
    for (const struct thread *thread = threads; thread; thread = thread->next) {
        instructions += thread_instructions(thread);
        calls += thread->calls;
        returns += thread->returns;
    }
    char text[256];
    uint32_t length =
        VG_(sprintf)(text,
                     "{\"trace_bytes\": %lu, \"instructions\": %lu, \"call_instructions\": %lu, "
                     "\"return_instructions\": %lu, \"threads\": %u}\n",
                     recording.trace_bytes, instructions, calls, returns, recording.thread_count);
    KERNEL(lseek, (uint64_t)recording.totals_fd, 0, SEEK_SET);
    output_write(recording.totals_fd, text, length);
}

void recording_complete(void)
{
    if (!recording.on)
        return;
    for (struct thread *thread = threads; thread; thread = thread->next)
        aux_stop(thread);
    drain();
    perf_file_complete();
    if (recording.totals_fd >= 0)
        write_totals();
    if (current)
        aux_start(current);
}

void recording_stop_if_full(void)
{
    if (!recording.on || recording.trace_bytes < settings.max_bytes)
        return;
    while (threads)
        thread_exit(threads);
    recording_complete();
    VG_(exit)(0);
}

void recording_after_fork(void)
{
    recording.on = false;
}
