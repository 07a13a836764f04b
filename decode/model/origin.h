/* Where a report or a trace came from, and how its TSC values become times. Plain data. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Best first. As a setting, NONE means auto. */
enum pta_source {
    PTA_SOURCE_NONE,
    PTA_SOURCE_INTEL_PT,
    PTA_SOURCE_PERF,
    PTA_SOURCE_TIMER,
    PTA_SOURCE_COUNT
};

enum pta_conversion {
    PTA_CONVERSION_NONE,       /* the TSC's rate is unknown, so times in ns are null */
    PTA_CONVERSION_PERF_PAGE,  /* the kernel's own parameters */
    PTA_CONVERSION_CALIBRATED, /* measured against CLOCK_MONOTONIC_RAW */
    PTA_CONVERSION_NOMINAL,    /* from the CPU's nominal frequency */
};

struct pta_timebase {
    uint64_t tsc_hz;
    uint64_t tsc_start;     /* time_ns 0 */
    uint64_t start_unix_ns; /* wall time at tsc_start; 0 if unknown */
    uint32_t conversion;    /* enum pta_conversion */
};

struct pta_origin {
    char program[64];
    char build_id[64];  /* of the main executable, in hex */
    char labels[512];   /* name=value,name=value */
    uint32_t source;    /* enum pta_source: the best in use */
    bool has_calls;     /* figures from calls are known; otherwise they are null */
    bool has_samples;   /* the cpu_ figures likewise */
    bool has_call_time; /* calls have times: the trace has TSC packets */
    struct pta_timebase timebase;
    uint64_t resolution_ns;    /* of call times; 0 if there are none */
    uint64_t sample_period_ns; /* as configured */
};

/* As in the JSON; both end with NULL. */
extern const char *const pta_source_names[PTA_SOURCE_COUNT + 1];
extern const char *const pta_conversion_names[];

/* For spans of time. */
uint64_t pta_ticks_to_ns(const struct pta_timebase *timebase, uint64_t ticks);
uint64_t pta_ns_to_ticks(const struct pta_timebase *timebase, uint64_t ns);
/* Nanoseconds after tsc_start; negative before it. */
int64_t pta_time_ns(const struct pta_timebase *timebase, uint64_t tsc);

/* Widens `to` so that it also describes `from`; an empty `to` becomes a copy. */
void pta_origin_merge(struct pta_origin *to, const struct pta_origin *from);

/* The kernel's conversion between perf time and TSC, from the perf page or a perf.data. */
struct pta_perf_time {
    uint64_t zero;
    uint32_t mult, shift; /* mult is not 0, and shift is below 64 */
};

uint64_t pta_perf_time_from_tsc(const struct pta_perf_time *time, uint64_t tsc);
uint64_t pta_perf_time_to_tsc(const struct pta_perf_time *time, uint64_t ns);
uint64_t pta_perf_time_hz(const struct pta_perf_time *time);
