/* What this folder's files share about series. Threads: as the readings. */
#pragma once

#include "exporters/prometheus/readings.h"

/* Upper bounds in ns; one more bucket holds the rest. */
extern const uint64_t pta_duration_bounds[PTA_DURATION_BUCKETS - 1];

/* The values of a row of the ranking of calls: buckets of whole calls come last. */
enum pta_call_value {
    PTA_CALLS_ENTERED,
    PTA_CALLS_CUT,
    PTA_CALLS_WHOLE_NS,
    PTA_CALLS_BUCKETS,
};

#define PTA_CALL_BUCKETS 9
extern const uint64_t pta_call_bounds[PTA_CALL_BUCKETS - 1];

/* The series with this id, added if new; NULL if there is no room, or if it would give one metric
 * two kinds. */
struct pta_series *pta_readings_series(struct pta_readings *readings,
                                       const struct pta_series_id *id);
struct pta_duration_series *pta_readings_durations(struct pta_readings *readings,
                                                   const struct pta_series_id *id);
/* Whether an id from elsewhere can be shown without breaking the syntax. */
bool pta_series_id_is_sound(const struct pta_series_id *id);
/* Whether the metric is one that the totals and rankings already give. */
bool pta_metric_is_built_in(const char *name);
