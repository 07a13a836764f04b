/* Pairs one thread's hits on a function's entry and exits by stack pointer. A call is timed only
 * if the entry's breakpoint was armed throughout, since a longjmp and a new call could hide in any
 * pause. An exit with no entry still tells of a call that has lasted since the arming.
 *
 * Threads: one at a time. Zero is disarmed, and knows nothing. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define PTA_MAX_OPEN_CALLS 32

/* `sp` is where the call's return address lies. */
struct pta_hit {
    uint64_t sp, tsc;
};

struct pta_matcher {
    bool loops_to_entry;
    struct pta_hit open[PTA_MAX_OPEN_CALLS]; /* outermost first */
    size_t depth;
    uint64_t armed_tsc;    /* 0 while disarmed */
    uint64_t outermost_sp; /* of the hits since then */
    struct pta_hit last;   /* of all hits */
    struct pta_hit before; /* the last one before the arming */
    uint64_t untimed;      /* calls whose entry was seen, and never their exit */
};

struct pta_matched_call {
    uint64_t start_tsc;    /* it was running from here on, */
    uint64_t earliest_tsc; /* and began no earlier than this; 0 if that is unknown */
    uint64_t end_tsc;
};

void pta_matcher_arm(struct pta_matcher *matcher, uint64_t tsc);
void pta_matcher_disarm(struct pta_matcher *matcher);
/* False if it is no new call. */
bool pta_matcher_enter(struct pta_matcher *matcher, struct pta_hit hit);
/* False if nothing is known of the call that ends here. */
bool pta_matcher_exit(struct pta_matcher *matcher, struct pta_hit hit,
                      struct pta_matched_call *call);

static inline bool pta_call_is_timed(const struct pta_matched_call *call)
{
    return call->earliest_tsc == call->start_tsc;
}
