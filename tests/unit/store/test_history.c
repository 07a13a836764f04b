#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "agent/store/history.h"
#include "decode/base/util.h"

#define HZ UINT64_C(1000)

static struct pta_catalog catalog;

/* One sample, in a stack of its own, for each second from `first` up to `end`. */
static void add_seconds(struct pta_history *history, uint64_t first, uint64_t end)
{
    for (uint64_t second = first; second < end; second++) {
        struct pta_report slice = { .catalog = &catalog,
                                    .from_tsc = second * HZ,
                                    .to_tsc = (second + 1) * HZ };
        slice.origin.timebase.tsc_hz = HZ;
        uint32_t frame = pta_catalog_add_frame(&catalog, &(struct pta_frame){ .address = second });
        pta_report_add_sample(&slice, &(struct pta_stack){ 0, 1, &frame, 1, 1 });
        pta_history_add(history, &slice);
        pta_history_fit(history);
    }
}

static uint64_t samples_since(const struct pta_history *history, uint64_t second)
{
    struct pta_report report = { .catalog = &catalog };
    assert_int_equal(pta_history_read(history, second * HZ, 0, PTA_REPORT_ALL, &report), 0);
    uint64_t samples = 0;
    for (size_t i = 0; i < pta_report_stack_count(&report); i++)
        samples += pta_report_stack(&report, i).samples;
    pta_report_clear(&report);
    return samples;
}

static void recent_spans_are_exact_and_old_ones_close(void **state)
{
    (void)state;
    struct pta_history history = { .total.catalog = &catalog, .limit = PTA_MIB };
    add_seconds(&history, 1, 1001);
    assert_int_equal(samples_since(&history, 0), 1000);
    assert_int_equal(samples_since(&history, 996), 5);
    assert_in_range(samples_since(&history, 701), 270, 330);
    pta_history_free(&history);
    pta_catalog_free(&catalog);
}

static void a_held_span_stays_exact_when_memory_is_short(void **state)
{
    (void)state;
    struct pta_history history = { .total.catalog = &catalog, .limit = 8 * PTA_KIB };
    add_seconds(&history, 1, 100);
    pta_history_hold(&history, 2000 * HZ);
    add_seconds(&history, 100, 1100);
    assert_int_equal(samples_since(&history, 100), 1000);
    assert_int_equal(samples_since(&history, 0), 1099);
    assert_true(pta_pool_size(&history.total.stacks) <= history.limit);
    pta_history_free(&history);
    pta_catalog_free(&catalog);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(recent_spans_are_exact_and_old_ones_close),
        cmocka_unit_test(a_held_span_stays_exact_when_memory_is_short),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
