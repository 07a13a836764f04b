#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "agent/store/sample_log.h"
#include "decode/base/util.h"

#define DEPTH 18

struct run {
    uint64_t count, last_tsc;
};

static void follow(const struct pta_logged_sample *sample, void *context)
{
    struct run *run = context;
    assert_true(!run->count++ || sample->tsc == run->last_tsc + 1);
    run->last_tsc = sample->tsc;
}

/* Adds samples up to the TSC `last`, and returns the log's unbroken run of them. */
static struct run add_until(struct pta_sample_log *log, uint64_t last, uint64_t *evictions)
{
    struct run before = { 0 }, after = { 0 };
    pta_sample_log_each(log, follow, &before);
    for (uint64_t tsc = before.last_tsc + 1; tsc <= last; tsc++)
        pta_sample_log_add(log, DEPTH, evictions)->tsc = tsc;
    pta_sample_log_each(log, follow, &after);
    assert_int_equal(after.last_tsc, last);
    return after;
}

static void memory_levels_off_long_before_samples_are_dropped(void **state)
{
    (void)state;
    struct pta_sample_log log = { .limit = 2 * PTA_MIB };
    uint64_t evictions = 0, room = log.limit / pta_logged_sample_size(DEPTH);
    add_until(&log, 100, &evictions);
    assert_true(log.bytes <= log.limit / 32);
    add_until(&log, room / 10, &evictions);
    size_t level = log.bytes;
    assert_in_range(level, log.limit, log.limit + log.limit / 32);
    assert_int_equal(add_until(&log, room * 9 / 10, &evictions).count, room * 9 / 10);
    assert_int_equal(evictions, 0);
    assert_in_range(add_until(&log, room * 3, &evictions).count, room * 9 / 10, room * 11 / 10);
    assert_true(evictions > 0 && log.bytes == level);
    pta_sample_log_free(&log);
}

static void a_log_of_one_block_starts_it_afresh(void **state)
{
    (void)state;
    struct pta_sample_log log = { .limit = 1 };
    uint64_t evictions = 0;
    assert_in_range(add_until(&log, 1000, &evictions).count, 1, 999);
    pta_sample_log_free(&log);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(memory_levels_off_long_before_samples_are_dropped),
        cmocka_unit_test(a_log_of_one_block_starts_it_afresh),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
