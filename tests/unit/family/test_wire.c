#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "agent/family/channel.h"
#include "agent/family/wire.h"
#include "exporters/formats.h"
#include "tests/unit/family/reports.h"

static void assert_exports_equal(const char *format, struct pta_export a, struct pta_export b)
{
    struct pta_buffer first = { 0 }, second = { 0 };
    assert_int_equal(pta_export_to_buffer(pta_format_named(format, NULL), &a, &first, NULL), 0);
    assert_int_equal(pta_export_to_buffer(pta_format_named(format, NULL), &b, &second, NULL), 0);
    assert_int_equal(first.size, second.size);
    assert_memory_equal(first.bytes, second.bytes, first.size);
    pta_buffer_free(&first);
    pta_buffer_free(&second);
}

static void the_pieces_of_a_report_add_up_to_it(void **state)
{
    (void)state;
    struct made_report sent, got;
    made_report_init(&sent);
    made_report_init(&got);
    made_report_fill(&sent, 0, 3000);
    sent.report.origin = (struct pta_origin){ .program = "server",
                                              .source = PTA_SOURCE_INTEL_PT,
                                              .has_calls = true,
                                              .has_samples = true,
                                              .has_call_time = true,
                                              .timebase.tsc_hz = PTA_SECOND };
    size_t position = 0, pieces = 0;
    for (int more = 1; more; pieces++) {
        struct pta_buffer piece = { 0 };
        more = pta_wire_put_report(&piece, &sent.report, &position);
        assert_in_range(piece.size, 1, PTA_PIECE_SIZE + 1000);
        assert_int_equal(pta_wire_get_report(pta_messages_in(&piece), PTA_REPORT_ALL, &got.report),
                         0);
        pta_buffer_free(&piece);
    }
    assert_true(pieces > 3);
    static const char *const formats[] = { "functions", "folded", "pprof" };
    for (size_t i = 0; i < PTA_COUNT(formats); i++)
        assert_exports_equal(formats[i], (struct pta_export){ .report = &sent.report },
                             (struct pta_export){ .report = &got.report });
    made_report_free(&sent);
    made_report_free(&got);
}

struct listed {
    struct pta_cursor cursor;
    const struct pta_event *next, *end;
};

static int next_listed(struct pta_cursor *cursor, struct pta_event *event)
{
    struct listed *listed = (struct listed *)cursor;
    if (listed->next == listed->end)
        return 0;
    *event = *listed->next++;
    return 1;
}

static struct pta_buffer put_some_events(const struct made_report *made)
{
    struct pta_stack stack = pta_report_stack(&made->report, 0);
    uint32_t function = pta_catalog_frame(&made->catalog, stack.frames[1])->function;
    const struct pta_event events[] = {
        { .kind = PTA_EVENT_THREAD, .tid = 7, .text = "worker" },
        { .kind = PTA_EVENT_CALL,
          .flags = PTA_CUT_END,
          .function = function,
          .depth = 900,
          .tsc = UINT64_MAX - 5,
          .end_tsc = UINT64_MAX },
        { .kind = PTA_EVENT_STACK, .function = function, .depth = 2, .frames = stack.frames },
    };
    struct listed listed = { { next_listed, .catalog = &made->catalog },
                             events,
                             events + PTA_COUNT(events) };
    struct pta_buffer bytes = { 0 };
    assert_int_equal(pta_wire_put_events(&bytes, &listed.cursor), 0);
    return bytes;
}

