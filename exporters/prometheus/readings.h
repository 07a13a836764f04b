/* Metrics that other parts of the agent define. A process collects them for about a second, hands
 * them to pta_metrics_absorb beside its report, and clears them. Plain data without pointers, so
 * it can be sent to another process. Zero is empty.
 *
 *     static const struct pta_metric faults = {
 *         "ptagent_events_total", "Events counted by the kernel", PTA_COUNTER, { "event" } };
 *     pta_readings_add(readings, &faults, PTA_LABELS("page-faults"), 12);
 *
 * Threads: one at a time. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum pta_metric_kind {
    PTA_COUNTER,   /* given as its increase; the name ends in _total */
    PTA_GAUGE,     /* given as its level; summed over the living processes */
    PTA_RATIO,     /* a gauge that makes no sense summed: the newest reading is shown */
    PTA_DURATIONS, /* a histogram; the name ends in _seconds */
};

#define PTA_METRIC_LABELS 2
#define PTA_LABELS(...) ((const char *const[PTA_METRIC_LABELS]){ __VA_ARGS__ })

/* Values are in Prometheus's base units: seconds, bytes, ratios from 0 to 1. */
struct pta_metric {
    const char *name, *help;
    enum pta_metric_kind kind;
    const char *labels[PTA_METRIC_LABELS]; /* their names; NULL where unused */
};

/* Names a series. Longer text is cut. */
struct pta_series_id {
    char name[64], help[120];
    char label_names[PTA_METRIC_LABELS][16], label_values[PTA_METRIC_LABELS][112];
    uint64_t kind; /* enum pta_metric_kind */
};

struct pta_series {
    struct pta_series_id id;
    double value;
};

/* 10 us to 10 s in steps of 1, 2.5 and 5, then +Inf. */
#define PTA_DURATION_BUCKETS 20

struct pta_duration_bucket {
    uint64_t count;                                /* in this bucket alone */
    uint64_t capture, capture_ns, capture_unix_ns; /* the newest exemplar; capture 0 for none */
};

struct pta_duration_series {
    struct pta_series_id id;
    uint64_t sum_ns;
    struct pta_duration_bucket buckets[PTA_DURATION_BUCKETS];
};

#define PTA_MAX_SERIES 128
#define PTA_MAX_DURATION_SERIES 16

struct pta_readings {
    uint32_t series_count, duration_count;
    struct pta_duration_series durations[PTA_MAX_DURATION_SERIES];
    struct pta_series series[PTA_MAX_SERIES];
};

/* Adds to a counter, or sets a gauge or a ratio. Adding 0 makes a counter appear. `labels` has the
 * values, any bytes, and is NULL for a metric without labels. False if there is no room. */
bool pta_readings_add(struct pta_readings *readings, const struct pta_metric *metric,
                      const char *const *labels, double value);
/* Counts `count` calls of `ns` each; a count of 0 makes the histogram appear. A `capture` other
 * than 0 becomes the exemplar of that bucket. */
bool pta_readings_observe(struct pta_readings *readings, const struct pta_metric *metric,
                          const char *const *labels, uint64_t ns, uint64_t count, uint64_t capture);

static inline void pta_readings_clear(struct pta_readings *readings)
{
    readings->series_count = readings->duration_count = 0;
}

/* The leading bytes that are in use: only these need sending. */
static inline size_t pta_readings_size(const struct pta_readings *readings)
{
    return offsetof(struct pta_readings, series) +
           readings->series_count * sizeof readings->series[0];
}
