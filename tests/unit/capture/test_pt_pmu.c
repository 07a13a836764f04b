#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <errno.h>

#include "agent/capture/pt_pmu.h"

static const struct pta_pt_pmu skylake = {
    .type = 8,
    .terms = { { 0, 1 << 0 },
               { 0, 1 << 13 },
               { 0, 1 << 10 },
               { 0, 1 << 9 },
               { 0, 0xf << 14 },
               { 0, 1 << 1 },
               { 0, 0xf << 19 },
               { 0, 0xf << 24 } },
    .psb_periods = 0x3f,
    .mtc_periods = 0x249,
    .cyc_thresholds = 0x3fff,
};

static uint64_t config_of(const struct pta_pt_pmu *pmu, struct pta_trace_settings settings)
{
    struct pta_pt_setup setup;
    assert_int_equal(pta_pt_pmu_configure(pmu, &settings, &setup, NULL), 0);
    return setup.config;
}

static void timings_give_the_configs_of_perf_and_magic_trace(void **state)
{
    (void)state;
    assert_int_equal(
        config_of(&skylake, (struct pta_trace_settings){ 0, -1, true, PTA_TIMING_AUTO }),
        0x300e601);
    assert_int_equal(
        config_of(&skylake, (struct pta_trace_settings){ 0, -1, true, PTA_TIMING_FINE }),
        0x3082603);
    assert_int_equal(
        config_of(&skylake, (struct pta_trace_settings){ 0, 5, false, PTA_TIMING_AUTO }),
        0x5002001);
}

static void a_small_ring_gets_a_shorter_psb_period(void **state)
{
    (void)state;
    assert_int_equal(
        config_of(&skylake, (struct pta_trace_settings){ 4096, -1, true, PTA_TIMING_OFF }), 0x2401);
}

static void what_the_cpu_lacks_is_refused_with_the_valid_values(void **state)
{
    (void)state;
    struct pta_pt_pmu broadwell = skylake;
    broadwell.psb_periods = 1;
    broadwell.mtc_periods = broadwell.cyc_thresholds = 0;
    assert_int_equal(
        config_of(&broadwell, (struct pta_trace_settings){ 0, -1, true, PTA_TIMING_AUTO }), 0x2401);

    struct pta_pt_setup setup;
    struct pta_error error;
    struct pta_trace_settings settings = { 0, 6, true, PTA_TIMING_AUTO };
    assert_int_equal(pta_pt_pmu_configure(&skylake, &settings, &setup, &error), -EINVAL);
    assert_string_equal(error.remedy, "valid values: 0, 1, 2, 3, 4, 5");
    settings = (struct pta_trace_settings){ 0, -1, true, PTA_TIMING_FINE };
    assert_int_equal(pta_pt_pmu_configure(&broadwell, &settings, &setup, &error), -EINVAL);
    assert_string_equal(error.remedy, "valid values: auto, off");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(timings_give_the_configs_of_perf_and_magic_trace),
        cmocka_unit_test(a_small_ring_gets_a_shorter_psb_period),
        cmocka_unit_test(what_the_cpu_lacks_is_refused_with_the_valid_values),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
