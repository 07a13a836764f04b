#include "tests/unit/decoder/outcome.h"

#include <errno.h>

#include "tests/unit/decoder/tracer.h"

void outcome_list(struct outcome *outcome, struct pta_cursor *cursor)
{
    assert_non_null(cursor);
    struct pta_event event;
    for (int result; (result = cursor->next(cursor, &event));) {
        if (result == -EAGAIN)
            continue;
        assert_int_equal(result, 1);
        assert_true(pta_array_reserve(&outcome->events, outcome->events.count + 1));
        outcome->events.items[outcome->events.count++] = event;
    }
    pta_cursor_close(cursor);
}

struct outcome outcome_of(struct workshop *shop, struct pta_decoder *decoder,
                          const struct pta_window *window, size_t longest_piece)
{
    struct outcome outcome = { .report.catalog = &shop->catalog };
    struct pta_stream *stream = pta_stream_open(decoder, &window->config);
    for (size_t i = 0; i < window->anchor_count; i++)
        assert_int_equal(pta_stream_anchor(stream, &window->anchors[i]), 0);
    uint64_t seed = longest_piece;
    for (size_t done = 0, piece; done < window->size; done += piece) {
        piece = longest_piece == SIZE_MAX ? SIZE_MAX : 1 + draw(&seed, longest_piece);
        piece = pta_min(piece, window->size - done);
        assert_int_equal(pta_stream_feed(stream, window->bytes + done, piece), 0);
    }
    pta_stream_close(stream);
    outcome_list(&outcome, pta_window_calls(decoder, window));
    assert_int_equal(pta_decoder_collect(decoder, &outcome.report), 0);
    return outcome;
}

struct outcome outcome_by(struct workshop *shop, enum pta_engine engine,
                          const struct pta_window *window)
{
    struct pta_decoder *decoder = pta_decoder_new(shop->space, engine, ROOMY_CACHE);
    struct outcome outcome = outcome_of(shop, decoder, window, SIZE_MAX);
    pta_decoder_free(decoder);
    return outcome;
}

struct pta_function_stats outcome_row(struct outcome *outcome, uint32_t function)
{
    return *pta_report_function(&outcome->report, function);
}

void outcome_free(struct outcome *outcome)
{
    pta_report_clear(&outcome->report);
    pta_array_free(&outcome->events);
}

static void assert_same_histograms(const struct pta_histogram *a, const struct pta_histogram *b)
{
    assert_int_equal(a->first, b->first);
    assert_int_equal(a->length, b->length);
    assert_memory_equal(a->counts, b->counts, a->length * sizeof *a->counts);
}

static void assert_same_calls(const struct pta_function_stats *a,
                              const struct pta_function_stats *b)
{
    assert_int_equal(a->calls, b->calls);
    assert_int_equal(a->cut_calls, b->cut_calls);
    assert_int_equal(a->max_ns, b->max_ns);
    assert_same_histograms(&a->whole, &b->whole);
    assert_same_histograms(&a->cut, &b->cut);
}

void assert_same_reports(struct pta_report *a, struct pta_report *b)
{
    for (size_t i = 0; i < PTA_TOTAL_COUNT; i++)
        if (a->totals[i] != b->totals[i])
            fail_msg("%s: %lu and %lu", pta_total_info[i].name, a->totals[i], b->totals[i]);
    assert_int_equal(a->functions.count, b->functions.count);
    pta_array_each (row, &a->functions) {
        const struct pta_function_stats *other = pta_report_function(b, row->function);
        assert_same_calls(row, other);
        assert_int_equal(row->total_ns, other->total_ns);
        assert_int_equal(row->self_ns, other->self_ns);
        assert_int_equal(row->kernel_ns, other->kernel_ns);
        assert_int_equal(row->whole_ns, other->whole_ns);
    }
}

void assert_same_outcomes(struct outcome *a, struct outcome *b)
{
    for (size_t i = 0; i < a->events.count && i < b->events.count; i++) {
        const struct pta_event *x = &a->events.items[i], *y = &b->events.items[i];
        if (x->kind != y->kind || x->flags != y->flags || x->reason != y->reason ||
            x->function != y->function || x->depth != y->depth || x->tsc != y->tsc ||
            x->end_tsc != y->end_tsc || x->address != y->address)
            fail_msg("event %zu: kind %d/%d, function %u/%u, depth %u/%u, %lx-%lx/%lx-%lx", i,
                     x->kind, y->kind, x->function, y->function, x->depth, y->depth, x->tsc,
                     x->end_tsc, y->tsc, y->end_tsc);
    }
    assert_int_equal(a->events.count, b->events.count);
    assert_same_reports(&a->report, &b->report);
}

/* Its _ns sums hold ticks. */
static void add_call(struct pta_report *sums, const struct pta_event *call,
                     const struct pta_event *callers, const struct pta_timebase *timebase)
{
    uint64_t ticks = call->flags & PTA_UNTIMED ? 0 : call->end_tsc - call->tsc;
    uint64_t ns = pta_ticks_to_ns(timebase, ticks);
    bool cut = call->flags & (PTA_CUT_START | PTA_CUT_END), outermost = true;
    for (uint32_t depth = 0; depth < call->depth; depth++)
        outermost &= callers[depth].function != call->function;
    if (call->depth) {
        assert_in_range(call->end_tsc, call->tsc, callers[call->depth - 1].end_tsc);
        pta_report_function(sums, callers[call->depth - 1].function)->self_ns -= ticks;
    }
    struct pta_function_stats *row = pta_report_function(sums, call->function);
    row->calls += !(call->flags & PTA_CUT_START);
    row->cut_calls += cut;
    row->self_ns += ticks;
    row->total_ns += outermost ? ticks : 0;
    row->whole_ns += cut ? 0 : ticks;
    row->max_ns = pta_max(row->max_ns, cut ? 0 : ns);
    if (!(call->flags & PTA_UNTIMED))
        pta_histogram_add(cut ? &row->cut : &row->whole, pta_histogram_bucket(ns), 1);
}

void assert_figures_follow_from_calls(struct outcome *outcome, const struct pta_pt_config *config)
{
    const struct pta_timebase timebase = { .tsc_hz = config->tsc_hz };
    struct pta_report sums = { .catalog = outcome->report.catalog };
    static struct pta_event callers[1024];
    uint64_t tsc = 0, depth = 0;
    pta_array_each (event, &outcome->events) {
        assert_true(event->tsc >= tsc);
        tsc = event->tsc;
        if (event->kind != PTA_EVENT_CALL)
            continue;
        assert_in_range(event->depth, 0, pta_min(depth, PTA_COUNT(callers) - 1));
        add_call(&sums, event, callers, &timebase);
        callers[event->depth] = *event;
        depth = event->depth + 1;
    }
    assert_int_equal(sums.functions.count, outcome->report.functions.count);
    pta_array_each (sum, &sums.functions) {
        struct pta_function_stats row = outcome_row(outcome, sum->function);
        assert_same_calls(sum, &row);
        assert_int_equal(pta_ticks_to_ns(&timebase, sum->total_ns), row.total_ns);
        assert_int_equal(pta_ticks_to_ns(&timebase, sum->whole_ns), row.whole_ns);
        uint64_t own_ns = row.self_ns + row.kernel_ns;
        /* Damage may strand the stack in a thunk, whose time no known caller gets. */
        bool damaged = outcome->report.totals[PTA_TOTAL_DECODE_ERRORS];
        assert_in_range(pta_ticks_to_ns(&timebase, sum->self_ns), own_ns,
                        damaged ? UINT64_MAX : own_ns + 1);
    }
    pta_report_clear(&sums);
}
