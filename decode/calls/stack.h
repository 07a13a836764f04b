/* One thread's call stack, rebuilt from the moves of its control flow. It either adds to figures
 * or tells a listener. It knows nothing of packets or code bytes.
 *
 * An epoch is a span with one continuous stack: from a BEGIN to the next CUT.
 *
 * Threads: the one that uses its figures. */
#pragma once

#include "decode/calls/figures.h"
#include "decode/model/events.h"

#define PTA_MAX_CALL_DEPTH (1U << 17)
#define PTA_UNKNOWN_ADDRESS UINT64_MAX

enum pta_call_flag {
    PTA_CALL_CUT = 1,     /* its entry was not seen */
    PTA_CALL_HIDDEN = 2,  /* plumbing, such as a PLT stub: its time is its caller's */
    PTA_CALL_LOCAL = 4,   /* hidden: a call within one function, as a retpoline makes */
    PTA_CALL_SIGNAL = 8,  /* hidden: lies under a handler, or a call from outside an address
                           * filter, and returns to what was interrupted */
    PTA_CALL_SETJMP = 16, /* it has called setjmp */
};

struct pta_call {
    uint64_t return_address;
    uint64_t start;
    /* As if it had been awake ever since: at its start, these were its row's total, which it
     * overwrites so that recursion counts once, and the stack's `spent`. */
    uint64_t total_before, spent_before;
    uint32_t row, flags;
};

/* The code around an address. */
struct pta_place {
    uint64_t start, end;
    uint64_t entry; /* of its function; 0 if unknown */
    uint32_t row;
    bool hidden;        /* a PLT stub, the lazy-binding trampoline or a thunk */
    bool vague;         /* it may be part of any function */
    bool saves_context; /* setjmp and its kin */
};

enum pta_move_kind {
    PTA_MOVE_NONE,
    PTA_MOVE_CALL,
    PTA_MOVE_RETURN,
    PTA_MOVE_TAIL,   /* a jump to a function's entry */
    PTA_MOVE_LAND,   /* an indirect jump into the middle of another function */
    PTA_MOVE_DIVERT, /* the kernel went on at `address` rather than at `return_address` */
    PTA_MOVE_LEAVE,  /* the call ends in code that is not traced */
    PTA_MOVE_BEGIN,
    PTA_MOVE_ARRIVE, /* a BEGIN or DIVERT from code that is not traced, which may be a call */
    PTA_MOVE_CUT,
};

struct pta_move {
    uint8_t kind;
    uint8_t flags;  /* CALL: of the new frame; RETURN: PTA_CALL_SIGNAL if to a signal restorer */
    uint8_t reason; /* CUT: enum pta_gap_reason; PTA_GAP_COUNT at the trace's end */
    uint64_t address, return_address;
    struct pta_place place; /* of `address` */
};

/* Hears of visible calls only. All but `end` may be NULL. */
struct pta_listener {
    void (*begin)(struct pta_listener *listener, uint64_t tsc);
    /* A new outermost call, running since the epoch began. */
    void (*reveal)(struct pta_listener *listener, uint32_t function);
    void (*enter)(struct pta_listener *listener, uint32_t function, uint64_t tsc);
    void (*leave)(struct pta_listener *listener, uint64_t tsc, bool cut);
    void (*end)(struct pta_listener *listener, uint64_t tsc, bool anchored,
                enum pta_gap_reason reason);
};

struct pta_relay;

/* Empty and asleep with only `figures` set. */
struct pta_callstack {
    struct pta_figures *figures;
    struct pta_listener *listener; /* if set, the figures only name functions */
    struct pta_relay *relay;       /* if set, takes the moves that need the unseen callers */
    PTA_ARRAY(struct pta_call) calls;
    uint64_t now; /* never goes back */
    /* Time in closed calls and in the kernel, which is not the innermost call's own. */
    uint64_t spent;
    uint64_t epoch_start;
    uint64_t covered_since; /* the epoch's time up to here is counted, or was spent asleep */
    struct pta_map totals;  /* by row, in this epoch; for callers that are yet to be revealed */
    bool anchored;          /* the outermost call is the thread's entry */
    bool ever_anchored;
    bool time_is_told; /* its owner counts the covered time */
};

/* Everything below needs the stack awake. Sleep adds the time of open calls to the figures. */
void pta_stack_wake(struct pta_callstack *stack);
void pta_stack_sleep(struct pta_callstack *stack);
/* Only BEGIN, ARRIVE and CUT are allowed outside an epoch. */
void pta_stack_move(struct pta_callstack *stack, const struct pta_move *move);
/* The thread is in the kernel from now until `tsc`; for `asleep` ticks of that, off the CPU. */
void pta_stack_wait(struct pta_callstack *stack, uint64_t tsc, uint64_t asleep);

/* Whether an unwound stack, innermost first, agrees with all the calls that are open. */
bool pta_stack_fits(const struct pta_callstack *stack, const uint64_t *addresses, size_t count);
/* Adds an outermost call at an unwound address; false if there is no room. */
bool pta_stack_add_caller(struct pta_callstack *stack, uint64_t address,
                          const struct pta_place *place, bool is_restorer);
void pta_stack_set_anchored(struct pta_callstack *stack);
void pta_stack_free(struct pta_callstack *stack);

static inline struct pta_call *pta_stack_top(const struct pta_callstack *stack)
{
    return &stack->calls.items[stack->calls.count - 1];
}

/* The steps that every plain call takes, for a caller that keeps the stack's clocks in registers.
 * Accounting returns the new `spent`. A call that took no ticks need not be accounted for or added
 * as whole: the collect finds those by difference. */
PTA_HOT void pta_call_open(struct pta_figures *figures, struct pta_row *row, struct pta_call *call,
                           uint64_t now, uint64_t spent)
{
    call->start = now;
    call->total_before = row->total;
    call->spent_before = spent;
    if (PTA_UNLIKELY(++row->calls == 1))
        pta_figures_touch(figures, row);
}

PTA_HOT uint64_t pta_call_account(struct pta_row *row, const struct pta_call *call, uint64_t now,
                                  uint64_t spent)
{
    uint64_t ticks = now - call->start, spent_after = call->spent_before + ticks;
    row->self += spent_after - spent;
    row->total = call->total_before + ticks;
    return spent_after;
}
