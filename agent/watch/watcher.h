/* Times watched functions with hardware breakpoints, and reports their slow calls.
 *
 * Each breakpoint is armed for a number of hits, after which the kernel disarms it, so no call rate
 * can cost more than was granted. A cool function's grant is topped up before it runs out, and
 * every call is timed. A hot one is paced: it gets two hits a beat. A slow call outlasts a beat, so
 * its exit is the first hit after an arming, and is caught all the same.
 *
 * Threads: under the capture lock. Zero has no watches. */
#pragma once

#include "agent/capture/perf_event.h"
#include "agent/capture/threads.h"
#include "agent/watch/matcher.h"
#include "agent/watch/target.h"

#define PTA_MAX_TRAPS (PTA_BREAKPOINTS / 2)
#define PTA_SHORTEST_POLL_NS UINT64_C(3000000)
#define PTA_LONGEST_EVIDENCE_PERIOD_NS UINT64_C(5000000)
/* In an epoll event's data, beside the thread's ID. */
#define PTA_WATCH_EVENT (UINT64_C(4) << 32)

struct pta_capture;

/* One watched function, for all threads. */
struct pta_trap_plan {
    uint32_t watch; /* 0 where unused */
    struct pta_watch_target target;
    bool has_threshold; /* otherwise each entry triggers */
    uint64_t threshold_ns;
    /* For the decode thread to take. */
    PTA_ARRAY(uint64_t) durations_ns;
    uint64_t untimed, slow, rate_limited;
};

struct pta_breakpoint {
    int fd; /* -1 while it has no address */
    uint64_t id, address;
    uint32_t left;     /* hits until the kernel disarms it */
    uint32_t doubtful; /* hits until one that may have raced with a top-up */
    bool is_disarmed;
    uint64_t armed_tsc; /* since when it has had hits left without a break */
    uint64_t topped_tsc;
    uint64_t wanted_tsc; /* by return address: when a call that returns here last began */
};

/* One watched function on one thread. */
struct pta_probe {
    struct pta_breakpoint points[PTA_BREAKPOINTS]; /* the entry, then the exits */
    unsigned point_count;                          /* 0 if it isn't watched here */
    struct pta_matcher matcher;
    struct pta_off_cpu_ticks off_cpu_before[PTA_MAX_OPEN_CALLS]; /* each of the open calls */
    uint64_t unknown_return; /* of the innermost open call, if no breakpoint is there yet */
    bool is_paced;
    bool may_have_missed_entry; /* it has been disarmed, or its thread was found late */
    uint64_t next_beat_ns;
    /* Since its rate was last judged. */
    uint64_t judged_tsc, armed_ticks, hits, entries, crowded_entries, entry_tsc;
    double share; /* of the time that its calls are timed */
};

struct pta_off_cpu {
    uint64_t from_tsc, to_tsc;
    bool preempted;
    bool began_unseen; /* before `from_tsc` */
    bool is_pictured;  /* its stack was read */
};

/* All that watching keeps for one thread. */
struct pta_lookout {
    struct pta_thread *thread;
    int fd; /* of the ring's event, which tells of context switches */
    struct pta_ring ring;
    bool is_muted, is_broken, had_hits;
    struct pta_probe probes[PTA_MAX_TRAPS];

    /* In circles: the newest waits, and those before them that were pictured. */
    struct pta_off_cpu waits[128], older_waits[32];
    uint64_t wait_count, older_count;
    struct pta_off_cpu present_wait;  /* from_tsc is 0 while it runs */
    struct pta_off_cpu_ticks off_cpu; /* of all that have ended */
    uint64_t pictured_tsc;

    /* Samples of a call that may turn out slow. */
    struct pta_breakpoint sampler;
    struct pta_batch evidence;
    unsigned evidence_count;
    uint64_t suspected_tsc; /* the start of that call */
};

