/* What the launcher tells the Valgrind tool. It travels as hex in one argument. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define NO_LIMIT UINT64_MAX

enum timing {
    TIMING_MTC,
    TIMING_CYC,
    TIMING_TSC,
    TIMING_NONE,
};

struct settings {
    uint64_t tsc_hz, tsc_offset;
    uint64_t max_bytes;      /* of a recording */
    uint64_t locked_memory;  /* for all rings together */
    uint64_t overflow_every; /* bytes of trace; 0 for never */
    uint32_t profile;        /* an index into profiles */
    uint32_t quirks;
    uint32_t cpus;
    uint32_t counters_taken; /* general counters that other users hold */
    int32_t open_error, pt_open_error;
    enum timing timing;
    bool privileged, no_time_caps, no_rdpmc, sparse_samples;
    bool early_stops;
    char release[32]; /* for uname; "" for the machine's own */
    char filter[512]; /* of a recording, as the kernel takes it; "" for none */
    bool truth_branches, truth_traced;
};
