/* Everything that records the host: its threads, their samples and their Intel PT.
 *
 * Threads: the capture thread only drains rings as they fill, so that it reacts at once. The
 * decode thread makes the calls below, which take `lock` themselves. Whoever reads a member holds
 * `lock`. */
#pragma once

#include "agent/capture/locked_memory.h"
#include "agent/capture/sampler.h"
#include "agent/capture/threads.h"
#include "agent/capture/windows.h"
#include "agent/core/core.h"
#include "agent/watch/watcher.h"
#include "decode/base/util.h"

/* What an interrupt and a copy of the stack take from a host thread in a virtual machine. */
#define PTA_SAMPLE_COST_NS 12000

/* A host is calm once it has started no thread and mapped no code for this long. */
#define PTA_CALM_AFTER_NS (2 * PTA_SECOND)

/* What the budget allows for now. */
struct pta_allowance {
    double sampling;             /* the share of the configured rate, above 0 and up to 1 */
    int64_t trace_bytes;         /* that windows may still bring */
    uint64_t trace_bytes_second; /* that can be decoded for good */
};

struct pta_capture {
    pthread_mutex_t lock;
    struct pta_link *link;
    pid_t pid;
    int cpu_count;
    struct pta_clock clock;
    struct pta_threads threads;
    struct pta_sampler sampler;
    struct pta_timer *timer;
    struct pta_windows windows;
    struct pta_watcher watcher;
    struct pta_error reasons[PTA_SOURCE_COUNT]; /* why a source is not used, or not for all */

    struct pta_batch batch;
    size_t batch_limit, locked_allowance;
    uint64_t drained_tsc;
    uint64_t changed_ns; /* when a new thread or new code was last seen */

    bool needs_scan;    /* records that tell of threads may have been missed */
    bool all_inherit;   /* every thread has perf events, so new ones need no finding */
    bool needs_pruning; /* a thread with events of its own has ended */
    uint64_t next_scan_ns;

    /* Over the budget, perf samples for only a part of each cycle. */
    double duty;
    bool resting;
    uint64_t cycle_start_ns, switch_cost_ns, off_tsc;
    uint32_t timer_rate;

    pthread_t thread;
    int epoll_fd, wake_fd;
    bool has_thread, is_stopping;
};

void pta_capture_init(struct pta_capture *capture, struct pta_link *link);
/* Fails only for a setting that this CPU refuses; an unusable source just gets a reason. After a
 * stop it carries on with the same plans. */
int pta_capture_start(struct pta_capture *capture, struct pta_error *error);
/* Releases every event and ring. What they held is left for pta_capture_take. */
void pta_capture_stop(struct pta_capture *capture);
void pta_capture_free(struct pta_capture *capture);

/* What recording looks like at the moment of a batch. */
struct pta_capture_state {
    struct pta_timebase timebase;
    uint64_t tsc;           /* the batch is complete up to here */
    enum pta_source source; /* the best in use */
    bool sees_kernel;       /* samples also fall on time in the kernel */
    bool needs_polling;     /* some threads or mappings can only be found by looking */
    uint64_t unchanged_ns;  /* how long since the last new thread or new code */
    size_t threads, unsampled_threads, ring_bytes;
};

/* Moves out all that was recorded. With `look`, it first looks for the threads that only looking
 * can find. */
void pta_capture_take(struct pta_capture *capture, bool look, struct pta_batch *batch,
                      struct pta_capture_state *state);
/* The process's CPU time less what the timers have sampled. Only its growth means anything. */
int64_t pta_capture_untimed_ns(struct pta_capture *capture);
/* Returns the CLOCK_MONOTONIC time by which it wants to be called again, or UINT64_MAX. */
uint64_t pta_capture_steer(struct pta_capture *capture, const struct pta_allowance *allowance);
/* Asks for fresh trace of one thread, or of all for 0. Returns how many ns that will take. */
uint64_t pta_capture_freshen(struct pta_capture *capture, pid_t tid, int64_t trace_bytes);

/* The rest needs `lock` held. */

/* Whether so much trace waits for the decode thread that no more should be begun. */
static inline bool pta_capture_is_behind(const struct pta_capture *capture)
{
    return capture->batch.bytes >= pta_min(capture->batch_limit / 4, 2 * PTA_MIB);
}

/* Starts the capture thread, if the source hasn't needed it. Fails where perf events are unsafe. */
int pta_capture_need_thread(struct pta_capture *capture, struct pta_error *error);
void pta_capture_wake_thread(struct pta_capture *capture);
/* Before a thread's ring is unmapped, which would otherwise look like that thread's end. */
void pta_capture_unlisten(struct pta_capture *capture, int fd);
/* While something is watched, Intel PT records every thread without pause. */
void pta_capture_trace_for_watches(struct pta_capture *capture, bool on);
/* Drains every ring into the batch, and starts and ends windows. */
void pta_capture_collect(struct pta_capture *capture);
enum pta_source pta_capture_source(const struct pta_capture *capture);
/* Queues a sample of a thread; a `cpu_ns` of 0 only anchors its window. */
void pta_capture_sample(struct pta_capture *capture, struct pta_thread *thread,
                        const struct pta_snapshot *snapshot, uint64_t cpu_ns);
/* Ends the calm, for a new thread or new code. */
void pta_capture_note_change(struct pta_capture *capture);
/* Drains the samples, mappings and thread changes alone. */
void pta_capture_drain_records(struct pta_capture *capture);
/* Finds the threads that records didn't tell of, and gives each the best source that works. */
void pta_capture_scan(struct pta_capture *capture);
/* Gives one thread a new plan, or for a `tid` of 0 all, future ones too. With `needs_pt`, a plan
 * that Intel PT can't follow is refused, and the old one stays. */
int pta_capture_plan(struct pta_capture *capture, pid_t tid, const struct pta_thread_plan *plan,
                     bool needs_pt, struct pta_error *error);
/* Turns sampling on or off as the threads' plans and the duty ask. Returns as pta_capture_steer. */
uint64_t pta_capture_pace(struct pta_capture *capture);
