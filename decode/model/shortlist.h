/* The longest calls and the newest samples among any number of events, in the order they came.
 * It takes about 30 bytes for each call of the limit. Threads: one at a time. */
#pragma once

#include "decode/base/array.h"
#include "decode/base/util.h"
#include "decode/model/events.h"

/* Events compete only within their league. */
enum pta_league {
    PTA_LEAGUE_THREADS,
    PTA_LEAGUE_CALLS, /* or instructions, of which the first win */
    PTA_LEAGUE_SAMPLES,
    PTA_LEAGUE_MARKS, /* gaps, time off the CPU and counters */
    PTA_LEAGUE_COUNT
};

struct pta_shortlist {
    PTA_ARRAY(struct pta_slot) slots;
    uint64_t limit; /* of calls and samples together */
    struct pta_standings {
        uint64_t limit, count;
        uint64_t lowest_rank; /* that can still win a place; 0 until one was dropped */
    } leagues[PTA_LEAGUE_COUNT];
};

static inline uint64_t pta_event_ticks(const struct pta_event *event)
{
    return event->flags & PTA_UNTIMED ? 0 : pta_since(event->end_tsc, event->tsc);
}

struct pta_shortlist pta_shortlist_of(uint64_t limit);
/* Copies the event if it may be among the best. Short of memory, the limit shrinks to what fits. */
int pta_shortlist_offer(struct pta_shortlist *list, const struct pta_event *event);
/* After the last offer. Returns whether any event was dropped. */
bool pta_shortlist_finish(struct pta_shortlist *list);
/* For an index below slots.count. Its pointers are valid until the list is freed. */
struct pta_event pta_shortlist_event(const struct pta_shortlist *list, size_t index);
void pta_shortlist_free(struct pta_shortlist *list);
