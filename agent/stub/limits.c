/* Some servers forbid themselves new processes as they start. That holds for threads too, so the
 * agent's must be up by then. */
#include "agent/stub/next.h"
#include "agent/stub/stub.h"
#include "agent/timer/raw.h"

/* The limit is on all of a user's threads, so one below this may be reached already. */
#define FEW_THREADS 1024

/* `soft` is the new limit's first member. */
static void before_limiting(pid_t pid, int resource, const void *soft)
{
    if (resource == RLIMIT_NPROC && pta_life_is_on() && (!pid || pid == getpid()) &&
        pta_raw_is_readable((uintptr_t)soft) && *(const rlim_t *)soft < FEW_THREADS)
        pta_life_await();
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name, bugprone-macro-parentheses)

#define INTERPOSE(bits)                                                                     \
    PTA_EXPORT int setrlimit##bits(__rlimit_resource_t what, const struct rlimit##bits *to) \
    {                                                                                       \
        before_limiting(0, what, to);                                                       \
        return PTA_NEXT(setrlimit##bits)(what, to);                                         \
    }                                                                                       \
    PTA_EXPORT int prlimit##bits(pid_t pid, __rlimit_resource_t what,                       \
                                 const struct rlimit##bits *to, struct rlimit##bits *old)   \
    {                                                                                       \
        before_limiting(pid, what, to);                                                     \
        return PTA_NEXT(prlimit##bits)(pid, what, to, old);                                 \
    }

INTERPOSE()
INTERPOSE(64)

// NOLINTEND(readability-inconsistent-declaration-parameter-name, bugprone-macro-parentheses)
