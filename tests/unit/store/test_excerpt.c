/* Which windows an answer lists. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "agent/store/excerpt.h"
#include "decode/base/util.h"

#define FULL_RING (512 * PTA_KIB)

/* Each of a thread of its own, the oldest first. Their bytes are never read. */
static const size_t sizes[] = { PTA_KIB, FULL_RING, FULL_RING, FULL_RING, PTA_KIB, FULL_RING };

static void expect(struct pta_query query, const char *expected_tids)
{
    struct pta_kept_window windows[PTA_COUNT(sizes)];
    struct pta_window_entry entries[PTA_COUNT(sizes)];
    for (size_t i = 0; i < PTA_COUNT(sizes); i++) {
        windows[i] = (struct pta_kept_window){
            .users = 1, .number = i, .tid = (int32_t)i + 1, .end_tsc = i + 1, .bytes.size = sizes[i]
        };
        entries[i] = (struct pta_window_entry){ .kept = &windows[i] };
    }
    const struct pta_window_log log = { .entries = { entries, PTA_COUNT(entries) } };
    struct pta_excerpt excerpt;
    assert_int_equal(pta_excerpt_take(&excerpt, &(struct pta_sample_log){ 0 }, &log, &query), 0);
    char tids[PTA_COUNT(sizes) + 1] = "", *end = tids;
    pta_array_each (window, &excerpt.windows)
        *end++ = (char)('0' + (*window)->tid);
    pta_excerpt_free(&excerpt);
    assert_string_equal(tids, expected_tids);
}

static void by_default_two_full_rings_and_the_quiet_threads(void **state)
{
    (void)state;
    expect((struct pta_query){ .limit = 10000 }, "1456");
}

static void a_thread_a_span_or_a_larger_limit_reaches_the_others(void **state)
{
    (void)state;
    expect((struct pta_query){ .limit = 10000, .tid = 2 }, "2");
    expect((struct pta_query){ .limit = 10000, .from_tsc = 2 }, "23456");
    expect((struct pta_query){ .limit = 100000 }, "123456");
    expect((struct pta_query){ 0 }, "123456");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(by_default_two_full_rings_and_the_quiet_threads),
        cmocka_unit_test(a_thread_a_span_or_a_larger_limit_reaches_the_others),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
