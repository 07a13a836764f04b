/* The packets, judged by libipt. Needs --truth $TRUTH --truth-traced. */
#include "tests/programs/model/judge.h"
#include "tests/programs/model/perf.h"
#include "tests/programs/model/workload.h"

#include <link.h>
#include <stdio.h>
#include <stdlib.h>

#define TSC_PACKET_BITS ((1ULL << 56) - 1)
#define LONG_TNT_BRANCHES 47

struct traced {
    const struct steps *decoded, *truth;
};

static struct traced trace(void (*job)(unsigned), unsigned amount, uint64_t config,
                           const char *filter)
{
    struct worker worker;
    worker_start(&worker, job, amount);
    struct mapped event = map_data(open_on(pt_attr(config), worker.tid, -1, -1), 256 * KIB);
    assert_int_equal(map_aux(&event, 8192 * KIB, READ_WRITE), 0);
    struct perf_event_attr clock = software_attr(PERF_COUNT_SW_CPU_CLOCK);
    clock.sample_period = 100000;
    int sampler = open_on(clock, worker.tid, -1, event.fd);
    control(sampler, PERF_EVENT_IOC_SET_OUTPUT, (uintptr_t)event.fd);
    if (filter)
        control(event.fd, PERF_EVENT_IOC_SET_FILTER, (uintptr_t)filter);
    control(event.fd, PERF_EVENT_IOC_ENABLE, 0);
    worker_finish(&worker);
    struct traced result = { decode(event.aux, event.page->aux_head, config),
                             read_truth(worker.tid) };
    close(sampler);
    close_mapped(event);
    return result;
}

/* A step has the time of its packet's first branch. How long ago that was depends on the speed of
 * this machine, so it is counted in steps. */
static bool is_timely(uint64_t tsc, const struct steps *truth, size_t index, uint64_t tolerance)
{
    size_t first = index > LONG_TNT_BRANCHES ? index - LONG_TNT_BRANCHES : 0;
    return tsc + tolerance >= (truth->at[first].tsc & TSC_PACKET_BITS) &&
           tsc <= (truth->at[index].tsc & TSC_PACKET_BITS) + tolerance;
}

/* Each true step must be decoded, in order, and only interrupts may come between. Returns how
 * many of them libipt dates within `tolerance` ticks. */
static size_t match(struct traced traced, uint64_t tolerance)
{
    size_t next = 0, timely = 0;
    for (size_t i = 0; i < traced.decoded->count; i++) {
        const struct truth_record *seen = &traced.decoded->at[i], *real = &traced.truth->at[next];
        if (next < traced.truth->count && seen->kind == real->kind && seen->from == real->from) {
            timely += is_timely(seen->tsc, traced.truth, next, tolerance);
            next++;
        } else if (seen->kind != TRUTH_SAMPLE) {
            fail_msg("step %zu is at %lx, but was decoded at %lx", next, real->from, seen->from);
        }
    }
    assert_int_equal(next, traced.truth->count);
    assert_true(next > 5000);
    return timely;
}

static void check_timed_stream(uint64_t config, uint64_t tolerance)
{
    if (!pmu_number("intel_pt/caps/mtc", 16))
        skip();
    struct traced traced = trace(run_workload, 12, config, NULL);
    assert_true(match(traced, tolerance) > traced.truth->count * 9 / 10);
}

CHECK(stream_without_timing_has_the_true_calls_and_samples)
{
    match(trace(run_workload, 12, PT_BRANCHES_AND_TSC, NULL), 0);
}

CHECK(stream_without_return_compression_has_them_too)
{
    match(trace(run_workload, 12, PT_BRANCHES_AND_TSC | 1 << 11, NULL), 0);
}

CHECK(stream_with_mtc_dates_them)
{
    check_timed_stream(PT_PERF_DEFAULT, 3000);
}

CHECK(stream_with_cyc_dates_them_closely)
{
    check_timed_stream(PT_MAGIC_TRACE, 500);
}

CHECK(overflows_lose_only_what_the_truth_says)
{
    struct traced traced = trace(run_workload, 12, PT_PERF_DEFAULT & ~(0xfULL << 24), NULL);
    assert_true(traced.decoded->overflows > 3);
    /* Direct calls just before an overflow leave no packet. */
    size_t decoded = 0, real = 0;
    for (size_t i = 0; i < traced.decoded->count; i++)
        decoded += traced.decoded->at[i].kind == TRUTH_RETURN;
    for (size_t i = 0; i < traced.truth->count; i++)
        real += traced.truth->at[i].kind == TRUTH_RETURN;
    assert_in_range(decoded, real - traced.decoded->overflows, real);
}

static void assert_only_leaf_is_traced(const char *filter)
{
    struct traced traced = trace(spin, 1000, PT_PERF_DEFAULT, filter);
    size_t decoded = 0, real = 0;
    for (size_t i = 0; i < traced.decoded->count; i++) {
        assert_in_range(traced.decoded->at[i].from, (uintptr_t)leaf, (uintptr_t)leaf + 15);
        decoded += traced.decoded->at[i].kind == TRUTH_RETURN;
    }
    for (size_t i = 0; i < traced.truth->count; i++)
        real += traced.truth->at[i].kind == TRUTH_RETURN &&
                traced.truth->at[i].from - (uintptr_t)leaf < 16;
    assert_true(real >= 1000);
    assert_int_equal(decoded, real);
}

CHECK(filter_by_file_traces_only_its_range)
{
    Dl_info program;
    assert_true(dladdr((void *)leaf, &program));
    char filter[PAGE];
    snprintf(filter, sizeof filter, "filter 0x%tx/0x10@%s",
             (char *)leaf - (char *)program.dli_fbase, program.dli_fname);
    assert_only_leaf_is_traced(filter);
}

CHECK(filter_by_address_traces_only_its_range)
{
    char filter[PAGE];
    snprintf(filter, sizeof filter, "filter %p/0x10", (void *)leaf);
    assert_only_leaf_is_traced(filter);
}
