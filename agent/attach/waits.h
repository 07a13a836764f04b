/* What being in a system call says about a thread. Any thread. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum pta_call_kind {
    PTA_KIND_RISKY, /* allocators and libc make it with their locks held */
    PTA_KIND_ORDINARY,
    PTA_KIND_WAIT, /* for input, time or a child: no allocator does that */
};

enum pta_call_kind pta_call_kind(long number, const uint64_t arguments[6]);

/* What it costs a thread that sleeps in the call to be stopped there. */
enum pta_stop_cost {
    PTA_COSTS_NOTHING,
    PTA_COSTS_TIME_WAITED, /* the time-out starts again */
    PTA_COSTS_SHORT_COUNT, /* the call returns with only part of its bytes moved */
};

enum pta_stop_cost pta_stop_cost(long number, const uint64_t arguments[6]);
