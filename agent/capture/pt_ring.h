/* One thread's Intel PT event and its rings. It records one unbroken stretch and is never enabled
 * again: only a new event is sure to begin with a PSB, and to hold no byte that was read before.
 *
 * Threads: one at a time. */
#pragma once

#include "agent/capture/perf_event.h"
#include "agent/capture/pt_pmu.h"

struct pta_pt_ring_options {
    const struct pta_pt_setup *setup;
    const struct perf_event_attr *sample; /* how the anchor's records are to look */
    size_t size;                          /* a power of two */
    bool overwrite; /* keep the newest bytes, in place of stopping when full */
    struct pta_pt_filter filter;
};

struct pta_pt_ring {
    int fd; /* readable at each quarter, and hung up when the thread has ended */
    int anchor_fd;
    struct pta_ring records; /* AUX records, and the anchor's samples */
    const uint8_t *aux;
    size_t size;
    bool overwrite;
    enum {
        PTA_ANCHOR_SPENT,
        PTA_ANCHOR_ARMED,
        PTA_ANCHOR_PARKED
    } anchor;
    uint64_t tail;
    uint64_t start_tsc, start_cpu_ns; /* the TSC and the thread's CPU clock just before recording */
};

/* Starts recording, with the anchor armed. On failure nothing stays open; -ENOSPC means that
 * locked memory ran out. */
int pta_pt_ring_open(struct pta_pt_ring *ring, pid_t tid, const struct pta_pt_ring_options *options,
                     struct pta_error *error);
/* Asks for one stack sample, soon enough that it falls inside the trace. */
void pta_pt_ring_arm_anchor(struct pta_pt_ring *ring);
/* After its sample has been read; or without one, for a thread that stays in the kernel, where the
 * anchor's timer would go on interrupting it. */
void pta_pt_ring_disarm_anchor(struct pta_pt_ring *ring, bool has_fired);
/* Ends the recording, and brings out the bytes that the CPU still held. */
void pta_pt_ring_stop(struct pta_pt_ring *ring);

/* Unread bytes. For an overwriting ring, which must have been stopped, *lapped tells whether older
 * ones were lost. */
size_t pta_pt_ring_unread(struct pta_pt_ring *ring, bool *lapped);
/* Copies and consumes that many. False if the ring came so near to full that the
 * kernel may have ended the recording without saying so. */
bool pta_pt_ring_take(struct pta_pt_ring *ring, void *to, size_t size);
void pta_pt_ring_close(struct pta_pt_ring *ring);
