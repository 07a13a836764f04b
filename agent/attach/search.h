/* Looks for a thread at a safe point, by stopping one thread at a time for a moment.
 * For the command only. */
#pragma once

#include "agent/attach/judge.h"

/* Leaves the thread held. Gives up after a few seconds with -EBUSY; -EAGAIN if the process has
 * ended or run another program. */
int pta_search_safe_point(const struct pta_target *target, struct pta_judge *judge,
                          struct pta_hold *hold, struct pta_verdict *verdict,
                          struct pta_error *error);
/* The same for a thread at any place where a stop does no harm, with the task's seccomp filters. */
int pta_search_any_thread(const struct pta_task *task, struct pta_hold *hold,
                          struct pta_error *error);
