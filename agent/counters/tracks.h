/* The latest readings of threads, as the counter tracks of a trace. Threads: the decode thread. */
#pragma once

#include "agent/store/excerpt.h"

struct pta_counter_point {
    uint64_t tsc, value;
    const char *name;
    int32_t tid;
};

/* Zero is empty. */
struct pta_counter_tracks {
    struct pta_counter_point *points; /* a ring */
    size_t count;                     /* ever added */
    PTA_ARRAY(char *) names;          /* kept for good: a trace being sent may outlast a plan */
};

/* Overwrites the oldest point. Does nothing if memory is short. */
void pta_counter_tracks_add(struct pta_counter_tracks *tracks, struct pta_counter_point point);
/* Gives an excerpt without marks the newest points of its threads in the query's span; none if
 * memory is short. */
void pta_counter_tracks_mark(const struct pta_counter_tracks *tracks, const struct pta_query *query,
                             struct pta_excerpt *excerpt);
void pta_counter_tracks_free(struct pta_counter_tracks *tracks);
