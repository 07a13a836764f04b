/* Seeded random programs, traced by CPUs with random habits. */
#include "decode/pt/packets.h"
#include "tests/unit/decoder/machine.h"
#include "tests/unit/decoder/outcome.h"

#define TINY_CACHE 1
#define DAMAGED_BYTES 8

typedef void check(struct workshop *shop, const struct machine *machine, uint64_t seed);

static void for_seeds(struct workshop *shop, unsigned runs, check *check_one)
{
    runs *= getenv("PTAGENT_LONG_TESTS") ? 30 : 1;
    for (unsigned program = 0; program < 4; program++) {
        struct machine machine;
        machine_build(&machine, shop, program);
        for (unsigned i = 0; i < runs; i++)
            check_one(shop, &machine, program * 100000 + i);
    }
}

static void assert_true_calls(const struct outcome *outcome, const struct machine_run *run,
                              size_t first)
{
    pta_array_each (event, &outcome->events) {
        assert_int_equal(event->kind, PTA_EVENT_CALL);
        if (event->flags & PTA_CUT_START)
            continue;
        assert_true(first < run->calls.count);
        assert_int_equal(event->function, run->calls.items[first].function);
        assert_int_equal(event->depth, run->calls.items[first++].depth);
    }
    assert_int_equal(first, run->calls.count);
}

static void assert_true_totals(const struct outcome *outcome, const struct machine_run *run)
{
    const uint64_t *totals = outcome->report.totals;
    assert_int_equal(totals[PTA_TOTAL_INSTRUCTIONS], run->instructions);
    assert_int_equal(totals[PTA_TOTAL_CALL_INSTRUCTIONS], run->call_instructions);
    assert_int_equal(totals[PTA_TOTAL_RETURN_INSTRUCTIONS], run->return_instructions);
}

static void assert_engines_agree(struct workshop *shop, const struct pta_window *window,
                                 struct outcome *fast)
{
    struct outcome libipt = outcome_by(shop, PTA_ENGINE_LIBIPT, window);
    assert_same_outcomes(fast, &libipt);
    outcome_free(&libipt);
}

static void check_truth(struct workshop *shop, const struct machine *machine, uint64_t seed)
{
    struct machine_run run = machine_run(machine, random_habits(&seed), seed, 12 * PTA_KIB, 0);
    struct pta_window window = machine_window(&run);
    struct outcome fast = outcome_by(shop, PTA_ENGINE_FAST, &window);
    assert_true_calls(&fast, &run, 0);
    assert_true_totals(&fast, &run);
    assert_figures_follow_from_calls(&fast, &window.config);
    assert_engines_agree(shop, &window, &fast);
    outcome_free(&fast);
    machine_run_free(&run);
}

static void both_engines_give_the_calls_that_ran(void **state)
{
    for_seeds(*state, 40, check_truth);
}

static void check_pieces(struct workshop *shop, const struct machine *machine, uint64_t seed)
{
    struct habits habits = random_habits(&seed);
    habits.psb_period = pta_min(habits.psb_period, PTA_KIB);
    struct machine_run run = machine_run(machine, habits, seed, 4 * PTA_KIB, 3000);
    struct pta_window window = machine_window(&run);
    window.size -= draw(&seed, 30);
    struct outcome whole = outcome_by(shop, PTA_ENGINE_FAST, &window);
    for (int engine = PTA_ENGINE_FAST; engine <= PTA_ENGINE_LIBIPT; engine++) {
        struct pta_decoder *decoder = pta_decoder_new(shop->space, engine, TINY_CACHE);
        struct outcome split =
            outcome_of(shop, decoder, &window, engine ? 300 : 1 + draw(&seed, 80));
        assert_same_outcomes(&whole, &split);
        outcome_free(&split);
        pta_decoder_free(decoder);
    }
    outcome_free(&whole);
    machine_run_free(&run);
}

static void neither_pieces_nor_a_small_cache_change_the_result(void **state)
{
    for_seeds(*state, 12, check_pieces);
}

