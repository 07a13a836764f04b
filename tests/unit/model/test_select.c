#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdio.h>

#include "decode/base/buffer.h"
#include "decode/base/util.h"
#include "decode/model/select.h"

static const struct {
    const char *name;
    uint32_t depth;
    uint64_t start, end;
} calls[] = {
    { "main", 0, 100, 900 },   { "parse(int)", 1, 110, 200 }, { "lex", 2, 120, 130 },
    { "parser", 1, 300, 800 }, { "lex", 2, 300, 800 },
};

struct fixed {
    struct pta_cursor cursor;
    struct pta_catalog catalog;
    size_t at;
};

static int next(struct pta_cursor *cursor, struct pta_event *event)
{
    struct fixed *fixed = (struct fixed *)cursor;
    size_t at = fixed->at++;
    *event = (struct pta_event){ .kind = PTA_EVENT_THREAD, .pid = 1, .tid = 2, .text = "t" };
    if (at && at <= PTA_COUNT(calls))
        *event = (struct pta_event){
            .kind = PTA_EVENT_CALL,
            .function = pta_catalog_add_function(&fixed->catalog, calls[at - 1].name, "m", false),
            .depth = calls[at - 1].depth,
            .tsc = calls[at - 1].start,
            .end_tsc = calls[at - 1].end,
        };
    return at <= PTA_COUNT(calls);
}

static void close_fixed(struct pta_cursor *cursor)
{
    pta_catalog_free(&((struct fixed *)cursor)->catalog);
}

static void expect(struct pta_query query, const char *expected)
{
    struct fixed all = { .cursor = { .next = next,
                                     .close = close_fixed,
                                     .catalog = &all.catalog,
                                     .origin.timebase.tsc_hz = PTA_SECOND } };
    struct pta_cursor *cursor = pta_select(&all.cursor, &query);
    struct pta_buffer names = { 0 };
    for (struct pta_event event; cursor->next(cursor, &event) > 0;)
        if (event.kind == PTA_EVENT_CALL)
            pta_buffer_printf(&names, "%s ",
                              pta_catalog_function_name(&all.catalog, event.function));
    pta_buffer_printf(&names, "%s", cursor->truncated ? "..." : ".");
    assert_string_equal(names.bytes, expected);
    pta_buffer_free(&names);
    pta_cursor_close(cursor);
}

static void a_limit_keeps_the_longest_with_their_callers_in_time_order(void **state)
{
    (void)state;
    expect((struct pta_query){ .limit = 2 }, "main parser ...");
    expect((struct pta_query){ .limit = 4 }, "main parse(int) parser lex ...");
    expect((struct pta_query){ .limit = 5 }, "main parse(int) lex parser lex .");
}

static void a_function_keeps_its_calls_and_what_they_call(void **state)
{
    (void)state;
    expect((struct pta_query){ .function = "parse" }, "parse(int) lex .");
}

static void spans_durations_and_threads_narrow(void **state)
{
    (void)state;
    expect((struct pta_query){ .from_tsc = 150, .to_tsc = 250 }, "main parse(int) .");
    expect((struct pta_query){ .min_duration_ns = 500 }, "main parser lex .");
    expect((struct pta_query){ .tid = 3 }, ".");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_limit_keeps_the_longest_with_their_callers_in_time_order),
        cmocka_unit_test(a_function_keeps_its_calls_and_what_they_call),
        cmocka_unit_test(spans_durations_and_threads_narrow),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
