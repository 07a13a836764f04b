#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "decode/base/units.h"
#include "decode/base/util.h"

static void sizes_are_read_as_people_type_them(void **state)
{
    (void)state;
    static const char *const same[] = { "64M",    "64mb",    "64 MiB",  " 64Mi\r\n",
                                        "65536k", "0.0625G", "67108864" };
    static const char *const wrong[] = { "",     "M",   "-1M",          "64MM",
                                         "6 4M", "1e3", "99999999999G", "1.2.3" };
    uint64_t bytes;
    for (size_t i = 0; i < PTA_COUNT(same); i++) {
        assert_true(pta_parse_size(same[i], &bytes));
        assert_int_equal(bytes, 64 * PTA_MIB);
    }
    for (size_t i = 0; i < PTA_COUNT(wrong); i++)
        assert_false(pta_parse_size(wrong[i], &bytes));
}

static void durations_need_a_unit_unless_one_is_implied(void **state)
{
    (void)state;
    static const char *const same[] = {
        "500ms", "0.5s", ".5 S", "500000us", "500000\u00b5s", "0.5"
    };
    uint64_t ns;
    for (size_t i = 0; i < PTA_COUNT(same); i++) {
        assert_true(pta_parse_duration(same[i], PTA_SECOND, &ns));
        assert_int_equal(ns, 500 * PTA_MILLISECOND);
    }
    assert_false(pta_parse_duration("5", 0, &ns));
    assert_true(pta_parse_duration("0", 0, &ns));
}

static void a_bare_share_above_one_is_refused(void **state)
{
    (void)state;
    double share;
    assert_true(pta_parse_share(" 2 %", &share) && share == 0.02);
    assert_true(pta_parse_share("0.02", &share) && share == 0.02);
    assert_false(pta_parse_share("2", &share));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sizes_are_read_as_people_type_them),
        cmocka_unit_test(durations_need_a_unit_unless_one_is_implied),
        cmocka_unit_test(a_bare_share_above_one_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
