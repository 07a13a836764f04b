#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "agent/doctor/check.h"

static const char expected[] = "sequence0 loop1 leaf2 ";

static json_t *call(const char *function, int depth)
{
    return json_pack("{sssssisisb}", "kind", "call", "function", function, "depth", depth,
                     "duration_ns", 10, "complete", true);
}

static json_t *true_calls(void)
{
    return json_pack("[oooo]", call("fgets", 3), call("pta_known_sequence", 3),
                     call("pta_known_loop", 4), call("pta_known_leaf", 5));
}

static json_t *trace_of(json_t *samples)
{
    return json_pack("{s[{so}]}", "threads", "samples", samples);
}

static bool calls_pass(json_t *samples, bool timed)
{
    struct pta_error result;
    json_t *trace = trace_of(samples);
    bool passed = pta_check_known_calls(trace, expected, timed, &result) == 0;
    json_decref(trace);
    return passed;
}

static json_t *with_last_call(const char *key, json_t *value)
{
    json_t *samples = true_calls();
    json_object_set_new(json_array_get(samples, 3), key, value);
    return samples;
}

static void only_the_exact_calls_pass(void **state)
{
    (void)state;
    assert_true(calls_pass(true_calls(), true));
    assert_false(calls_pass(json_array(), true));
    assert_false(calls_pass(with_last_call("function", json_string("pta_known_nest")), true));
    assert_false(calls_pass(with_last_call("function", json_string("other")), true));
    assert_false(calls_pass(with_last_call("depth", json_integer(4)), true));
    assert_false(calls_pass(with_last_call("complete", json_false()), true));
    assert_false(calls_pass(with_last_call("kind", json_string("stack")), true));
    json_t *one_more = true_calls();
    json_array_append_new(one_more, call("pta_known_leaf", 5));
    assert_false(calls_pass(one_more, true));
}

static void durations_are_needed_only_with_timestamps(void **state)
{
    (void)state;
    assert_false(calls_pass(with_last_call("duration_ns", json_null()), true));
    assert_true(calls_pass(with_last_call("duration_ns", json_null()), false));
}

static bool stacks_pass(int heavy, int light, const char *root)
{
    json_t *samples = json_array();
    for (int i = 0; i < heavy + light; i++)
        json_array_append_new(samples,
                              json_pack("{s[sss]}", "stack", root, "pta_known_spin",
                                        i < heavy ? "pta_known_heavy" : "pta_known_light"));
    struct pta_error result;
    json_t *trace = trace_of(samples);
    bool passed = pta_check_known_stacks(trace, &result) == 0;
    json_decref(trace);
    return passed;
}

static void stacks_must_be_many_whole_and_in_proportion(void **state)
{
    (void)state;
    assert_true(stacks_pass(146, 54, "__libc_start_main"));
    assert_false(stacks_pass(100, 100, "__libc_start_main"));
    assert_false(stacks_pass(200, 0, "__libc_start_main"));
    assert_false(stacks_pass(3, 1, "__libc_start_main"));
    assert_false(stacks_pass(150, 50, "[unknown]"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_the_exact_calls_pass),
        cmocka_unit_test(durations_are_needed_only_with_timestamps),
        cmocka_unit_test(stacks_must_be_many_whole_and_in_proportion),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
