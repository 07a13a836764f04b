/* Decides which threads have Intel PT on. A window is one event's life. A thread keeps its window
 * while the budget can decode what it writes; otherwise the window ends after one ring's worth, and
 * the thread queues for its next.
 *
 * Threads: under the capture lock. */
#pragma once

#include "agent/capture/pt_ring.h"
#include "agent/capture/threads.h"

/* What a request waits for a new window: a busy thread fills a ring in half of it. */
#define PTA_FRESH_WINDOW_NS (5 * PTA_MILLISECOND)

struct pta_capture;

struct pta_open_window {
    struct pta_thread *thread;
    struct pta_pt_ring ring;
    uint64_t number;
    struct pta_item *closing; /* made beforehand, so that ending can't fail */
    uint64_t turn_bytes, turn_start_ns, opened_ns;
    uint64_t end_at_ns;  /* 0 for no set time */
    uint64_t cpu_ns;     /* the thread's CPU clock at the last bytes read, */
    uint64_t read_tsc;   /* and when that was */
    uint64_t full_tsc;   /* when the ring filled and stopped itself; 0 if it hasn't */
    uint64_t end_offset; /* and where */
    uint64_t anchor_wait_ns;
    struct pta_pt_config decoding;
    size_t unread;
    bool lapped;
    bool ending, stopped, is_evicted;
};

struct pta_windows {
    struct pta_pt_pmu pmu;
    bool available; /* the PMU exists, and nothing has ruled it out for good */
    bool working;   /* the last attempt that counts succeeded */
    PTA_ARRAY(struct pta_open_window *) open;
    size_t most_open; /* that the descriptors allow */
    size_t max_open;  /* that locked memory allows too */
    unsigned shrink;  /* fitted rings are halved this many times */
    uint64_t refit_ns;
    uint64_t last_number;
    int64_t credit; /* bytes */
    uint64_t affordable_rate;
    bool watching;  /* so every thread is traced without pause */
    bool contended; /* a running thread is waiting for a window */
};

static inline enum pta_trace_mode pta_windows_mode(const struct pta_windows *windows,
                                                   const struct pta_thread *thread)
{
    return windows->watching ? PTA_MODE_CONTINUOUS : thread->plan.mode;
}

/* Reads the PMU. -EINVAL for a setting that it refuses; without PT, only leaves a reason. */
int pta_windows_probe(struct pta_capture *capture, struct pta_error *error);
/* Drains the open windows, with the records they depend on, and ends those that are due. */
void pta_windows_drain(struct pta_capture *capture);
/* Opens windows for the threads whose turn it is, as far as credit and rings go. */
void pta_windows_deal(struct pta_capture *capture);
/* The same on credit of its own, so that a start shows at once whether Intel PT works. */
void pta_windows_deal_first(struct pta_capture *capture);
void pta_windows_end_all(struct pta_capture *capture);
bool pta_windows_any_continuous(const struct pta_capture *capture);

size_t pta_window_ring_size(const struct pta_capture *capture, const struct pta_thread *thread);
/* Opens one at once, whatever the credit. The thread must have none. */
int pta_window_open(struct pta_capture *capture, struct pta_thread *thread,
                    struct pta_error *error);
