/* What /proc says about a process. Any thread; needs only libc, and allocates nothing. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "agent/settings/listen.h"

struct pta_process_facts {
    pid_t pid, parent, group, session;
    uint64_t start; /* in ticks since boot; tells it from a later process with its ID */
    bool is_ending; /* its main thread is, at least */
    bool has_ended; /* and has not been waited for */
};

/* Stays the same across an exec, and is never another process's. */
static inline uint64_t pta_process_id(const struct pta_process_facts *facts)
{
    return facts->start << 24 | (uint64_t)facts->pid;
}

enum pta_preloading {
    PTA_NO_ENVIRONMENT, /* empty, as in the middle of an exec */
    PTA_NOT_PRELOADED,  /* or its environment is hidden or overwritten */
    PTA_PRELOADED_ELSEWHERE,
    PTA_PRELOADED_ALIKE,
};

/* Whether the process was started with the agent, and with the same listen setting. */
enum pta_preloading pta_process_preloading(pid_t pid, const struct pta_listen_address *setting);

/* False if there is no such process, or /proc hides it. A `pid` of 0 is the caller. */
bool pta_process_facts(pid_t pid, struct pta_process_facts *facts);
