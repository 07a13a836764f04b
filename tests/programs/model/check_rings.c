/* The AUX area in both modes, and the sideband. */
#include "tests/programs/model/judge.h"
#include "tests/programs/model/perf.h"
#include "tests/programs/model/workload.h"

#include <poll.h>
#include <string.h>
#include <sys/prctl.h>

static const uint8_t psb[16] = { 2, 0x82, 2, 0x82, 2, 0x82, 2, 0x82,
                                 2, 0x82, 2, 0x82, 2, 0x82, 2, 0x82 };

static struct mapped trace_self(uint64_t config, size_t size, int protection)
{
    struct mapped event = map_data(open_self(pt_attr(config)), 16 * PAGE);
    assert_int_equal(map_aux(&event, size, protection), 0);
    control(event.fd, PERF_EVENT_IOC_ENABLE, 0);
    return event;
}

CHECK(device_writes_ahead_of_a_stale_head_and_starts_only_once_with_a_psb)
{
    struct mapped event = trace_self(PT_BRANCHES_AND_TSC | 5 << 24, 1024 * KIB, READ_WRITE);
    spin(5000);
    uint64_t stale = event.page->aux_head;
    bool ahead = memcmp(event.aux + stale + 500, (uint8_t[64]){ 0 }, 64) != 0;
    control(event.fd, PERF_EVENT_IOC_DISABLE, 0);
    uint64_t head = event.page->aux_head;
    assert_true(ahead && head > stale + 500);
    assert_memory_equal(event.aux, psb, sizeof psb);

    spin(100);
    assert_int_equal(event.page->aux_head, head);
    control(event.fd, PERF_EVENT_IOC_ENABLE, 0);
    control(event.fd, PERF_EVENT_IOC_DISABLE, 0);
    assert_int_equal(event.aux[head], 0x19); /* a TSC packet */
    assert_true(decode(event.aux, event.page->aux_head, 0)->count > 10000);
    close_mapped(event);
}

CHECK(ring_stops_when_full_until_it_is_enabled_again)
{
    const size_t size = 16 * KIB;
    struct mapped event = trace_self(PT_BRANCHES_AND_TSC, size, READ_WRITE);
    spin(200000);
    assert_int_equal(event.page->aux_head, size);
    assert_int_equal(poll_now(event.fd), POLLIN);
    assert_int_equal(poll_now(event.fd), 0);
    struct record record;
    uint64_t reported = 0;
    while (next_record(event, PERF_RECORD_AUX, &record)) {
        assert_int_equal(record.words[0], reported);
        reported += record.words[1];
    }
    assert_int_equal(reported, size);
    bool single_entry = !pmu_number("intel_pt/caps/topa_multiple_entries", 16);
    assert_true(single_entry || record.words[2] == PERF_AUX_FLAG_TRUNCATED);
    assert_true(decode(event.aux, size, 0)->count > 10000);

    event.page->aux_tail = size;
    spin(5000);
    assert_int_equal(event.page->aux_head, size);
    control(event.fd, PERF_EVENT_IOC_ENABLE, 0);
    spin(200000);
    assert_int_equal(event.page->aux_head, 2 * size);
    close_mapped(event);
}

CHECK(tail_inside_a_page_is_overrun)
{
    const size_t size = 16 * KIB;
    struct mapped event = trace_self(PT_BRANCHES_AND_TSC, size, READ_WRITE);
    /* The stop is placed anew at each start: here with the head inside a page of the last region.
     */
    do {
        control(event.fd, PERF_EVENT_IOC_ENABLE, 0);
        spin(50);
        control(event.fd, PERF_EVENT_IOC_DISABLE, 0);
    } while (event.page->aux_head <= size / 2 || event.page->aux_head % PAGE < 2);
    event.page->aux_tail = 1;
    control(event.fd, PERF_EVENT_IOC_ENABLE, 0);
    spin(200000);
    assert_int_equal(event.page->aux_head, size + size / 2);
    close_mapped(event);
}

CHECK(early_stops_are_truncations_with_more_trace_after_them)
{
    const size_t size = 64 * KIB;
    struct perf_event_attr attr = pt_attr(PT_BRANCHES_AND_TSC);
    attr.aux_watermark = size / 4;
    struct mapped event = map_data(open_self(attr), 16 * PAGE);
    assert_int_equal(map_aux(&event, size, READ_WRITE), 0);
    control(event.fd, PERF_EVENT_IOC_ENABLE, 0);
    spin(800000);
    struct record record = { 0 };
    while (record.words[2] != PERF_AUX_FLAG_TRUNCATED)
        assert_true(next_record(event, PERF_RECORD_AUX, &record));
    assert_int_equal(record.words[0] + record.words[1], size / 2);
    assert_int_equal(event.page->aux_head, size);
    close_mapped(event);
}

