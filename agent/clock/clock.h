/* The TSC as the agent's one clock: its rate, wall time, and the time of perf records.
 *
 * Threads: one at a time. Zero is a clock that has never been opened. */
#pragma once

#include "agent/capture/perf_event.h"
#include "decode/model/origin.h"

/* The TSC and another clock, read at one moment. */
struct pta_clock_pair {
    uint64_t tsc, ns;
};

struct pta_clock {
    struct pta_timebase timebase;
    bool invariant; /* the TSC ticks at one rate in every power state */

    struct pta_ring page; /* mapped only if the kernel offers its conversion there */
    struct pta_perf_time kernel;
    /* Otherwise, against CLOCK_MONOTONIC_RAW: the rate is measured from `base` to `latest`. */
    struct pta_clock_pair base, next_base, latest;
};

/* After a close, times go on from the same start. */
void pta_clock_open(struct pta_clock *clock, bool may_use_perf);
/* Follows drift, and steps of the wall clock. Call before converting fresh records. */
void pta_clock_update(struct pta_clock *clock);
void pta_clock_close(struct pta_clock *clock);

/* Makes an event stamp its records with the clock that pta_clock_record_tsc converts. */
void pta_clock_choose(const struct pta_clock *clock, struct perf_event_attr *attr);
uint64_t pta_clock_record_tsc(const struct pta_clock *clock, uint64_t record_time);

/* Takes a reading of CLOCK_MONOTONIC_RAW into the calibration. */
void pta_clock_calibrate(struct pta_clock *clock, struct pta_clock_pair now);
