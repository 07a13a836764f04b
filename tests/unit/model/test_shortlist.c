/* The shortlist against a sort of everything that it was offered. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "decode/model/shortlist.h"

#define EVENTS 6000

static struct pta_event events[EVENTS];

static uint64_t random_bits(unsigned short seed[3], unsigned most)
{
    uint64_t bits = (uint64_t)nrand48(seed) << 31 | (uint64_t)nrand48(seed);
    return bits & ((UINT64_C(1) << (unsigned)nrand48(seed) % (most + 1)) - 1);
}

static int best_first(const void *left, const void *right)
{
    const struct pta_event *a = left, *b = right;
    if (pta_event_ticks(a) != pta_event_ticks(b))
        return pta_compare(pta_event_ticks(b), pta_event_ticks(a));
    return a->depth != b->depth ? pta_compare(a->depth, b->depth) : pta_compare(a->tsc, b->tsc);
}

static int by_time(const void *a, const void *b)
{
    return pta_compare(((const struct pta_event *)a)->tsc, ((const struct pta_event *)b)->tsc);
}

static void check_calls(unsigned short seed[3], uint64_t limit, unsigned duration_bits)
{
    struct pta_shortlist list = pta_shortlist_of(limit);
    for (uint32_t i = 0; i < EVENTS; i++) {
        events[i] =
            (struct pta_event){ PTA_EVENT_CALL, .flags = (uint8_t)random_bits(seed, 5),
                                .function = i,  .depth = (uint32_t)random_bits(seed, 12),
                                .tsc = i,       .end_tsc = i + random_bits(seed, duration_bits) };
        assert_int_equal(pta_shortlist_offer(&list, &events[i]), 0);
        assert_in_range(list.slots.count, 1, limit + limit / 4 + 1);
    }
    assert_int_equal(pta_shortlist_finish(&list), limit < EVENTS);
    assert_int_equal(list.slots.count, pta_min(limit, EVENTS));
    qsort(events, EVENTS, sizeof *events, best_first);
    qsort(events, list.slots.count, sizeof *events, by_time);
    for (size_t i = 0; i < list.slots.count; i++) {
        struct pta_event kept = pta_shortlist_event(&list, i);
        assert_true(kept.function == events[i].function && kept.flags == events[i].flags);
        assert_true(kept.tsc == events[i].tsc && kept.end_tsc == events[i].end_tsc);
        assert_int_equal(kept.depth, events[i].depth);
    }
    pta_shortlist_free(&list);
}

static void the_longest_calls_stay_unchanged_and_in_order(void **state)
{
    (void)state;
    static const uint64_t limits[] = { 1, 7, 500, EVENTS - 1, EVENTS, EVENTS + 1 };
    unsigned short seed[3] = { 1 };
    for (size_t i = 0; i < PTA_COUNT(limits); i++)
        for (unsigned bits = 0; bits <= 42; bits += 3)
            check_calls(seed, limits[i], bits);
}

static void samples_get_a_quarter_and_gaps_a_limit_of_their_own(void **state)
{
    (void)state;
    static const uint8_t kinds[] = { PTA_EVENT_CALL, PTA_EVENT_STACK, PTA_EVENT_GAP };
    struct pta_shortlist list = pta_shortlist_of(100);
    for (uint32_t i = 0; i < EVENTS; i++) {
        struct pta_event event = { kinds[i % 3], .depth = 1, .tsc = i, .end_tsc = i, .frames = &i };
        assert_int_equal(pta_shortlist_offer(&list, &event), 0);
    }
    assert_true(pta_shortlist_finish(&list));
    size_t counts[PTA_EVENT_INSTRUCTION] = { 0 };
    for (size_t i = 0; i < list.slots.count; i++) {
        struct pta_event kept = pta_shortlist_event(&list, i);
        counts[kept.kind]++;
        assert_true(kept.kind != PTA_EVENT_STACK ||
                    (kept.frames[0] == kept.tsc && kept.tsc >= EVENTS - 3 * 25));
    }
    assert_int_equal(counts[PTA_EVENT_CALL], 75);
    assert_int_equal(counts[PTA_EVENT_STACK], 25);
    assert_int_equal(counts[PTA_EVENT_GAP], EVENTS / 3);
    pta_shortlist_free(&list);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_longest_calls_stay_unchanged_and_in_order),
        cmocka_unit_test(samples_get_a_quarter_and_gaps_a_limit_of_their_own),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
