/* Which part of the recorded data is wanted. Plain data; zero asks for everything. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct pta_query {
    int32_t pid, tid;
    uint64_t from_tsc, to_tsc; /* events that overlap this span; a to_tsc of 0 has no end */
    uint64_t min_duration_ns;
    uint64_t limit;    /* calls, samples or instructions */
    uint64_t skip;     /* instructions before the first one wanted */
    uint64_t capture;  /* a watch's capture, in place of recent data */
    bool instructions; /* in place of calls and samples */
    char function[512];
};
