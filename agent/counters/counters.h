/* The counters of the host's threads, of the process and of CPUs.
 *
 * Threads: the decode thread. It takes the capture lock to learn of the host's threads. */
#pragma once

#include <jansson.h>

#include "agent/capture/capture.h"
#include "agent/counters/meter.h"
#include "agent/counters/tracks.h"
#include "agent/counters/usage.h"
#include "exporters/prometheus/readings.h"

#define PTA_ENDED_THREADS 256

/* The counts of one thread. */
struct pta_counted_thread {
    char name[PTA_THREAD_NAME_SIZE];
    struct pta_usage kernel; /* as last read */
    struct pta_usage shown;  /* what was gained while enabled */
    struct pta_meter meter;
    uint64_t ran_ns; /* when it was last found to have run */
    uint64_t judged_cpu_ns, judged_switches;
    bool is_calm;     /* it switches so rarely that default events don't slow it */
    bool is_selected; /* for recording; the others get no perf events */
};

struct pta_process_counts {
    struct pta_usage host;  /* as last read, without the agent's threads */
    struct pta_usage agent; /* those threads, over all runs */
    struct pta_usage shown;
    struct pta_tally tallies[PTA_MAX_COUNTERS]; /* the sums over threads, ended ones too */
    uint64_t seen_ns;                           /* CPU time that was read thread by thread */
    uint64_t migrations;                        /* in that time */
};

/* What has gone to the metrics. */
struct pta_published_counts {
    uint64_t counts[PTA_MAX_COUNTERS], running_ns[PTA_MAX_COUNTERS];
    uint64_t slots[PTA_MAX_CORE_PMUS][PTA_TOPDOWN_CATEGORIES];
};

/* Zero before the first start. */
struct pta_counters {
    struct pta_capture *capture;
    struct pta_plan *plan;
    PTA_ARRAY(struct pta_counted_thread *) threads;
    struct pta_map by_tid;
    struct pta_counted_thread *ended[PTA_ENDED_THREADS]; /* the latest, in a ring */
    size_t ended_count;
    struct {
        pid_t tid;
        struct pta_usage usage;
    } own[PTA_COUNT(((struct pta_link *)0)->agent_tids)];
    struct pta_process_counts process;
    struct pta_published_counts published;
    struct pta_counter_tracks tracks;
    PTA_ARRAY(struct pta_meter) cpus; /* empty unless asked for */

    bool is_running, host_ran;
    uint64_t swept_ns, sweep_cost_ns, tended_ns;
    size_t descriptor_quota, descriptors, threads_with_defaults;
    struct pta_error thread_fault, cpu_fault; /* why some lack their events */

    /* What the default events cost the host, and when they may be tried again. */
    uint64_t switch_cost_ns, unbooked_cost_ns, paid_until_ns, resting_until_ns;
};

/* counters.c */

/* Fails for a wrong PTAGENT_EVENTS. After a stop it carries on with the same events and totals. */
int pta_counters_start(struct pta_counters *counters, struct pta_capture *capture,
                       struct pta_error *error);
/* Takes the last readings, and releases every event. */
void pta_counters_stop(struct pta_counters *counters);
void pta_counters_free(struct pta_counters *counters);

/* Reads what is due. Returns the time that perf events are estimated to have cost the host. */
uint64_t pta_counters_round(struct pta_counters *counters, bool host_ran);
/* Reads everything now, and opens and closes events as they are wanted. */
void pta_counters_sweep(struct pta_counters *counters);
/* Takes over a plan. Perf counts start afresh; the basic ones go on. */
void pta_counters_adopt(struct pta_counters *counters, struct pta_plan *plan);
/* Starts or ends counting on every CPU. Fails where that is not permitted. */
int pta_counters_count_cpus(struct pta_counters *counters, bool wanted, struct pta_error *error);
void pta_counters_read_process(struct pta_counters *counters);

/* threads.c */

/* Adds the threads that capture knows. */
void pta_counters_find_threads(struct pta_counters *counters);
/* Reads the threads, or only those with default events, and retires those that have ended. */
void pta_counters_visit_threads(struct pta_counters *counters, bool only_with_defaults);
/* Adds what the enabled counters gained from one reading to the next. */
void pta_counters_gain(const struct pta_plan *plan, struct pta_usage *shown,
                       const struct pta_usage *before, const struct pta_usage *after);

/* answer.c */

/* Top-down of one core type from counts by counter; false if it wasn't measured. */
bool pta_counters_topdown(const struct pta_plan *plan, size_t core, const struct pta_tally *tallies,
                          struct pta_topdown *topdown);
/* The answer to /counters, from the latest readings; NULL if memory is short. */
json_t *pta_counters_answer(const struct pta_counters *counters, const char *program, pid_t tid);

/* publish.c */

/* Adds the process's gains since the last call. */
void pta_counters_publish(struct pta_counters *counters, struct pta_readings *readings);