CHECK(deadlock_awaits_a_clock_event_with_a_limit)
{
    struct perf_event_attr attr = software_attr(PERF_COUNT_SW_CPU_CLOCK);
    attr.sample_period = 100000;
    attr.disabled = 1;
    struct mapped event = map_data(open_self(attr), PAGE);
    control(event.fd, PERF_EVENT_IOC_REFRESH, 1);
    for (struct record record; !next_record(event, PERF_RECORD_SAMPLE, &record);)
        spin(1000);
    close_mapped(event);
}

CHECK(ring_overwrites_for_several_laps)
{
    enum {
        SIZE = 16 * KIB
    };
    struct mapped event = trace_self(PT_BRANCHES_AND_TSC, SIZE, PROT_READ);
    spin(300000);
    control(event.fd, PERF_EVENT_IOC_DISABLE, 0);
    uint64_t head = event.page->aux_head;
    assert_true(head < SIZE);
    assert_int_equal(poll_now(event.fd), 0);
    struct record record = { 0 };
    while (next_record(event, PERF_RECORD_AUX, &record))
        assert_true(record.words[1] == SIZE && record.words[2] == PERF_AUX_FLAG_OVERWRITE);
    assert_int_equal(record.words[0], head);

    static uint8_t unwrapped[SIZE];
    memcpy(mempcpy(unwrapped, event.aux + head, SIZE - head), event.aux, head);
    assert_true(decode(unwrapped, SIZE, 0)->count > 10000);
    close_mapped(event);
}

CHECK(ring_stays_readable_after_its_thread_ends)
{
    struct worker worker;
    worker_start(&worker, spin, 1000);
    struct perf_event_attr attr = pt_attr(PT_BRANCHES_AND_TSC);
    attr.task = 1;
    int fd = open_on(attr, worker.tid, -1, -1);
    assert_int_equal(poll_now(fd), POLLHUP);
    struct mapped event = map_data(fd, 4 * PAGE);
    assert_int_equal(map_aux(&event, 1024 * KIB, READ_WRITE), 0);
    control(fd, PERF_EVENT_IOC_ENABLE, 0);
    assert_int_equal(poll_now(fd), 0);
    worker_finish(&worker);
    assert_int_equal(poll_now(fd), POLLHUP);
    assert_int_equal(poll_now(fd), POLLHUP);
    control(fd, PERF_EVENT_IOC_ENABLE, 0);
    struct record record;
    assert_true(next_record(event, PERF_RECORD_ITRACE_START, &record));
    assert_true(next_record(event, PERF_RECORD_EXIT, &record));
    assert_int_equal((int)record.words[1], worker.tid);
    assert_true(decode(event.aux, event.page->aux_head, 0)->count > 2000);
    close_mapped(event);
}

static void *last_code;

static void map_code(unsigned count)
{
    for (unsigned i = 0; i < count; i++) {
        last_code = mmap(NULL, PAGE, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        munmap(last_code, PAGE);
    }
}

CHECK(device_sends_sideband_to_the_acting_thread_and_reports_losses_late)
{
    struct perf_event_attr attr = software_attr(PERF_COUNT_SW_DUMMY);
    attr.mmap = attr.mmap2 = attr.comm = attr.context_switch = 1;
    struct mapped event = map_data(open_self(attr), PAGE);
    struct worker worker;
    struct record record;
    worker_start(&worker, map_code, 1);
    assert_true(next_record(event, PERF_RECORD_FORK, &record));
    worker_finish(&worker);
    assert_true(next_record(event, PERF_RECORD_SWITCH, &record));
    assert_false(next_record(event, PERF_RECORD_MMAP2, &record));
    prctl(PR_SET_NAME, "renamed");
    assert_true(next_record(event, PERF_RECORD_COMM, &record));
    assert_string_equal((char *)&record.words[1], "renamed");

    map_code(100);
    uint64_t kept = 0;
    while (next_record(event, PERF_RECORD_MMAP2, &record))
        kept++;
    map_code(1);
    assert_true(next_record(event, PERF_RECORD_LOST, &record));
    assert_true(kept < 100 && kept + record.words[1] >= 100);
    assert_true(next_record(event, PERF_RECORD_MMAP2, &record));
    assert_int_equal(record.words[1], (uintptr_t)last_code);
    close_mapped(event);
}
