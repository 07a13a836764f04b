#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <string.h>

#include "agent/family/merge.h"

/* With single quotes for double. */
static json_t *parse(const char *text)
{
    char copy[512];
    snprintf(copy, sizeof copy, "%s", text);
    for (char *quote; (quote = strchr(copy, '\''));)
        *quote = '"';
    json_t *value = json_loads(copy, 0, NULL);
    assert_non_null(value);
    return value;
}

static void assert_merges(const char *own, const char *member, const char *expected)
{
    json_t *values[] = { parse(own), parse(member), parse(expected), NULL };
    assert_true(pta_json_claim(values[1], 2));
    assert_int_equal(pta_json_merge(&values[3], values[0]), 0);
    assert_int_equal(pta_json_merge(&values[3], values[1]), 0);
    assert_true(json_equal(values[3], values[2]));
    for (size_t i = 0; i < 4; i++)
        json_decref(values[i]);
}

static void rows_join_and_sums_add_while_the_rest_stays(void **state)
{
    (void)state;
    assert_merges(
        "{'schema':1,'source':'timer','remedy':null,'reasons':[{'a':1}],'totals':{'n':2}}",
        "{'schema':1,'source':'perf','remedy':'x','reasons':[{'a':1},{'a':2}],'totals':{'n':3}}",
        "{'schema':1,'source':'perf','remedy':'x','reasons':[{'a':1},{'a':2}],'totals':{'n':5}}");
    assert_merges("{'cost':{'cpu_share':0.25,'rate':99}}", "{'cost':{'cpu_share':0.5,'rate':9}}",
                  "{'cost':{'cpu_share':0.75,'rate':99}}");
}

static void a_member_cannot_pose_as_another_or_change_a_shape(void **state)
{
    (void)state;
    assert_merges("{'rows':[{'pid':1}]}", "{'rows':[{'pid':1},{'pid':'1'}]}",
                  "{'rows':[{'pid':1},{'pid':2},{'pid':2}]}");
    assert_merges("{'rows':[],'totals':{'n':1,'m':1}}",
                  "{'rows':5,'totals':{'n':9223372036854775807,'m':[]}}",
                  "{'rows':[],'totals':{'n':1,'m':1}}");
    json_t *deep = json_array();
    for (int i = 0; i < 100; i++)
        deep = json_pack("[o]", deep);
    assert_false(pta_json_claim(deep, 2));
    json_decref(deep);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rows_join_and_sums_add_while_the_rest_stays),
        cmocka_unit_test(a_member_cannot_pose_as_another_or_change_a_shape),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
