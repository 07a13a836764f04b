/* Hand-written traces of a small library. */
#include "decode/pt/stream.h"
#include "tests/unit/decoder/outcome.h"
#include "tests/unit/decoder/tracer.h"

#define FUNCTION(name, body)                                                              \
    ".globl " #name "\n.protected " #name "\n.type " #name ",@function\n" #name ": " body \
    "\n.size " #name ",.-" #name "\n"
#define CALL_SIZE 5
#define FREE_ADDRESS UINT64_C(0x10000000)

static const char source[] =
    ".section .note.GNU-stack,\"\"\n.text\n" FUNCTION(outer, "call inner; jmp outer")
        FUNCTION(inner, "jz 1f; syscall; 1: ret") FUNCTION(spin, "jmp spin")
            FUNCTION(descend, "call descend") FUNCTION(nest, "jz 1f; call nest; 1: ret")
                FUNCTION(ping, "jmp pong") FUNCTION(pong, "jmp ping");

static uint64_t outer, inner;

static struct tracer begin(struct workshop *shop, const char *function)
{
    if (!shop->library_count) {
        workshop_build(shop, "a.so", "-nostdlib -x assembler", source);
        workshop_map(shop, "a.so");
    }
    outer = workshop_address(shop, "outer");
    inner = workshop_address(shop, "inner");
    struct habits habits = usual_habits();
    habits.config.cyc = true;
    habits.config.mtc_period = 0;
    struct tracer tracer = tracer_start(habits, 1);
    tracer_enter(&tracer, workshop_address(shop, function));
    return tracer;
}

/* One call of inner, with a system call in it. */
static void go_round(struct tracer *tracer, uint64_t bias, uint64_t user, uint64_t kernel)
{
    tracer_branch(tracer, false);
    tracer_pass(tracer, user);
    tracer_leave(tracer, 0);
    tracer_sleep(tracer, kernel);
    tracer_enter(tracer, inner + 4 + bias);
    tracer_return(tracer, outer + CALL_SIZE + bias);
}

static struct pta_window window_of(const struct tracer *tracer)
{
    return (struct pta_window){ .config = tracer->habits.config,
                                .bytes = (const uint8_t *)tracer->bytes.bytes,
                                .size = tracer->bytes.size };
}

/* Checks that the engines agree, and frees the trace. */
static struct outcome finish(struct workshop *shop, struct tracer *tracer)
{
    struct pta_window window = window_of(tracer);
    struct outcome fast = outcome_by(shop, PTA_ENGINE_FAST, &window);
    struct outcome libipt = outcome_by(shop, PTA_ENGINE_LIBIPT, &window);
    assert_same_outcomes(&fast, &libipt);
    outcome_free(&libipt);
    pta_buffer_free(&tracer->bytes);
    return fast;
}

static struct pta_function_stats row_at(struct workshop *shop, struct outcome *outcome,
                                        uint64_t address)
{
    return outcome_row(outcome, workshop_symbol(shop, address).function);
}

static void kernel_time_is_apart_and_sleep_is_not_coverage(void **state)
{
    struct tracer tracer = begin(*state, "outer");
    go_round(&tracer, 0, 2500, 25000);
    go_round(&tracer, 0, 2500, 25000000);
    struct outcome outcome = finish(*state, &tracer);
    struct pta_function_stats row = row_at(*state, &outcome, inner);
    assert_int_equal(row.calls, 2);
    assert_int_equal(row.self_ns, 2000);
    assert_int_equal(row.kernel_ns, 10010000);
    assert_int_equal(row.total_ns, 10012000);
    assert_in_range(outcome.report.totals[PTA_TOTAL_COVERED_NS], 12000, 20000);
    outcome_free(&outcome);
}

static void a_collect_shows_each_call_as_soon_as_it_is_fed(void **state)
{
    struct workshop *shop = *state;
    for (int engine = PTA_ENGINE_FAST; engine <= PTA_ENGINE_LIBIPT; engine++) {
        struct tracer tracer = begin(shop, "outer");
        struct pta_decoder *decoder = pta_decoder_new(shop->space, engine, ROOMY_CACHE);
        struct pta_stream *streams[2];
        for (size_t i = 0; i < 2; i++)
            streams[i] = pta_stream_open(decoder, &tracer.habits.config);
        for (unsigned round = 0; round < 100; round++) {
            struct outcome outcome = { .report.catalog = &shop->catalog };
            size_t fed = round ? tracer.bytes.size : 0;
            go_round(&tracer, 0, 500, 1000);
            for (size_t i = 0; i < 2; i++)
                pta_stream_feed(streams[i], tracer.bytes.bytes + fed, tracer.bytes.size - fed);
            assert_int_equal(pta_decoder_collect(decoder, &outcome.report), 0);
            struct pta_function_stats row = row_at(shop, &outcome, inner);
            assert_int_equal(row.calls, 2);
            assert_int_equal(pta_histogram_count(&row.whole), 2);
            assert_int_equal(row_at(shop, &outcome, outer).total_ns, row.total_ns);
            outcome_free(&outcome);
        }
        for (size_t i = 0; i < 2; i++)
            pta_stream_close(streams[i]);
        pta_decoder_free(decoder);
        pta_buffer_free(&tracer.bytes);
    }
}