static void events_arrive_with_their_names(void **state)
{
    (void)state;
    struct made_report sent, got;
    made_report_init(&sent);
    made_report_init(&got);
    made_report_fill(&sent, 5, 1);
    made_report_fill(&got, 0, 3);
    struct pta_buffer bytes = put_some_events(&sent);
    struct pta_wire_piece piece = { .in = pta_messages_in(&bytes), .catalog = &got.catalog };
    struct pta_event event;
    assert_int_equal(pta_wire_get_event(&piece, &event), 1);
    assert_string_equal(event.text, "worker");
    assert_int_equal(event.tid, 7);
    assert_int_equal(pta_wire_get_event(&piece, &event), 1);
    assert_string_equal(pta_catalog_function_name(&got.catalog, event.function), "function_5\xff");
    assert_true(event.depth == 900 && event.flags == PTA_CUT_END && event.end_tsc == UINT64_MAX);
    assert_int_equal(pta_wire_get_event(&piece, &event), 1);
    const struct pta_frame *frame = pta_catalog_frame(&got.catalog, event.frames[1]);
    assert_true(frame->function == event.function && frame->address == 7 && frame->line == 7);
    assert_int_equal(pta_wire_get_event(&piece, &event), 0);
    pta_wire_piece_clear(&piece);
    pta_buffer_free(&bytes);
    made_report_free(&sent);
    made_report_free(&got);
}

static int read_as_both(struct pta_reader bytes)
{
    struct made_report got;
    made_report_init(&got);
    struct pta_wire_piece piece = { .in = bytes, .catalog = &got.catalog };
    struct pta_event event;
    int as_events, as_report = pta_wire_get_report(bytes, PTA_REPORT_ALL, &got.report);
    while ((as_events = pta_wire_get_event(&piece, &event)) > 0)
        assert_true(event.reason < PTA_GAP_COUNT && event.end_tsc >= event.tsc);
    assert_true((as_report == 0 || as_report == -EPROTO) && (!as_events || as_events == -EPROTO));
    pta_wire_piece_clear(&piece);
    made_report_free(&got);
    return as_report && as_events;
}

static void damaged_bytes_are_refused_or_harmless(void **state)
{
    (void)state;
    struct made_report sent;
    made_report_init(&sent);
    made_report_fill(&sent, 0, 2);
    struct pta_buffer samples[] = { put_some_events(&sent), { 0 } };
    pta_wire_put_report(&samples[1], &sent.report, &(size_t){ 0 });
    for (size_t i = 0; i < PTA_COUNT(samples); i++) {
        struct pta_buffer *bytes = &samples[i];
        assert_false(read_as_both(pta_messages_in(bytes)));
        assert_true(read_as_both(pta_reader_of(bytes->bytes, bytes->size - 1)));
        for (size_t at = 0; at < 8 * bytes->size; at++) {
            unsigned char *byte = (unsigned char *)bytes->bytes + at / 8;
            *byte ^= (unsigned char)(1 << at % 8);
            read_as_both(pta_messages_in(bytes));
            *byte ^= (unsigned char)(1 << at % 8);
        }
        pta_buffer_free(bytes);
    }
    made_report_free(&sent);
}

static void connect_pair(struct pta_channel *a, struct pta_channel *b)
{
    int ends[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), 0);
    pta_channel_open(a, ends[0]);
    pta_channel_open(b, ends[1]);
}

static void a_message_cut_by_a_take_over_arrives_once(void **state)
{
    (void)state;
    static const char body[700000];
    struct pta_channel member = { 0 }, server = { 0 };
    struct pta_message message;
    for (uint64_t i = 0; i < 5; i++)
        assert_true(pta_message_add(&member.out, 1, i, body, i % 2 ? sizeof body : 0));
    uint64_t next = 0;
    for (int turns = 1; next < 5; turns++) {
        connect_pair(&member, &server);
        for (int i = 0; i < turns; i++) {
            assert_int_equal(pta_channel_flush(&member), 0);
            while (pta_channel_receive(&server, PTA_MAX_MESSAGE, &message) > 0)
                assert_int_equal(message.request, next++);
        }
        pta_channel_close(&member);
        pta_channel_free(&server);
    }
    assert_int_equal(member.out.size, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_pieces_of_a_report_add_up_to_it),
        cmocka_unit_test(events_arrive_with_their_names),
        cmocka_unit_test(damaged_bytes_are_refused_or_harmless),
        cmocka_unit_test(a_message_cut_by_a_take_over_arrives_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
