#include "tests/model/tool/clock.h"

#include <time.h>

#define SIMULATED_START (1ULL << 40)

uint64_t executed;
struct model_clock model_clock;

void clock_init(bool simulated)
{
    model_clock.simulated = simulated;
    model_clock.base = settings.tsc_offset + (simulated ? SIMULATED_START : 0);
    model_clock.mult = (uint32_t)((NS_PER_SECOND << CLOCK_SHIFT) / settings.tsc_hz);
    /* As on a real machine, the perf clock starts after the TSC, so time_zero is near 2^64. */
    model_clock.zero = -clock_ns(settings.tsc_offset) - NS_PER_SECOND;
}

void clock_spend(uint64_t ticks)
{
    if (model_clock.simulated)
        model_clock.base += ticks;
}

uint64_t clock_ns(uint64_t ticks)
{
    return (uint64_t)((unsigned __int128)ticks * model_clock.mult >> CLOCK_SHIFT);
}

uint64_t clock_ticks(uint64_t ns)
{
    return (uint64_t)(((unsigned __int128)ns << CLOCK_SHIFT) / model_clock.mult);
}

static uint64_t read_clock(int id)
{
    struct timespec now = { 0 };
    KERNEL(clock_gettime, (uint64_t)id, ADDRESS(&now));
    return (uint64_t)now.tv_sec * NS_PER_SECOND + (uint64_t)now.tv_nsec;
}

uint64_t clock_stamp(const struct perf_event_attr *attr, uint64_t tsc)
{
    enum {
        TIGHT_TICKS = 1000
    };
    if (!attr->use_clockid)
        return model_clock.zero + clock_ns(tsc);
    for (uint64_t allowed = TIGHT_TICKS;; allowed += allowed / 2) {
        uint64_t before = clock_tsc();
        uint64_t now = read_clock(attr->clockid);
        uint64_t width = clock_tsc() - before;
        if (width < allowed)
            return now - clock_ns(before + width / 2 - tsc);
    }
}

uint64_t clock_thread_cpu_ns(uint32_t tid)
{
    enum {
        PER_THREAD_SCHEDULER_CLOCK = 6
    };
    return read_clock((int)(~tid << 3 | PER_THREAD_SCHEDULER_CLOCK));
}