static void an_endless_loop_is_an_error_only_if_packets_deny_it(void **state)
{
    static const char *const loops[] = { "spin", "descend", "ping" };
    for (size_t i = 0; i < 2 * PTA_COUNT(loops); i++) {
        struct tracer tracer = begin(*state, loops[i / 2]);
        for (unsigned bit = 0; bit < 200 * (i % 2); bit++)
            tracer_branch(&tracer, true);
        tracer_leave(&tracer, workshop_address(*state, loops[i / 2]));
        struct outcome outcome = finish(*state, &tracer);
        assert_int_equal(outcome.report.totals[PTA_TOTAL_DECODE_ERRORS], i % 2);
        assert_in_range(outcome.report.totals[PTA_TOTAL_INSTRUCTIONS], 0, 10);
        outcome_free(&outcome);
    }
}

static void a_trace_may_end_between_a_mode_and_its_address(void **state)
{
    struct tracer tracer = begin(*state, "outer");
    tracer_branch(&tracer, true);
    tracer_return(&tracer, outer + CALL_SIZE);
    pta_buffer_add(&tracer.bytes, "\x99\x20", 2);
    struct outcome outcome = finish(*state, &tracer);
    assert_int_equal(outcome.report.totals[PTA_TOTAL_INSTRUCTIONS], 3);
    outcome_free(&outcome);
}

static void overflows_need_no_help_from_libipt(void **state)
{
    struct workshop *shop = *state;
    struct tracer tracer = begin(shop, "outer");
    struct pta_decoder *decoder = pta_decoder_new(shop->space, PTA_ENGINE_FAST, ROOMY_CACHE);
    struct pta_stream *stream = pta_stream_open(decoder, &tracer.habits.config);
    for (size_t fed = 0, round = 0; round < 40; round++, fed = tracer.bytes.size) {
        go_round(&tracer, 0, 100, 100);
        tracer_overflow(&tracer, outer);
        pta_stream_feed(stream, tracer.bytes.bytes + fed, tracer.bytes.size - fed);
        assert_int_equal(stream->at.engine, PTA_SEGMENT_FAST);
    }
    assert_int_equal(stream->totals[PTA_TOTAL_OVERFLOWS], 40);
    pta_stream_close(stream);
    pta_decoder_free(decoder);
    pta_buffer_free(&tracer.bytes);
}

static void recursion_past_the_limit_is_a_marked_reset(void **state)
{
    struct tracer tracer = begin(*state, "nest");
    uint64_t nest = workshop_address(*state, "nest");
    for (unsigned i = 0; i < 140000; i++) {
        tracer_branch(&tracer, false);
        tracer_at(&tracer, nest);
    }
    tracer_leave(&tracer, nest);
    struct outcome outcome = finish(*state, &tracer);
    assert_int_equal(row_at(*state, &outcome, nest).calls, 140000);
    assert_int_equal(outcome.events.items[1 << 17].reason, PTA_GAP_STACK_SWITCH);
    outcome_free(&outcome);
}

static void code_that_is_mapped_later_is_found(void **state)
{
    struct workshop *shop = *state;
    struct tracer first = begin(shop, "outer"), tracer = tracer_start(first.habits, 1);
    uint64_t page = outer & ~UINT64_C(0xfff), bias = FREE_ADDRESS - page;
    tracer_enter(&tracer, outer + bias);
    for (unsigned i = 0; i < 20; i++)
        go_round(&tracer, bias, 10, 10);
    struct pta_window window = window_of(&tracer);
    struct pta_decoder *decoder = pta_decoder_new(shop->space, PTA_ENGINE_FAST, ROOMY_CACHE);
    struct outcome before = outcome_of(shop, decoder, &window, SIZE_MAX);
    assert_int_equal(before.report.totals[PTA_TOTAL_MISSING_CODE], 1);
    assert_int_equal(before.events.count, 1);
    assert_int_equal(before.events.items[0].reason, PTA_GAP_MISSING_CODE);

    struct pta_region region;
    assert_true(pta_space_find(shop->space, outer, UINT64_MAX, &region));
    pta_space_map(shop->space, &(struct pta_mapping){ .start = FREE_ADDRESS,
                                                      .end = FREE_ADDRESS + 0x1000,
                                                      .file_offset = page - region.bias,
                                                      .path = workshop_path(shop, "a.so") });
    struct outcome after = outcome_of(shop, decoder, &window, SIZE_MAX);
    assert_int_equal(after.report.totals[PTA_TOTAL_MISSING_CODE], 0);
    assert_int_equal(row_at(shop, &after, inner).calls, 20);
    outcome_free(&before);
    outcome_free(&after);
    pta_decoder_free(decoder);
    pta_buffer_free(&first.bytes);
    pta_buffer_free(&tracer.bytes);
}

