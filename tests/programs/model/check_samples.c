/* Clock samples and breakpoints. */
#include "tests/programs/model/perf.h"
#include "tests/programs/model/workload.h"

#include <asm/perf_regs.h>
#include <linux/hw_breakpoint.h>
#include <sys/epoll.h>
#include <time.h>
#include <x86intrin.h>

static uint64_t now_ns(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

static void spin_for(unsigned milliseconds)
{
    uint64_t end = now_ns(CLOCK_THREAD_CPUTIME_ID) + milliseconds * 1000000ULL;
    while (now_ns(CLOCK_THREAD_CPUTIME_ID) < end)
        spin(100000);
}

static struct perf_event_attr clock_attr(uint64_t period)
{
    struct perf_event_attr attr = software_attr(PERF_COUNT_SW_CPU_CLOCK);
    attr.sample_period = period;
    attr.sample_type = PERF_SAMPLE_TID | PERF_SAMPLE_TIME;
    return attr;
}

static uint64_t only_sample_time(struct mapped event)
{
    control(event.fd, PERF_EVENT_IOC_REFRESH, 1);
    spin_for(5);
    struct record record;
    assert_true(next_record(event, PERF_RECORD_SAMPLE, &record));
    uint64_t time = record.words[1];
    assert_false(next_record(event, PERF_RECORD_SAMPLE, &record));
    return time;
}

CHECK(clock_samples_once_after_refresh_by_either_clock)
{
    struct perf_event_attr attr = clock_attr(50000);
    attr.disabled = 1;
    struct mapped event = map_data(open_self(attr), PAGE);
    assert_true(event.page->cap_user_time_zero);
    uint64_t before = page_time(event.page, __rdtsc()), time = only_sample_time(event);
    assert_in_range(time, before, page_time(event.page, __rdtsc()));
    close_mapped(event);

    attr.use_clockid = 1;
    attr.clockid = CLOCK_MONOTONIC_RAW;
    event = map_data(open_self(attr), PAGE);
    assert_false(event.page->cap_user_time_zero);
    before = now_ns(CLOCK_MONOTONIC_RAW);
    time = only_sample_time(event);
    assert_in_range(time, before, now_ns(CLOCK_MONOTONIC_RAW));
    close_mapped(event);
}

CHECK(clock_events_on_each_cpu_follow_a_new_thread)
{
    enum {
        MILLISECONDS = 100
    };
    struct perf_event_attr attr = clock_attr(1000000);
    attr.inherit = attr.inherit_thread = 1;
    int cpus = (int)sysconf(_SC_NPROCESSORS_ONLN), samples = 0;
    struct mapped events[cpus];
    for (int cpu = 0; cpu < cpus; cpu++)
        events[cpu] = map_data(open_on(attr, 0, cpu, -1), 2 * PAGE);
    struct worker worker;
    worker_start(&worker, spin_for, MILLISECONDS);
    worker_finish(&worker);
    for (int cpu = 0; cpu < cpus; cpu++) {
        for (struct record record; next_record(events[cpu], PERF_RECORD_SAMPLE, &record);)
            samples += (int)(record.words[0] >> 32) == worker.tid;
        close_mapped(events[cpu]);
    }
    assert_in_range(samples, MILLISECONDS / 2, MILLISECONDS * 3 / 2);
}

static sem_t watching;
static volatile uint64_t woken_for;

static void wait_in_own_table(unsigned tid)
{
    close_range(0, ~0U, CLOSE_RANGE_UNSHARE);
    struct perf_event_attr attr = clock_attr(100000);
    attr.wakeup_events = 3;
    struct mapped event = map_data(open_on(attr, (int)tid, -1, -1), PAGE);
    int epoll = epoll_create1(0);
    struct epoll_event entry = { .events = EPOLLIN, .data.u64 = 77 };
    epoll_ctl(epoll, EPOLL_CTL_ADD, event.fd, &entry);
    sem_post(&watching);
    bool woken = epoll_wait(epoll, &entry, 1, -1) == 1 && entry.events == EPOLLIN;
    close_mapped(event);
    woken_for = woken ? entry.data.u64 : 1;
}

CHECK(device_wakes_a_thread_with_its_own_descriptor_table)
{
    struct worker worker;
    sem_init(&watching, 0, 0);
    worker_start(&worker, wait_in_own_table, (unsigned)gettid());
    sem_post(&worker.go);
    sem_wait(&watching);
    while (!woken_for)
        spin(1000);
    worker_finish(&worker);
    assert_int_equal(woken_for, 77);
}

CHECK(device_has_four_breakpoints_with_true_registers_and_stack)
{
    struct perf_event_attr attr = software_attr(0);
    attr.type = PERF_TYPE_BREAKPOINT;
    attr.bp_type = HW_BREAKPOINT_X;
    attr.bp_len = sizeof(long);
    attr.bp_addr = (uintptr_t)leaf;
    attr.sample_period = 1;
    attr.sample_type = PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER;
    attr.sample_regs_user = 1 << PERF_REG_X86_DI | 1 << PERF_REG_X86_IP;
    attr.sample_stack_user = 8;
    leaf(0);
    struct mapped event = map_data(open_self(attr), PAGE);
    spin(1);
    struct record record;
    assert_true(next_record(event, PERF_RECORD_SAMPLE, &record));
    assert_int_equal(record.words[2], (uintptr_t)leaf);
    assert_in_range(record.words[4], (uintptr_t)spin, (uintptr_t)spin + 128);
    event.page->data_tail = event.page->data_head;

    attr.bp_addr = (uintptr_t)spin;
    control(event.fd, PERF_EVENT_IOC_MODIFY_ATTRIBUTES, (uintptr_t)&attr);
    spin(42);
    assert_true(next_record(event, PERF_RECORD_SAMPLE, &record));
    assert_int_equal(record.words[1], 42);
    assert_false(next_record(event, PERF_RECORD_SAMPLE, &record));

    int others[] = { open_self(attr), open_self(attr), open_self(attr) };
    assert_int_equal(open_self(attr), -ENOSPC);
    for (int i = 0; i < 3; i++)
        assert_int_equal(close(others[i]), 0);
    close_mapped(event);
}
