/* A trace as a sequence of events, pulled one at a time so that no answer has to fit in memory.
 * Each thread comes once: its THREAD event, then its other events in order of `tsc`, a call before
 * the calls inside it.
 *
 * Threads: one at a time, the same as its catalog. */
#pragma once

#include <stdlib.h>

#include "decode/model/catalog.h"
#include "decode/model/origin.h"

enum pta_event_kind {
    PTA_EVENT_THREAD,      /* pid, tid, text (its name) */
    PTA_EVENT_CALL,        /* tsc, end_tsc, function, depth, flags */
    PTA_EVENT_STACK,       /* tsc, function (innermost), frames, depth, flags, value (CPU ns) */
    PTA_EVENT_GAP,         /* tsc, end_tsc, reason */
    PTA_EVENT_OFF_CPU,     /* tsc, end_tsc, flags */
    PTA_EVENT_COUNTER,     /* tsc, text (its name), value */
    PTA_EVENT_INSTRUCTION, /* tsc, function, address, offset, value (index), text (disassembly) */
};

enum pta_event_flag {
    PTA_CUT_START = 1,  /* call: it began before `tsc`, unseen */
    PTA_CUT_END = 2,    /* call: it was still running at `end_tsc` */
    PTA_UNANCHORED = 4, /* call: its outer callers are unknown, so depth is only relative */
    PTA_TRUNCATED = 8,  /* stack: it doesn't reach the thread's entry */
    PTA_UNTIMED = 16,   /* the trace has no time here: tsc only orders events, and is not shown */
    PTA_PREEMPTED = 32, /* off CPU: runnable, not blocked */
};

enum pta_gap_reason {
    PTA_GAP_UNTRACED, /* tracing was off */
    PTA_GAP_OVERFLOW,
    PTA_GAP_DECODE_ERROR,
    PTA_GAP_MISSING_CODE,
    PTA_GAP_KERNEL,
    PTA_GAP_LOST, /* recorded, but overwritten or dropped */
    PTA_GAP_STACK_SWITCH,
    PTA_GAP_OLDER, /* before the oldest window that is in this answer */
    PTA_GAP_COUNT
};

extern const char *const pta_gap_names[PTA_GAP_COUNT];

/* Pointers stay valid until the cursor's next step. */
struct pta_event {
    uint8_t kind, flags, reason;
    uint32_t function;
    uint32_t depth; /* call: 0 is outermost; stack: the number of frames */
    int32_t pid, tid;
    uint64_t tsc, end_tsc;
    uint64_t address, offset; /* offset: from the function's start */
    uint64_t value;
    const uint32_t *frames; /* outermost first */
    const char *text;
};

/* The first member of whatever produces events. */
struct pta_cursor {
    /* 1 with an event, 0 at the end, or -errno. -EAGAIN: it did a slice of work that gave no
     * event yet, and lets the caller attend to other things before asking again. */
    int (*next)(struct pta_cursor *cursor, struct pta_event *event);
    void (*close)(struct pta_cursor *cursor);
    const struct pta_catalog *catalog;
    struct pta_origin origin;
    bool truncated; /* a limit dropped events; final once the first event is out */
};

static inline void pta_cursor_close(struct pta_cursor *cursor)
{
    if (cursor)
        cursor->close(cursor);
}
