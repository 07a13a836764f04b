/* Events are appended as they come. Once a league is a quarter over its limit, the rank of its last
 * winner is found, and the losers are squeezed out; so nothing is ever sorted. */
#include "decode/model/shortlist.h"

#include <errno.h>
#include <string.h>

/* A small limit must not hide where the trace is broken. */
#define FEWEST_MARKS 4096
/* Short of memory with fewer than this, failing is better than so small an answer. */
#define WORTH_SHRINKING 1024
#define DEPTH_BITS 20
#define MAX_DEPTH ((UINT32_C(1) << DEPTH_BITS) - 1)
#define MAX_TICKS (UINT64_MAX >> DEPTH_BITS >> 1)
#define DIGIT_BITS 8

struct pta_slot {
    uint64_t rank; /* the higher wins, and then the earlier */
    union {
        uint64_t tsc;           /* of a call whose duration and depth its rank holds */
        struct pta_event *copy; /* of any other event, followed by its frames or text */
    };
    uint32_t function;
    uint8_t league, flags;
    bool has_copy;
};

struct pta_shortlist pta_shortlist_of(uint64_t limit)
{
    return (struct pta_shortlist){ .limit = limit,
                                   .leagues = {
                                       [PTA_LEAGUE_THREADS].limit = UINT64_MAX,
                                       [PTA_LEAGUE_CALLS].limit = limit,
                                       [PTA_LEAGUE_SAMPLES].limit = limit,
                                       [PTA_LEAGUE_MARKS].limit = pta_max(limit, FEWEST_MARKS),
                                   } };
}

static enum pta_league league_of(const struct pta_event *event)
{
    switch (event->kind) {
    case PTA_EVENT_CALL:
    case PTA_EVENT_INSTRUCTION:
        return PTA_LEAGUE_CALLS;
    case PTA_EVENT_STACK:
        return PTA_LEAGUE_SAMPLES;
    default:
        return event->kind == PTA_EVENT_THREAD ? PTA_LEAGUE_THREADS : PTA_LEAGUE_MARKS;
    }
}

static uint64_t rank_of(const struct pta_event *event)
{
    uint64_t ticks = pta_min(pta_event_ticks(event), MAX_TICKS);
    switch (event->kind) {
    case PTA_EVENT_CALL: /* of equally long ones the outer wins, so that none lacks its callers */
        return ticks << DEPTH_BITS | (MAX_DEPTH - pta_min(event->depth, MAX_DEPTH));
    case PTA_EVENT_GAP:
    case PTA_EVENT_OFF_CPU:
        return UINT64_C(1) << 63 | ticks;
    case PTA_EVENT_STACK:
    case PTA_EVENT_COUNTER:
        return event->tsc >> 1;
    default:
        return 0;
    }
}

/* The rank in that place, from 1, found a digit at a time. Leaves its place among its equals. */
static uint64_t rank_in_place(const struct pta_shortlist *list, enum pta_league league,
                              uint64_t *place)
{
    uint64_t any = 0, all = UINT64_MAX, known = 0;
    pta_array_each (slot, &list->slots) {
        any |= slot->league == league ? slot->rank : 0;
        all &= slot->league == league ? slot->rank : UINT64_MAX;
    }
    uint64_t rank = all;
    for (uint64_t unsettled = any & ~all; unsettled; unsettled &= ~known) {
        unsigned shift = (unsigned)pta_since(64 - (unsigned)__builtin_clzll(unsettled), DIGIT_BITS);
        uint64_t counts[1 << DIGIT_BITS] = { 0 }, digit = PTA_COUNT(counts) - 1;
        pta_array_each (slot, &list->slots)
            if (slot->league == league && !((slot->rank ^ rank) & known))
                counts[slot->rank >> shift & (PTA_COUNT(counts) - 1)]++;
        for (; digit && counts[digit] < *place; digit--)
            *place -= counts[digit];
        rank |= digit << shift;
        known = UINT64_MAX << shift;
    }
    return rank;
}

static void keep_best(struct pta_shortlist *list, enum pta_league league, uint64_t wanted)
{
    struct pta_standings *standings = &list->leagues[league];
    if (standings->count <= wanted)
        return;
    uint64_t equals = wanted, last = rank_in_place(list, league, &equals);
    size_t kept = 0;
    pta_array_each (slot, &list->slots) {
        bool is_equal = slot->league == league && slot->rank == last && equals;
        equals -= is_equal;
        if (slot->league != league || (wanted && slot->rank > last) || is_equal)
            list->slots.items[kept++] = *slot;
        else if (slot->has_copy)
            free(slot->copy);
    }
    list->slots.count = kept;
    *standings = (struct pta_standings){ wanted, wanted, last + 1 };
}