static void check_overflows(struct workshop *shop, const struct machine *machine, uint64_t seed)
{
    struct machine_run run = machine_run(machine, random_habits(&seed), seed, 8 * PTA_KIB, 700);
    struct pta_window window = machine_window(&run);
    struct outcome fast = outcome_by(shop, PTA_ENGINE_FAST, &window);
    uint64_t gaps = 0, latest_end = 0;
    pta_array_each (event, &fast.events) {
        if (event->kind == PTA_EVENT_GAP) {
            assert_int_equal(event->reason, PTA_GAP_OVERFLOW);
            assert_true(latest_end <= event->tsc);
            gaps++;
        }
        latest_end = pta_max(latest_end, event->end_tsc);
    }
    assert_int_equal(gaps, run.overflows);
    assert_int_equal(fast.report.totals[PTA_TOTAL_OVERFLOWS], run.overflows);
    assert_figures_follow_from_calls(&fast, &window.config);
    assert_engines_agree(shop, &window, &fast);
    outcome_free(&fast);
    machine_run_free(&run);
}

static void no_call_spans_an_overflow(void **state)
{
    for_seeds(*state, 12, check_overflows);
}

static void check_damage(struct workshop *shop, const struct machine *machine, uint64_t seed)
{
    struct machine_run run = machine_run(machine, random_habits(&seed), seed, 6 * PTA_KIB, 0);
    struct pta_window window = machine_window(&run);
    for (unsigned i = 0; i < DAMAGED_BYTES; i++)
        run.tracer.bytes.bytes[draw(&seed, window.size)] = (char)draw(&seed, 256);
    struct outcome fast = outcome_by(shop, PTA_ENGINE_FAST, &window);
    struct outcome libipt = outcome_by(shop, PTA_ENGINE_LIBIPT, &window);
    assert_figures_follow_from_calls(&fast, &window.config);
    /* libipt reads ahead, and may refuse the last instruction before a bad packet. */
    uint64_t instructions = libipt.report.totals[PTA_TOTAL_INSTRUCTIONS];
    assert_in_range(fast.report.totals[PTA_TOTAL_INSTRUCTIONS],
                    pta_since(instructions, DAMAGED_BYTES), instructions + DAMAGED_BYTES);
    uint64_t errors = libipt.report.totals[PTA_TOTAL_DECODE_ERRORS];
    assert_in_range(fast.report.totals[PTA_TOTAL_DECODE_ERRORS], pta_since(errors, 1), errors + 1);
    outcome_free(&libipt);
    outcome_free(&fast);
    machine_run_free(&run);
}

static void the_engines_agree_on_damaged_traces(void **state)
{
    for_seeds(*state, 40, check_damage);
}

static void check_anchor(struct workshop *shop, const struct machine *machine, uint64_t seed)
{
    struct habits habits = usual_habits();
    habits.config.cyc = seed % 2;
    habits.interrupt_sleep = habits.config.tsc_hz / 1000; /* as far apart as a timer's */
    struct machine_run run = machine_run(machine, habits, seed, 48 * PTA_KIB, 0);
    struct pta_window window = machine_window(&run);
    size_t skipped = draw(&seed, 24 * PTA_KIB);
    window.bytes += skipped;
    window.size -= skipped;
    struct outcome loose = outcome_by(shop, PTA_ENGINE_FAST, &window);
    size_t entries = 0;
    pta_array_each (event, &loose.events) {
        assert_true(event->flags & PTA_UNANCHORED);
        entries += !(event->flags & PTA_CUT_START);
    }
    assert_int_equal(loose.report.totals[PTA_TOTAL_UNANCHORED_WINDOWS], 1);
    assert_figures_follow_from_calls(&loose, &window.config);

    window.anchors = &run.anchors.items[run.anchors.count - 1];
    window.anchor_count = 1;
    struct outcome anchored = outcome_by(shop, PTA_ENGINE_FAST, &window);
    assert_int_equal(anchored.report.totals[PTA_TOTAL_UNANCHORED_WINDOWS], 0);
    assert_int_equal(anchored.events.items[0].function, machine->functions[0]);
    assert_int_equal(anchored.events.items[0].flags, PTA_CUT_START | PTA_CUT_END);
    assert_true_calls(&anchored, &run, run.calls.count - entries);
    assert_figures_follow_from_calls(&anchored, &window.config);
    assert_engines_agree(shop, &window, &anchored);
    outcome_free(&loose);
    outcome_free(&anchored);
    machine_run_free(&run);
}

static void an_anchor_gives_a_window_its_true_depths(void **state)
{
    for_seeds(*state, 4, check_anchor);
}

