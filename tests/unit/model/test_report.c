#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "decode/base/util.h"
#include "decode/model/report.h"

static void every_duration_lies_inside_its_bucket(void **state)
{
    (void)state;
    for (uint64_t ns = 0; ns < UINT64_MAX / 2; ns += ns / 37 + 1) {
        uint32_t bucket = pta_histogram_bucket(ns);
        assert_in_range(ns, pta_histogram_low(bucket), pta_histogram_high(bucket));
        assert_true(pta_histogram_high(bucket) - pta_histogram_low(bucket) <= ns / 16);
    }
    assert_int_equal(pta_histogram_bucket(UINT64_MAX), PTA_HISTOGRAM_BUCKETS - 1);
}

static void a_percentile_that_cut_calls_could_change_is_unknown(void **state)
{
    (void)state;
    struct pta_histogram whole = { 0 }, cut = { 0 };
    pta_histogram_add(&whole, pta_histogram_bucket(10), 97);
    pta_histogram_add(&cut, pta_histogram_bucket(5), 3);
    uint64_t ns;
    assert_true(pta_histogram_quantile(&whole, &cut, 0.5, &ns));
    assert_int_equal(ns, 10);
    assert_false(pta_histogram_quantile(&whole, &cut, 0.99, &ns));
    assert_true(pta_histogram_quantile(&whole, NULL, 0.99, &ns));
    pta_histogram_free(&whole);
    pta_histogram_free(&cut);
}

static uint32_t frame_of(struct pta_catalog *catalog, const char *name, uint64_t address)
{
    struct pta_frame frame = { address,
                               .function = pta_catalog_add_function(catalog, name, "m", false) };
    return pta_catalog_add_frame(catalog, &frame);
}

static const struct pta_function_stats *row(struct pta_report *report, const char *name)
{
    return pta_report_function(report, pta_catalog_add_function(report->catalog, name, "m", false));
}

static void recursion_counts_once_and_merges_by_name(void **state)
{
    (void)state;
    struct pta_catalog first = { 0 }, second = { 0 };
    struct pta_report from = { .catalog = &first }, to = { .catalog = &second };
    frame_of(&second, "shifts_the_numbers", 9);
    const uint32_t frames[] = { frame_of(&first, "main", 1), frame_of(&first, "walk", 2),
                                frame_of(&first, "walk", 3) };
    assert_int_equal(pta_report_add_sample(&from, &(struct pta_stack){ 0, 3, frames, 1, 100 }), 0);
    assert_int_equal(pta_report_merge(&to, &from, PTA_REPORT_ALL), 0);
    assert_int_equal(pta_report_merge(&to, &from, PTA_REPORT_ALL), 0);

    assert_int_equal(row(&to, "walk")->cpu_total_ns, 200);
    assert_int_equal(row(&to, "walk")->cpu_self_ns, 200);
    assert_int_equal(row(&to, "main")->cpu_self_ns, 0);
    assert_int_equal(pta_report_stack_count(&to), 1);
    assert_int_equal(pta_catalog_frame(&second, pta_report_stack(&to, 0).frames[2])->address, 3);
    pta_report_clear(&from);
    pta_report_clear(&to);
    pta_catalog_free(&first);
    pta_catalog_free(&second);
}

static void assert_halved(uint64_t weight_step)
{
    struct pta_catalog catalog = { 0 };
    struct pta_report report = { .catalog = &catalog };
    for (uint64_t i = 1; i <= 100; i++) {
        uint32_t frame = frame_of(&catalog, "f", i);
        pta_report_add_sample(&report, &(struct pta_stack){ 0, 1, &frame, 1, 1 + i * weight_step });
    }
    assert_int_equal(pta_report_coarsen(&report), 0);
    uint64_t total = 0;
    for (size_t i = 0; i < pta_report_stack_count(&report); i++)
        total += pta_report_stack(&report, i).cpu_ns;
    assert_int_equal(total, 100 + 5050 * weight_step);
    assert_int_equal(pta_report_stack_count(&report), 50);
    pta_report_clear(&report);
    pta_catalog_free(&catalog);
}

static void coarsening_keeps_the_total_and_half_of_even_a_flat_profile(void **state)
{
    (void)state;
    assert_halved(1);
    assert_halved(0);
}

/* Against the formulas of linux/perf_event.h, with a zero that stands for a negative number. */
static void perf_time_holds_above_2_to_the_56(void **state)
{
    (void)state;
    const struct pta_perf_time time = { UINT64_C(0) - 123456789012, 827193000, 31 };
    for (uint64_t tsc = UINT64_C(1) << 40; tsc < UINT64_C(1) << 63; tsc += tsc / 3 + 1) {
        uint64_t ns = time.zero + (tsc >> 31) * time.mult + ((tsc & INT32_MAX) * time.mult >> 31);
        assert_int_equal(pta_perf_time_from_tsc(&time, tsc), ns);
        assert_in_range(pta_perf_time_to_tsc(&time, ns), tsc - 3, tsc);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_duration_lies_inside_its_bucket),
        cmocka_unit_test(a_percentile_that_cut_calls_could_change_is_unknown),
        cmocka_unit_test(recursion_counts_once_and_merges_by_name),
        cmocka_unit_test(coarsening_keeps_the_total_and_half_of_even_a_flat_profile),
        cmocka_unit_test(perf_time_holds_above_2_to_the_56),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
