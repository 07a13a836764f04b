#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "agent/clock/clock.h"
#include "decode/base/now.h"

static void run_at(struct pta_clock *clock, struct pta_clock_pair *now, uint64_t hz, int seconds)
{
    for (int i = 0; i < seconds; i++) {
        now->tsc += hz;
        now->ns += PTA_SECOND;
        pta_clock_calibrate(clock, *now);
    }
}

static void the_rate_follows_drift_above_2_to_the_56(void **state)
{
    (void)state;
    struct pta_clock clock = { 0 };
    struct pta_clock_pair now = { UINT64_C(3) << 60, 5 };
    run_at(&clock, &now, 3000000000, 100);
    assert_int_equal(clock.timebase.tsc_hz, 3000000000);
    run_at(&clock, &now, 3000090000, 70);
    assert_int_equal(clock.timebase.tsc_hz, 3000090000);
    assert_int_equal(pta_clock_record_tsc(&clock, now.ns - PTA_SECOND), now.tsc - 3000090000);
}

static void a_suspend_does_not_bend_the_rate(void **state)
{
    (void)state;
    struct pta_clock clock = { 0 };
    struct pta_clock_pair now = { 1000, 5 };
    run_at(&clock, &now, 2000000000, 5);
    now.tsc += UINT64_C(2000000000) * 3600;
    run_at(&clock, &now, 2000000000, 2);
    assert_int_equal(clock.timebase.tsc_hz, 2000000000);
}

/* The sleep may take any time; what counts is that the two clocks agree on it. */
static void a_sleep_measures_the_same_by_tsc_and_by_the_raw_clock(void **state)
{
    (void)state;
    struct pta_clock clock = { 0 };
    pta_clock_open(&clock, true);
    nanosleep(&(struct timespec){ .tv_nsec = 100000000 }, NULL);
    pta_clock_update(&clock);

    uint64_t earliest = pta_clock_ns(CLOCK_MONOTONIC_RAW), start = pta_now_tsc();
    uint64_t latest = pta_clock_ns(CLOCK_MONOTONIC_RAW);
    nanosleep(&(struct timespec){ .tv_sec = 1 }, NULL);
    uint64_t shortest = pta_clock_ns(CLOCK_MONOTONIC_RAW) - latest, end = pta_now_tsc();
    uint64_t longest = pta_clock_ns(CLOCK_MONOTONIC_RAW) - earliest;

    uint64_t measured = pta_ticks_to_ns(&clock.timebase, end - start);
    print_message("by TSC %lu ns; by the raw clock %lu to %lu ns\n", measured, shortest, longest);
    assert_in_range(measured, shortest - 50 * PTA_MICROSECOND, longest + 50 * PTA_MICROSECOND);
    pta_clock_close(&clock);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_rate_follows_drift_above_2_to_the_56),
        cmocka_unit_test(a_suspend_does_not_bend_the_rate),
        cmocka_unit_test(a_sleep_measures_the_same_by_tsc_and_by_the_raw_clock),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
