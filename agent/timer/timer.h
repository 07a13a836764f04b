/* The `timer` source: stack samples from a CPU-time timer on each thread.
 *
 * Threads: one agent thread at a time. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "agent/core/core.h"
#include "agent/timer/trap.h"
#include "decode/base/error.h"

struct pta_timer;

/* The snapshot is valid only during the call. */
typedef void pta_timer_sink(void *context, pid_t tid, const struct pta_snapshot *snapshot,
                            uint64_t cpu_ns);

/* `rate` is samples a second of each thread's CPU time. The link's bell rings when the buffer is
 * half full. Returns NULL and fills *error on failure. */
struct pta_timer *pta_timer_open(struct pta_link *link, uint32_t rate, struct pta_error *error);
/* Adding a thread twice is harmless. -ESRCH if it has ended. -EBUSY if it blocks the signal, as
 * every thread does for a moment while it starts: try again when it has used more CPU. -EPERM if it
 * still does then, which is worth reporting. */
int pta_timer_add(struct pta_timer *timer, pid_t tid, struct pta_error *error);
/* Also needed for a thread that has ended, whose timer the kernel keeps. */
void pta_timer_remove(struct pta_timer *timer, pid_t tid);
/* Costs two system calls a thread. A rate of 0 takes no samples. */
void pta_timer_set_rate(struct pta_timer *timer, uint32_t rate);
/* Hands over the waiting samples, oldest first, and returns how many were lost since the last
 * drain for want of room. */
uint64_t pta_timer_drain(struct pta_timer *timer, pta_timer_sink *sink, void *context);
/* The weight of all samples so far, drained or not. */
uint64_t pta_timer_sampled_ns(const struct pta_timer *timer);
void pta_timer_close(struct pta_timer *timer); /* accepts NULL */
