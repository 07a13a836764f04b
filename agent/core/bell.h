/* A wake-up that needs no descriptor, so host threads and signal handlers can give it too. */
#pragma once

#include <errno.h>
#include <limits.h>
#include <linux/futex.h>
#include <stdatomic.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "decode/base/util.h"

static inline void pta_bell_wake(_Atomic uint32_t *bell)
{
    int saved = errno;
    syscall(SYS_futex, bell, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
    errno = saved;
}

static inline void pta_bell_ring(_Atomic uint32_t *bell)
{
    atomic_fetch_add(bell, 1);
    pta_bell_wake(bell);
}

static inline void pta_bell_set(_Atomic uint32_t *bell, uint32_t value)
{
    *bell = value;
    pta_bell_wake(bell);
}

/* Sleeps while the bell still reads `seen`, until a CLOCK_MONOTONIC time or, for UINT64_MAX,
 * without end. May return early. */
static inline void pta_bell_wait(_Atomic uint32_t *bell, uint32_t seen, uint64_t deadline_ns)
{
    int saved = errno;
    struct timespec deadline = { (time_t)(deadline_ns / PTA_SECOND),
                                 (long)(deadline_ns % PTA_SECOND) };
    syscall(SYS_futex, bell, FUTEX_WAIT_BITSET_PRIVATE, seen,
            deadline_ns == UINT64_MAX ? NULL : &deadline, NULL, FUTEX_BITSET_MATCH_ANY);
    errno = saved;
}
