/* A plan's perf events on one thread or one CPU, and what they have counted.
 *
 * Threads: one at a time. */
#pragma once

#include "agent/counters/plan.h"
#include "agent/counters/tally.h"

/* Sets of enum pta_group_kind. */
#define PTA_GROUPS(kind) (1U << (kind))
#define PTA_ALL_GROUPS (~0U)

struct pta_open_event {
    int fd;
    struct pta_gain last; /* its previous reading */
};

/* Zero but for `tid` and `cpu`, of which one is -1, it is closed and empty. */
struct pta_meter {
    pid_t tid;
    int cpu;
    struct pta_open_event *events; /* by the plan's; NULL while none is open */
    struct pta_tally *tallies;     /* by counter; NULL until one was open */
    size_t descriptors;
    bool has_defaults;
};

/* Opens the enabled groups of these kinds, and closes all others, whose unread counts are lost.
 * `room` is how many more descriptors it may take; past that it fails with EMFILE. A group that
 * fails doesn't keep the others from counting. */
int pta_meter_set(struct pta_meter *meter, const struct pta_plan *plan, unsigned kinds, size_t room,
                  struct pta_error *error);
/* Adds what the enabled counters gained to its tallies, and to `sums` unless that is NULL. It works
 * after the thread's end too. True if a default group had to wait for the PMU. */
bool pta_meter_read(struct pta_meter *meter, const struct pta_plan *plan, struct pta_tally *sums);
/* Leaves it closed and empty. */
void pta_meter_free(struct pta_meter *meter, const struct pta_plan *plan);
