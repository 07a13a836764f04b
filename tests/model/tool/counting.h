/* Keeps events' counts and times, and decides when they sample. Clock events follow the
 * thread's real CPU clock, so that a loaded machine adds no samples. */
#pragma once

#include "tests/model/tool/event.h"

uint64_t counting_period(const struct event *event);
/* Credits the thread's events with what it has run. Call it before changing any of them, */
void counting_account(struct thread *thread);
/* and this afterwards. */
void counting_changed(struct thread *thread);
/* Returns whether a sample is due; if not, sets when to ask again. */
bool counting_poll(struct thread *thread);
/* Returns whether any breakpoint is set at `ip`. */
bool counting_hit_breakpoints(struct thread *thread, uint64_t ip);
void counting_take_samples(struct thread *thread, uint64_t ip, bool in_kernel);
