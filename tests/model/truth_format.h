/* The file that --truth writes: these records, in the order in which things happened. */
#pragma once

#include <stdint.h>

enum truth_kind {
    TRUTH_CALL = 1,
    TRUTH_RETURN,
    TRUTH_JUMP,      /* unconditional, direct or not */
    TRUTH_BRANCH,    /* conditional and taken; only with --truth-branches */
    TRUTH_SIGNAL,    /* from the interrupted address to the handler */
    TRUTH_TRACE_ON,  /* the thread's PT event was enabled, or an overflow ended */
    TRUTH_TRACE_OFF, /* it was disabled, its ring filled, or an overflow began */
    TRUTH_SAMPLE,    /* at `from`, for the event whose ID is `to` */
    TRUTH_TOTALS,    /* at a thread's end: instructions, calls and returns in from, to and sp */
};

struct truth_record {
    uint64_t tsc, from, to;
    uint64_t sp; /* after the instruction */
    uint32_t tid, kind;
};