struct pta_watcher {
    struct pta_trap_plan traps[PTA_MAX_TRAPS];
    bool has_spans; /* the program marks spans, which need all but the breakpoints */
    PTA_ARRAY(struct pta_lookout *) lookouts;
    size_t descriptors, max_descriptors, evidence_bytes, unwatched_threads;
    struct pta_error reason; /* why some thread isn't watched */
    uint64_t *scratch;
    struct perf_event_attr attr; /* what all its events share */

    double credit_ns, capture_credit;
    uint64_t credited_ns, slowest_captured_ns;
    uint64_t started_tsc, next_search_ns;
    uint64_t closest_hits_ns;
    size_t paced_probes;
};

/* watcher.c */

bool pta_watcher_is_on(const struct pta_watcher *watcher);
/* Brings every thread's breakpoints in line with `traps` and `has_spans`. Fails if no thread can
 * have them. */
int pta_watcher_apply(struct pta_capture *capture, struct pta_error *error);
/* Reads hits and tops up grants. Returns when it is next due, or UINT64_MAX. */
uint64_t pta_watcher_serve(struct pta_capture *capture);
/* The thread's ring has woken the capture thread, and won't again until it is served. */
void pta_watcher_woken(struct pta_capture *capture, pid_t tid);
/* Before a thread is removed; for all threads, with NULL, before a pause. */
void pta_watcher_leave(struct pta_capture *capture, struct pta_thread *thread);
/* The time between a paced thread's grants: shorter calls than this may be missed. */
uint64_t pta_watcher_beat_ns(const struct pta_capture *capture, const struct pta_trap_plan *trap);
void pta_watcher_charge(struct pta_capture *capture, uint64_t host_ns, uint64_t agent_ns);

/* probe.c */

/* What a hit costs its thread. */
uint64_t pta_watcher_hit_ns(const struct pta_watcher *watcher);
int pta_probe_open(struct pta_capture *capture, struct pta_lookout *lookout, size_t trap,
                   struct pta_error *error);
void pta_probe_close(struct pta_watcher *watcher, struct pta_probe *probe);
/* False if the sample is not this probe's. */
bool pta_probe_take(struct pta_capture *capture, struct pta_lookout *lookout, size_t trap,
                    uint64_t event_id, const struct pta_snapshot *snapshot);
/* Returns when it is next due, or UINT64_MAX. */
uint64_t pta_probe_tend(struct pta_capture *capture, struct pta_lookout *lookout, size_t index,
                        uint64_t now_ns);
/* Accepts NULL. */
bool pta_lookout_is_in_call(const struct pta_lookout *lookout);
/* Since when a call is, or may be, running; 0 if none is. */
uint64_t pta_probe_busy_since(const struct pta_probe *probe);

/* Opens a disarmed event that writes to the lookout's ring. */
int pta_breakpoint_open(struct pta_watcher *watcher, const struct pta_lookout *lookout,
                        struct pta_breakpoint *point, struct perf_event_attr *attr,
                        struct pta_error *error);
void pta_breakpoint_close(struct pta_watcher *watcher, struct pta_breakpoint *point);

/* evidence.c */

/* Once the ring is open: a thread that is blocked already has no record of it. */
void pta_evidence_begin(struct pta_lookout *lookout);
void pta_evidence_note_switch(struct pta_capture *capture, struct pta_lookout *lookout, bool out,
                              bool preempted, uint64_t tsc);
void pta_evidence_keep(struct pta_capture *capture, struct pta_lookout *lookout,
                       const struct pta_snapshot *snapshot);
/* Samples a call that has run for long. Returns when it is next due, or UINT64_MAX. */
uint64_t pta_evidence_gather(struct pta_capture *capture, struct pta_lookout *lookout,
                             uint64_t now_ns);
void pta_evidence_drop(struct pta_watcher *watcher, struct pta_lookout *lookout,
                       uint64_t before_tsc);
/* Freezes the thread's trace and queues the trigger with its evidence, unless captures come too
 * fast. The thread may lack a lookout. */
bool pta_evidence_hand_over(struct pta_capture *capture, struct pta_thread *thread,
                            const struct pta_trigger *trigger);
