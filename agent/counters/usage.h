/* The kernel's own accounts of a thread or of the process. They cost the host nothing, need no
 * privilege and no descriptor, and are there whether or not perf_event_open is. Any thread. */
#pragma once

#include "agent/capture/batch.h"
#include "agent/counters/spelling.h"

/* Zero is empty. */
struct pta_usage {
    uint64_t values[PTA_BASIC_COUNT];
    unsigned known; /* a bit for each */
};

static inline bool pta_usage_knows(const struct pta_usage *usage, size_t basic)
{
    return usage->known >> basic & 1;
}

void pta_usage_set_clock(struct pta_usage *usage, uint64_t cpu_ns);
/* All but the clocks, from /proc. What can't be read stays as it was. */
void pta_usage_read_thread(struct pta_usage *usage, pid_t tid,
                           char name[static PTA_THREAD_NAME_SIZE]);
/* With its ended threads. The kernel keeps no such total of migrations. */
void pta_usage_read_process(struct pta_usage *usage);
