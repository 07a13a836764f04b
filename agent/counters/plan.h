/* What is counted: the counters that a user sees, the events behind them, and their groups.
 *
 * Threads: one at a time. */
#pragma once

#include <sys/types.h>

#include "agent/counters/topdown.h"

#define PTA_MAX_COUNTERS 48
#define PTA_MAX_EVENTS 64

struct pta_counter {
    char name[PTA_EVENT_NAME_SIZE];
    double scale;
    bool is_disabled;
    bool is_named;           /* by the user or the defaults; the others only serve top-down */
    bool is_partial;         /* it counts on only some core types, so waiting tells nothing */
    struct pta_error reason; /* why it is unavailable */
};

enum pta_group_kind {
    PTA_GROUP_DEFAULT, /* only where it costs the host next to nothing */
    PTA_GROUP_ASKED,
    PTA_GROUP_BASIC, /* only for CPUs; threads have the kernel's accounts */
};

/* On a hybrid CPU, a counter has an event for each core type. */
struct pta_planned_event {
    char pmu[PTA_PMU_NAME_SIZE];
    struct pta_encoding encoding;
    enum pta_group_kind kind;
    size_t counter;
    size_t leader;          /* a group's events are neighbours, and its leader is the first */
    bool works_for_threads; /* see pta_plan_probe */
};

/* The first counters are the basic ones, in their order. */
struct pta_plan {
    struct pta_pmus pmus;
    struct pta_counter counters[PTA_MAX_COUNTERS];
    struct pta_planned_event events[PTA_MAX_EVENTS];
    size_t counter_count, event_count;
    struct pta_topdown_recipe recipes[PTA_MAX_CORE_PMUS];
    bool sees_kernel;
};

/* The defaults and a list as PTAGENT_EVENTS takes it, for the PMUs in `folder`. Free it with free.
 */
int pta_plan_new(struct pta_plan **plan, const char *folder, const char *list,
                 struct pta_error *error);
/* The same for this machine and the setting itself; and only its verdict. */
int pta_plan_of_setting(struct pta_plan **plan, const char *list, struct pta_error *error);
int pta_plan_check_setting(const char *list, struct pta_error *error);
/* A counter's index, or -1. */
int pta_plan_find(const struct pta_plan *plan, const char *name);
/* The counter that serves top-down as the event with this encoding, or -1. */
int pta_plan_find_input(const struct pta_plan *plan, const struct pta_encoding *encoding);
/* The index after the last event of this leader's group. */
size_t pta_plan_group_end(const struct pta_plan *plan, size_t leader);

/* Copies a list's next item, without white space, and moves *list past it; false at the end. Commas
 * between slashes or braces don't end an item. */
bool pta_next_event(const char **list, char *item, size_t size);

/* Tries each group on the calling thread, and gives each counter that can't work its reason. */
void pta_plan_probe(struct pta_plan *plan, bool may_call);
/* A descriptor as pta_perf_open gives it. A leader, whose `group` is -1, is disabled. */
int pta_plan_open(const struct pta_plan *plan, size_t event, pid_t tid, int cpu, int group,
                  struct pta_error *error);
