#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "agent/core/budget.h"

/* A minute of rounds in which all that is allowed is spent. Returns the share of a core used. */
static double spend_greedily(struct pta_budget *budget, double sample_ns, double byte_ns,
                             uint64_t *bytes)
{
    const uint64_t round = PTA_SECOND / 4, minute = 60 * PTA_SECOND;
    double spent = 0;
    for (uint64_t now = round; now <= minute; now += round) {
        struct pta_allowance allowance = pta_budget_allowance(budget, 99, true);
        double samples = budget->host_cores * 99 / 4 * allowance.sampling;
        double trace = allowance.trace_bytes > 0 ? (double)allowance.trace_bytes : 0;
        pta_budget_note_samples(budget, (uint64_t)samples, (uint64_t)(samples * sample_ns));
        pta_budget_note_trace(budget, (uint64_t)trace, (uint64_t)(trace * byte_ns));
        double cost = samples * (sample_ns + PTA_SAMPLE_COST_NS) + trace * byte_ns;
        pta_budget_spend(budget, now, (uint64_t)cost);
        spent += cost;
        *bytes += (uint64_t)trace;
    }
    return (spent - budget->burst) / (double)minute;
}

static void any_load_stays_inside_the_budget_and_its_burst(void **state)
{
    (void)state;
    for (unsigned cores = 1; cores <= 256; cores *= 4) {
        struct pta_budget budget;
        uint64_t bytes = 0;
        pta_budget_init(&budget, 0.02, 0);
        budget.host_cores = cores;
        assert_true(spend_greedily(&budget, 15000, 3, &bytes) <= 0.02);
        assert_true(bytes > 100 * PTA_MIB);
        assert_int_equal(pta_budget_wait_ns(&budget), 0);
    }
}

static void one_busy_core_is_sampled_at_the_full_rate(void **state)
{
    (void)state;
    struct pta_budget budget;
    pta_budget_init(&budget, 0.02, 0);
    budget.host_cores = 1;
    assert_true(pta_budget_allowance(&budget, 99, true).sampling == 1);
}

static void requests_wait_until_a_debt_is_repaid(void **state)
{
    (void)state;
    struct pta_budget budget;
    pta_budget_init(&budget, 0.02, 0);
    pta_budget_spend(&budget, 0, 220 * PTA_MILLISECOND);
    assert_in_range(pta_budget_wait_ns(&budget), PTA_SECOND - 1, PTA_SECOND + 1);
    assert_true(pta_budget_request_bytes(&budget) <= 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_load_stays_inside_the_budget_and_its_burst),
        cmocka_unit_test(one_busy_core_is_sampled_at_the_full_rate),
        cmocka_unit_test(requests_wait_until_a_debt_is_repaid),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
