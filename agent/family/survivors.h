/* A process that calls exec forgets the family's counters, and may be serving again before any
 * relative has taken over. So a server that has none looks for relatives that may, and withholds
 * its own until one brings them, or all have greeted it or ended. A process that takes the lead to
 * write the output waits for them too.
 *
 * Threads: the holder of the process's place. */
#pragma once

#include "agent/family/kin.h"

struct pta_survivors {
    pid_t pids[32]; /* any one of them will do */
    size_t count;
    uint64_t next_look_ns, until_ns;
};

void pta_survivors_find(struct pta_survivors *survivors, const struct pta_kin *kin,
                        const struct pta_listen_address *setting);
bool pta_survivors_include(const struct pta_survivors *survivors, pid_t pid);
void pta_survivors_strike(struct pta_survivors *survivors, pid_t pid);
/* Whether any is still worth waiting for. */
bool pta_survivors_remain(struct pta_survivors *survivors);