/* The first range holds the leaf, which every run soon comes to. */
static struct habits filtered_habits(const struct machine *machine, uint64_t *seed)
{
    struct habits habits = random_habits(seed);
    struct pta_pt_config *config = &habits.config;
    config->filtered = true;
    for (unsigned i = 0, count = 1 + (unsigned)draw(seed, PTA_PT_FILTERS); i < count; i++) {
        uint64_t end = i ? 1 + draw(seed, MACHINE_FUNCTIONS - 1) : MACHINE_FUNCTIONS;
        uint64_t first = end - 1 - draw(seed, pta_min(end, 8));
        config->filters[i] = (struct pta_pt_filter){
            machine->addresses[first * MACHINE_FUNCTION_SIZE],
            machine->addresses[end * MACHINE_FUNCTION_SIZE - 1] + 1,
        };
    }
    habits.skl014 = (bool)pta_pt_errata(config).skl014 && draw(seed, 4);
    return habits;
}

static void check_filter(struct workshop *shop, const struct machine *machine, uint64_t seed)
{
    struct habits habits = filtered_habits(machine, &seed);
    struct machine_run run = machine_run(machine, habits, seed, 8 * PTA_KIB, 0);
    struct pta_window window = machine_window(&run);
    struct outcome fast = outcome_by(shop, PTA_ENGINE_FAST, &window);
    assert_true_totals(&fast, &run);
    assert_int_equal(fast.report.totals[PTA_TOTAL_DECODE_ERRORS], 0);
    size_t entries = 0;
    pta_array_each (event, &fast.events) {
        if (event->kind != PTA_EVENT_CALL || event->flags & PTA_CUT_START)
            continue;
        if (event == fast.events.items && event->function == machine->functions[0])
            continue;
        assert_true(entries < run.calls.count);
        assert_int_equal(event->function, run.calls.items[entries++].function);
    }
    assert_int_equal(entries, run.calls.count);
    assert_figures_follow_from_calls(&fast, &window.config);
    assert_engines_agree(shop, &window, &fast);
    outcome_free(&fast);
    machine_run_free(&run);
}

static void under_address_filters_each_entry_is_one_call(void **state)
{
    for_seeds(*state, 20, check_filter);
}

static void check_threads(struct workshop *shop, const struct machine *machine, uint64_t seed)
{
    struct habits habits = random_habits(&seed);
    habits.odd_packets = false;
    struct machine_run run = machine_run(machine, habits, seed, 1600 * PTA_KIB, seed % 2 * 200000);
    struct pta_window window = machine_window(&run);
    struct outcome one = outcome_by(shop, PTA_ENGINE_FAST, &window);
    assert_figures_follow_from_calls(&one, &window.config);
    struct pta_decoder *decoder = pta_decoder_new(shop->space, PTA_ENGINE_FAST, ROOMY_CACHE);
    pta_decoder_set_threads(decoder, 3);
    struct outcome several = outcome_of(shop, decoder, &window, SIZE_MAX);
    assert_same_outcomes(&one, &several);
    pta_decoder_free(decoder);
    outcome_free(&one);
    outcome_free(&several);
    machine_run_free(&run);
}

static void several_threads_give_the_result_of_one(void **state)
{
    for_seeds(*state, 1, check_threads);
}

static void check_instructions(struct workshop *shop, const struct machine *machine, uint64_t seed)
{
    struct machine_run run = machine_run(machine, random_habits(&seed), seed, 6 * PTA_KIB, 0);
    struct pta_window window = machine_window(&run);
    struct outcome lists[2] = { 0 };
    for (int engine = PTA_ENGINE_FAST; engine <= PTA_ENGINE_LIBIPT; engine++) {
        struct pta_decoder *decoder = pta_decoder_new(shop->space, engine, ROOMY_CACHE);
        outcome_list(&lists[engine], pta_window_instructions(decoder, &window));
        pta_decoder_free(decoder);
    }
    assert_int_equal(lists[0].events.count, run.instructions);
    assert_int_equal(lists[0].events.items[run.instructions - 1].value, run.instructions - 1);
    assert_same_outcomes(&lists[0], &lists[1]);
    outcome_free(&lists[0]);
    outcome_free(&lists[1]);
    machine_run_free(&run);
}

static void both_engines_list_the_instructions_that_ran(void **state)
{
    for_seeds(*state, 3, check_instructions);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        workshop_test(both_engines_give_the_calls_that_ran),
        workshop_test(neither_pieces_nor_a_small_cache_change_the_result),
        workshop_test(no_call_spans_an_overflow),
        workshop_test(the_engines_agree_on_damaged_traces),
        workshop_test(an_anchor_gives_a_window_its_true_depths),
        workshop_test(under_address_filters_each_entry_is_one_call),
        workshop_test(several_threads_give_the_result_of_one),
        workshop_test(both_engines_list_the_instructions_that_ran),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
