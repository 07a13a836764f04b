/* Catches a thread as it passes an address, for one that is hardly ever found at a safe point.
 *
 * A breakpoint set with ptrace would kill the target if we died. This one is a perf event of ours,
 * which goes when we do, and it raises a signal that the target ignores. For the command only. */
#pragma once

#include "agent/attach/hold.h"

/* True with the thread held, at the address or wherever it is after a short wait. */
bool pta_tripwire_catch(struct pta_hold *hold, pid_t tid, uint64_t address);
