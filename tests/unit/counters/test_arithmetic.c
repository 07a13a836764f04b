#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "agent/counters/tally.h"
#include "agent/counters/topdown.h"
#include "agent/include/ptagent.h"

#define MS PTA_MILLISECOND

static struct pta_topdown_recipe recipe_of(enum pta_topdown_method method)
{
    struct pta_topdown_recipe recipe = { .method = method };
    for (size_t i = 0; i < PTA_TOPDOWN_INPUTS; i++)
        recipe.inputs[i].scale = 1;
    return recipe;
}

static void assert_percentages(const struct pta_topdown_recipe *recipe, const double *counts,
                               size_t inputs, const int *expected, size_t categories)
{
    struct pta_topdown topdown;
    assert_true(pta_topdown_compute(recipe, counts, inputs, &topdown));
    assert_int_equal(topdown.count, categories);
    for (size_t i = 0; i < categories; i++)
        assert_in_range(topdown.shares[i] * 1e6 + 1, expected[i] * 10000, expected[i] * 10000 + 1);
}

static void metric_events_are_shares_of_slots(void **state)
{
    (void)state;
    const struct pta_topdown_recipe recipe = recipe_of(PTA_TOPDOWN_METRICS);
    /* Memory bound is rounded past its whole. */
    const double counts[] = { 2000, 800, 200, 400, 600, 200, 160, 300, 608 };
    const int expected[] = { 40, 10, 20, 30, 10, 30, 8, 2, 15, 5, 30, 0 };
    assert_percentages(&recipe, counts, 9, expected, 12);
    assert_percentages(&recipe, counts, 5, expected, 4);
    struct pta_topdown topdown;
    assert_false(pta_topdown_compute(&recipe, counts, 4, &topdown));
    assert_false(pta_topdown_compute(&recipe, (double[5]){ 0 }, 5, &topdown));
}

static void atom_events_are_shares_of_their_sum(void **state)
{
    (void)state;
    const struct pta_topdown_recipe recipe = recipe_of(PTA_TOPDOWN_ATOM);
    assert_percentages(&recipe, (double[]){ 750, 250, 600, 900 }, 4, (int[]){ 30, 10, 24, 36 }, 4);
}

static void older_cores_count_cycles_that_are_scaled_to_slots(void **state)
{
    (void)state;
    struct pta_topdown_recipe recipe = recipe_of(PTA_TOPDOWN_BUBBLES);
    recipe.inputs[0].scale = recipe.inputs[4].scale = 4;
    assert_percentages(&recipe, (double[]){ 500, 800, 400, 920, 20 }, 5, (int[]){ 40, 10, 20, 30 },
                       4);
    /* Multiplexing can show fewer issued than retired, or more than there were slots. */
    assert_percentages(&recipe, (double[]){ 500, 800, 400, 700, 0 }, 5, (int[]){ 40, 0, 20, 40 },
                       4);
    assert_percentages(&recipe, (double[]){ 500, 1600, 300, 2000, 0 }, 5, (int[]){ 80, 5, 15, 0 },
                       4);
}

static void each_stretch_is_scaled_by_its_own_share(void **state)
{
    (void)state;
    struct pta_tally tally = { 0 };
    pta_tally_add(&tally, &(struct pta_gain){ 1000, 100 * MS, 100 * MS });
    pta_tally_add(&tally, &(struct pta_gain){ 10, 100 * MS, 25 * MS });
    assert_int_equal(tally.count, 1040);
    assert_int_equal(tally.running_ns, 125 * MS);
    pta_tally_add(&tally, &(struct pta_gain){ UINT64_C(1) << 60, 2000000 * MS, 1000000 * MS });
    assert_int_equal(tally.count, 1040 + (UINT64_C(1) << 61));
}

static void a_moment_on_the_pmu_does_not_stand_for_a_long_wait(void **state)
{
    (void)state;
    struct pta_tally tally = { 0 };
    pta_tally_add(&tally, &(struct pta_gain){ 0, 500 * MS, 0 });
    assert_int_equal(tally.running_ns, 0);
    pta_tally_add(&tally, &(struct pta_gain){ 7, 400 * MS, MS });
    assert_int_equal(tally.count, 7);
    pta_tally_add(&tally, &(struct pta_gain){ 93, 100 * MS, 99 * MS });
    assert_int_equal(tally.count, 1000);
}

static void a_pmc_is_sign_extended_from_its_width(void **state)
{
    (void)state;
    const int64_t half = INT64_C(1) << 47;
    assert_int_equal(ptagent_pmc_value_(half - 1, (uint64_t)half + 1, 48), 0);
    assert_int_equal(ptagent_pmc_value_(1000, 0xffffffffffff, 48), 999);
    assert_int_equal(ptagent_pmc_value_(1000, 5, 48), 1005);
    assert_int_equal(ptagent_pmc_value_(1000, 0xabcd000000000005, 48), 1005);
    assert_int_equal(ptagent_pmc_value_(1000, 0xffffffff00, 40), 744);
    assert_int_equal(ptagent_pmc_value_(1000, UINT64_MAX, 64), 999);
}

static void a_pages_age_does_not_overflow_with_a_high_tsc(void **state)
{
    (void)state;
    struct perf_event_mmap_page page = { .time_shift = 31, .time_mult = 827189641 };
    for (uint64_t tsc = 12345; tsc < UINT64_C(1) << 62; tsc = tsc * 3 + 1) {
        page.time_offset = 777 - pta_scale(tsc, page.time_mult, UINT64_C(1) << page.time_shift);
        assert_int_equal(ptagent_page_age_(&page, tsc), 777);
    }
}

static void the_header_scales_between_two_readings(void **state)
{
    (void)state;
    const struct ptagent_reading before = { 100, 50, 50 };
    assert_true(ptagent_counted(&before, &(struct ptagent_reading){ 130, 50, 50 }) == 30);
    assert_true(ptagent_counted(&before, &(struct ptagent_reading){ 130, 90, 60 }) == 120);
    assert_true(ptagent_counted(&before, &(struct ptagent_reading){ 100, 90, 50 }) == -1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(metric_events_are_shares_of_slots),
        cmocka_unit_test(atom_events_are_shares_of_their_sum),
        cmocka_unit_test(older_cores_count_cycles_that_are_scaled_to_slots),
        cmocka_unit_test(each_stretch_is_scaled_by_its_own_share),
        cmocka_unit_test(a_moment_on_the_pmu_does_not_stand_for_a_long_wait),
        cmocka_unit_test(a_pmc_is_sign_extended_from_its_width),
        cmocka_unit_test(a_pages_age_does_not_overflow_with_a_high_tsc),
        cmocka_unit_test(the_header_scales_between_two_readings),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