static struct pta_event *copy_of(const struct pta_event *event)
{
    bool has_text = event->kind == PTA_EVENT_THREAD || event->kind == PTA_EVENT_COUNTER ||
                    event->kind == PTA_EVENT_INSTRUCTION;
    const char *text = event->text ? event->text : "";
    size_t frames_size = event->kind == PTA_EVENT_STACK ? event->depth * sizeof(uint32_t) : 0;
    size_t text_size = has_text ? strlen(text) + 1 : 0;
    struct pta_event *copy = malloc(sizeof *copy + frames_size + text_size);
    if (!copy)
        return NULL;
    *copy = *event;
    copy->frames = frames_size ? memcpy(copy + 1, event->frames, frames_size) : NULL;
    copy->text = has_text ? memcpy(copy + 1, text, text_size) : NULL;
    return copy;
}

static bool add(struct pta_shortlist *list, const struct pta_event *event, struct pta_slot slot)
{
    slot.has_copy = event->kind != PTA_EVENT_CALL || event->depth > MAX_DEPTH ||
                    event->end_tsc - event->tsc != slot.rank >> DEPTH_BITS;
    if (!pta_array_reserve(&list->slots, list->slots.count + 1) ||
        (slot.has_copy && !(slot.copy = copy_of(event))))
        return false;
    list->slots.items[list->slots.count++] = slot;
    list->leagues[slot.league].count++;
    return true;
}

static void make_room(struct pta_shortlist *list)
{
    for (enum pta_league league = PTA_LEAGUE_CALLS; league < PTA_LEAGUE_COUNT; league++) {
        uint64_t count = list->leagues[league].count;
        if (count > pta_max(list->slots.count / 4, WORTH_SHRINKING))
            keep_best(list, league, pta_min(count - count / 4, list->leagues[league].limit));
    }
}

int pta_shortlist_offer(struct pta_shortlist *list, const struct pta_event *event)
{
    const struct pta_slot slot = { .rank = rank_of(event),
                                   .tsc = event->tsc,
                                   .function = event->function,
                                   .league = (uint8_t)league_of(event),
                                   .flags = event->flags };
    struct pta_standings *standings = &list->leagues[slot.league];
    if (slot.rank < standings->lowest_rank)
        return 0;
    if (!add(list, event, slot)) {
        make_room(list);
        if (slot.rank >= standings->lowest_rank && !add(list, event, slot))
            return -ENOMEM;
    }
    /* The slack grows with the whole list, which each squeeze walks. */
    if (pta_since(standings->count, standings->limit) > list->slots.count / 5)
        keep_best(list, slot.league, standings->limit);
    return 0;
}

bool pta_shortlist_finish(struct pta_shortlist *list)
{
    const struct pta_standings *calls = &list->leagues[PTA_LEAGUE_CALLS];
    const struct pta_standings *samples = &list->leagues[PTA_LEAGUE_SAMPLES];
    bool has_dropped = false;
    for (enum pta_league league = 0; league < PTA_LEAGUE_COUNT; league++)
        keep_best(list, league, list->leagues[league].limit);
    /* Calls and samples share the limit; when both overflow, samples get a quarter. */
    keep_best(list, PTA_LEAGUE_SAMPLES,
              pta_max(list->limit / 4, pta_since(list->limit, calls->count)));
    keep_best(list, PTA_LEAGUE_CALLS, list->limit - samples->count);
    for (enum pta_league league = 0; league < PTA_LEAGUE_COUNT; league++)
        has_dropped |= list->leagues[league].lowest_rank != 0;
    return has_dropped;
}

struct pta_event pta_shortlist_event(const struct pta_shortlist *list, size_t index)
{
    const struct pta_slot *slot = &list->slots.items[index];
    if (slot->has_copy)
        return *slot->copy;
    return (struct pta_event){ .kind = PTA_EVENT_CALL,
                               .flags = slot->flags,
                               .function = slot->function,
                               .depth = MAX_DEPTH - (uint32_t)(slot->rank & MAX_DEPTH),
                               .tsc = slot->tsc,
                               .end_tsc = slot->tsc + (slot->rank >> DEPTH_BITS) };
}

void pta_shortlist_free(struct pta_shortlist *list)
{
    pta_array_each (slot, &list->slots)
        if (slot->has_copy)
            free(slot->copy);
    pta_array_free(&list->slots);
}
