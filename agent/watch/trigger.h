/* What a capture is taken for. Plain data. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#define PTA_LABEL_SIZE 96

enum pta_trigger_kind {
    PTA_TRIGGER_SLOW_CALL,
    PTA_TRIGGER_ENTRY,
    PTA_TRIGGER_SPAN,
    PTA_TRIGGER_REQUEST, /* the program asked for one */
};

struct pta_off_cpu_ticks {
    uint64_t blocked, preempted;
};

struct pta_trigger {
    enum pta_trigger_kind kind;
    uint32_t watch, function; /* of a call; the function is the catalog's */
    int32_t tid;
    uint64_t start_tsc, end_tsc;
    uint64_t earliest_tsc;    /* below start_tsc if the start wasn't seen; 0 if it has no bound */
    uint64_t duration_ns;     /* the best estimate */
    uint64_t unproven_return; /* an address that only its samples can show it returned to; or 0 */
    uint64_t proof_tsc;       /* those samples must be later than this */
    bool knows_waits;
    struct pta_off_cpu_ticks off_cpu; /* all of it, if the start was seen; else 0 */
    char label[PTA_LABEL_SIZE];
};

enum pta_letter_state {
    PTA_LETTER_FREE,
    PTA_LETTER_FILLING,
    PTA_LETTER_FULL
};

/* The program's own triggers. Host threads fill free slots, and the decode thread empties them. */
struct pta_mailbox {
    _Atomic bool has_spans;
    struct pta_letter {
        _Atomic int state;
        struct pta_trigger trigger; /* only its kind, tid, end_tsc, duration_ns and label */
    } slots[8];
};