static void assert_no_help_from_libipt(struct workshop *shop, const struct tracer *tracer)
{
    struct pta_decoder *decoder = pta_decoder_new(shop->space, PTA_ENGINE_FAST, ROOMY_CACHE);
    struct pta_stream *stream = pta_stream_open(decoder, &tracer->habits.config);
    for (size_t fed = 0; fed < tracer->bytes.size; fed++) {
        pta_stream_feed(stream, tracer->bytes.bytes + fed, 1);
        assert_int_not_equal(stream->at.engine, PTA_SEGMENT_LIBIPT);
    }
    pta_stream_close(stream);
    pta_decoder_free(decoder);
}

static void an_address_filter_leaves_its_functions_calls_whole(void **state)
{
    struct tracer tracer = begin(*state, "nest");
    uint64_t nest = workshop_address(*state, "nest");
    tracer.habits.config.filtered = true;
    for (unsigned i = 0; i < 100; i++) {
        if (i)
            tracer_enter(&tracer, nest);
        tracer_branch(&tracer, true);
        tracer_pass(&tracer, 250);
        tracer_filter_out(&tracer, outer);
        tracer_pass(&tracer, 1000);
    }
    assert_no_help_from_libipt(*state, &tracer);
    struct outcome outcome = finish(*state, &tracer);
    struct pta_function_stats row = row_at(*state, &outcome, nest);
    assert_int_equal(row.calls, 100);
    assert_int_equal(row.cut_calls, 0);
    assert_in_range(row.total_ns, 9900, 10100);
    outcome_free(&outcome);
}

static void instructions_have_their_symbol_and_text(void **state)
{
    struct workshop *shop = *state;
    struct tracer tracer = begin(shop, "outer");
    go_round(&tracer, 0, 100, 100);
    struct pta_window window = window_of(&tracer);
    struct pta_decoder *decoder = pta_decoder_new(shop->space, PTA_ENGINE_FAST, ROOMY_CACHE);
    struct pta_cursor *cursor = pta_window_instructions(decoder, &window);
    struct pta_event event;
    for (unsigned i = 0; i < 3; i++)
        assert_int_equal(cursor->next(cursor, &event), 1);
    assert_string_equal(pta_catalog_function_name(cursor->catalog, event.function), "inner");
    assert_int_equal(event.offset, 2);
    assert_string_equal(event.text, "syscall");
    pta_cursor_close(cursor);
    pta_decoder_free(decoder);
    pta_buffer_free(&tracer.bytes);
}

static void cpus_newer_than_libipt_get_their_errata(void **state)
{
    (void)state;
    struct pt_errata granite = pta_pt_errata(&(struct pta_pt_config){ .family = 6, .model = 0xad });
    struct pt_errata raptor = pta_pt_errata(&(struct pta_pt_config){ .family = 6, .model = 0xb7 });
    struct pt_errata sierra = pta_pt_errata(&(struct pta_pt_config){ .family = 6, .model = 0xaf });
    assert_true(granite.bdm70 && granite.skz84 && !granite.apl11);
    assert_true(raptor.bdm70 && raptor.apl11 && !raptor.skz84);
    assert_true(sierra.apl11 && !sierra.bdm70);
}

static void the_resolution_follows_the_timing_packets(void **state)
{
    (void)state;
    struct pta_pt_config config = usual_habits().config;
    assert_int_equal(pta_pt_resolution_ns(&config), 320);
    config.cyc = true;
    assert_int_equal(pta_pt_resolution_ns(&config), 12);
    config.tsc = false;
    assert_int_equal(pta_pt_resolution_ns(&config), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        workshop_test(kernel_time_is_apart_and_sleep_is_not_coverage),
        workshop_test(a_collect_shows_each_call_as_soon_as_it_is_fed),
        workshop_test(an_endless_loop_is_an_error_only_if_packets_deny_it),
        workshop_test(a_trace_may_end_between_a_mode_and_its_address),
        workshop_test(overflows_need_no_help_from_libipt),
        workshop_test(recursion_past_the_limit_is_a_marked_reset),
        workshop_test(code_that_is_mapped_later_is_found),
        workshop_test(an_address_filter_leaves_its_functions_calls_whole),
        workshop_test(instructions_have_their_symbol_and_text),
        cmocka_unit_test(cpus_newer_than_libipt_get_their_errata),
        cmocka_unit_test(the_resolution_follows_the_timing_packets),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
