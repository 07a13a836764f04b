/* Whose CPU time is whose: the agent's threads, the host's, and the part of the host's that no
 * sample stands for. It makes the profile's total the process's real CPU time.
 *
 * Threads: the decode thread. */
#pragma once

#include "agent/core/core.h"
#include "agent/store/store.h"
#include "decode/base/util.h"

#define PTA_AGENT_THREADS PTA_COUNT(((struct pta_link *)0)->agent_tids)

/* Zero at the start. All times count from the agent's start. */
struct pta_ledger {
    struct {
        pid_t tid;
        uint64_t cpu_ns;
    } threads[PTA_AGENT_THREADS];
    uint64_t agent_ns, host_ns;
    uint64_t agent_booked_ns, host_booked_ns, system_booked_ns; /* in reports so far */
    int64_t unsampled_ns; /* booked beside the samples, less any excess that was written off */
};

/* Reads the agent's own clocks, and returns what they used since the last call. */
uint64_t pta_ledger_read_agent(struct pta_ledger *ledger, const struct pta_link *link);
/* Reads the host's, straight after that. Its cost grows with the number of threads. */
uint64_t pta_ledger_read_host(struct pta_ledger *ledger, const struct pta_link *link);
/* Puts the time that was read into the store's current report. */
void pta_ledger_book(struct pta_ledger *ledger, struct pta_store *store, bool sees_kernel);
