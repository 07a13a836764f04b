/* Time. Live, the TSC is the machine's; in a recording it follows the instruction count. */
#pragma once

#include "tests/model/tool/base.h"

#include <linux/perf_event.h>

enum {
    INSTRUCTIONS_PER_CYCLE = 2,
    CLOCK_SHIFT = 31
};

/* Instructions executed by all threads; the translated code adds to it. */
extern uint64_t executed;

extern struct model_clock {
    bool simulated;
    uint64_t base;
    uint32_t mult; /* the perf page's conversion */
    uint64_t zero;
} model_clock;

static inline uint64_t clock_tsc(void)
{
    return model_clock.base +
           (model_clock.simulated ? executed / INSTRUCTIONS_PER_CYCLE : __builtin_ia32_rdtsc());
}

void clock_init(bool simulated);
/* Lets simulated time pass in the kernel. */
void clock_spend(uint64_t ticks);
uint64_t clock_ns(uint64_t ticks);
uint64_t clock_ticks(uint64_t ns);
/* The time of a record, by the event's clock. */
uint64_t clock_stamp(const struct perf_event_attr *attr, uint64_t tsc);
uint64_t clock_thread_cpu_ns(uint32_t tid);
