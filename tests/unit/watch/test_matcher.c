#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdlib.h>

#include "agent/settings/watch_list.h"
#include "agent/watch/matcher.h"

/* Random recursion and longjmps, with the entry's breakpoint armed at random: whatever the matcher
 * says of a call must hold for its true start. */
static void every_answer_brackets_the_true_start(void **state)
{
    (void)state;
    struct pta_matcher matcher = { 0 };
    uint64_t starts[40], timed = 0, bounded = 0;
    size_t depth = 0;
    unsigned seed = 7;
    for (uint64_t tsc = 10; tsc < 2000000; tsc += 10) {
        int action = rand_r(&seed) % 100;
        struct pta_matched_call call;
        if (action < 8 && matcher.armed_tsc) {
            pta_matcher_disarm(&matcher);
        } else if (action < 16 && !matcher.armed_tsc) {
            pta_matcher_arm(&matcher, tsc);
        } else if (action == 99) {
            depth /= 2;
        } else if (action % 2 && depth < 40) {
            if (matcher.armed_tsc)
                pta_matcher_enter(&matcher, (struct pta_hit){ 9000 - 100 * depth, tsc });
            starts[depth++] = tsc;
        } else if (depth && pta_matcher_exit(
                                &matcher, (struct pta_hit){ 9000 - 100 * --depth, tsc }, &call)) {
            assert_in_range(starts[depth], call.earliest_tsc, call.start_tsc);
            *(pta_call_is_timed(&call) ? &timed : &bounded) += 1;
        }
    }
    assert_true(timed > 10000 && bounded > 1000 && matcher.untimed > 1000);
}

static void a_loop_at_the_entry_is_one_call(void **state)
{
    (void)state;
    struct pta_matcher matcher = { .loops_to_entry = true };
    struct pta_matched_call call;
    pta_matcher_arm(&matcher, 1);
    assert_true(pta_matcher_enter(&matcher, (struct pta_hit){ 64, 10 }));
    assert_false(pta_matcher_enter(&matcher, (struct pta_hit){ 64, 20 }));
    assert_true(pta_matcher_exit(&matcher, (struct pta_hit){ 64, 30 }, &call));
    assert_int_equal(call.start_tsc, 10);
}

static void watch_lists_keep_cpp_names_whole(void **state)
{
    (void)state;
    const char *list = " a::f<int, char>(int, int) > 5 ms,libc:read, g=0.5s ,h>5";
    struct pta_watch_request request;
    assert_int_equal(pta_watch_list_next(&list, &request), 1);
    assert_string_equal(request.name, "a::f<int, char>(int, int)");
    assert_int_equal(request.threshold_ns, 5000000);
    assert_int_equal(pta_watch_list_next(&list, &request), 1);
    assert_string_equal(request.name, "libc:read");
    assert_false(request.has_threshold);
    assert_int_equal(pta_watch_list_next(&list, &request), 1);
    assert_int_equal(request.threshold_ns, 500000000);
    assert_int_equal(pta_watch_list_next(&list, &request), -1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_answer_brackets_the_true_start),
        cmocka_unit_test(a_loop_at_the_entry_is_one_call),
        cmocka_unit_test(watch_lists_keep_cpp_names_whole),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
