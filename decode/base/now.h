/* Clock readings. Any thread. */
#pragma once

#include <time.h>

#include "decode/base/util.h"

/* 0 if the clock can't be read, as for a thread that has ended. */
static inline uint64_t pta_clock_ns(clockid_t clock)
{
    struct timespec now;
    if (clock_gettime(clock, &now) != 0)
        return 0;
    return (uint64_t)now.tv_sec * PTA_SECOND + (uint64_t)now.tv_nsec;
}

static inline uint64_t pta_now_ns(void)
{
    return pta_clock_ns(CLOCK_MONOTONIC);
}

static inline uint64_t pta_now_tsc(void)
{
    __builtin_ia32_lfence();
    return __builtin_ia32_rdtsc();
}

/* The CPU clock of a thread of this process, numbered as the kernel does. */
static inline clockid_t pta_thread_clock(int tid)
{
    return (clockid_t)(~(unsigned)tid << 3 | 6);
}
