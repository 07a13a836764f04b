/* Lets a later part of a trace be decoded before the stack at its start is known. The part runs on
 * a stack of its own, with figures of its own. At each move that needs the unseen callers, it hands
 * its open calls and the move to a relay, which is replayed on the true stack afterwards.
 *
 * Threads: one at a time. */
#pragma once

#include "decode/calls/stack.h"

struct pta_relay_total {
    uint32_t row;
    uint64_t ticks;
};

/* What happened between two handovers, during which the unseen callers stayed the same. */
struct pta_relay_leg {
    uint64_t end, asleep;
    uint64_t outer_self, outer_kernel; /* of the innermost unseen caller */
    size_t totals_end, calls_end;
    struct pta_move move;
};

/* Zero is empty. */
struct pta_relay {
    PTA_ARRAY(struct pta_relay_leg) legs;
    PTA_ARRAY(struct pta_relay_total) totals;
    PTA_ARRAY(struct pta_call) calls;
    size_t deepest;
    bool failed; /* it grew too large to be worth it, or memory ran short */
};

/* Drops the calls of a sleeping stack and the figures so far, and starts the relay. */
bool pta_relay_start(struct pta_relay *relay, struct pta_callstack *stack);
void pta_relay_hand_over(struct pta_callstack *stack, const struct pta_move *move);
/* Brings an awake stack to the relay's end, and absorbs the part's figures. False, with nothing
 * done, if the result might differ from that of decoding the part on this stack. */
bool pta_relay_replay(const struct pta_relay *relay, struct pta_figures *figures,
                      struct pta_callstack *stack);
void pta_relay_free(struct pta_relay *relay);
