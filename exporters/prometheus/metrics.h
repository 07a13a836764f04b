/* Everything that /metrics shows, for one process or a family. Fixed-size plain data without
 * pointers, so that it can live in shared memory; zero is empty. Counters never go down. Nothing
 * here allocates, except the text.
 *
 * Threads: one at a time, or any number that only read. */
#pragma once

#include "decode/base/buffer.h"
#include "decode/model/report.h"
#include "exporters/prometheus/ranking.h"
#include "exporters/prometheus/readings.h"

/* The members belong to this folder. */
struct pta_metrics {
    struct pta_origin origin;
    uint64_t totals[PTA_TOTAL_COUNT];
    uint64_t cooled_ns; /* CLOCK_MONOTONIC */
    uint64_t recent_cpu_ns, recent_covered_ns;
    uint64_t dropped_readings;
    struct pta_ranking cpu, calls;
    struct pta_readings readings;
};

/* One process's part of the summed gauges, kept by whoever absorbs for it. Zero is empty. */
struct pta_gauge_share {
    double values[PTA_MAX_SERIES];
};

/* Adds what one process did since its last delta; only the report's totals, origin and functions
 * are read. `report` or `readings` may be NULL. `readings` is checked, so it may come from a
 * process that isn't trusted. A gauge that it leaves out keeps its level. */
void pta_metrics_absorb(struct pta_metrics *metrics, const struct pta_report *report,
                        const struct pta_readings *readings, struct pta_gauge_share *share);
/* Takes an ended process out of the gauges, and empties its share. Its counters stay. */
void pta_metrics_forget(struct pta_metrics *metrics, struct pta_gauge_share *share);
/* For a process that takes over metrics written by another, which may have died halfway: makes
 * them safe to use, and zeroes the summed gauges, so every share starts empty again. */
void pta_metrics_adopt(struct pta_metrics *metrics);

enum pta_metrics_syntax {
    PTA_PROMETHEUS_TEXT, /* version 0.0.4 */
    PTA_OPENMETRICS,     /* version 1.0.0, with exemplars */
};

void pta_metrics_write(const struct pta_metrics *metrics, enum pta_metrics_syntax syntax,
                       struct pta_buffer *out);
