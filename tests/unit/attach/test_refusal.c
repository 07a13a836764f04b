#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <errno.h>
#include <string.h>

#include "agent/attach/cargo.h"
#include "agent/attach/refusal.h"

static void yama_names_the_setting_unless_it_cannot_be_changed(void **state)
{
    (void)state;
    struct pta_error error;
    assert_int_equal(pta_check_yama(0, false, &error), 0);
    for (int scope = 1; scope <= 2; scope++) {
        assert_int_equal(pta_check_yama(scope, true, &error), 0);
        assert_int_equal(pta_check_yama(scope, false, &error), -EPERM);
        assert_non_null(strstr(error.remedy, "kernel.yama.ptrace_scope=0"));
    }
    assert_int_equal(pta_check_yama(3, true, &error), -EPERM);
    assert_non_null(strstr(error.remedy, "ptagent run"));
}

static void shadow_stack_is_refused(void **state)
{
    (void)state;
    struct pta_task task = { .state = 'R' };
    assert_int_equal(pta_check_state(&task, NULL), 0);
    task.has_shadow_stack = true;
    assert_int_equal(pta_check_state(&task, NULL), -ENOTSUP);
}

static void glibc_versions_compare_as_numbers_and_stay_in_bounds(void **state)
{
    (void)state;
    static const char names[] = "GLIBC_2.2.5\0GLIBC_2.17\0GLIBC_2.9\0GLIBC_PRIVATE\0GLIBC_2.34";
    assert_int_equal(pta_glibc_of_strings(names, sizeof names), 34);
    assert_int_equal(pta_glibc_of_strings(names, sizeof names - 2), 17);
    assert_int_equal(pta_glibc_of_strings(names, 4), 0);
    assert_int_equal(pta_glibc_of_file("/no/such/file"), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(yama_names_the_setting_unless_it_cannot_be_changed),
        cmocka_unit_test(shadow_stack_is_refused),
        cmocka_unit_test(glibc_versions_compare_as_numbers_and_stay_in_bounds),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
