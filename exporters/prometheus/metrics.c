#include "exporters/prometheus/metrics.h"

#include <string.h>

#include "decode/base/now.h"
#include "exporters/prometheus/series.h"

/* Each has a dozen series. */
#define CALL_PLACES 16
/* After this long without a delta, no heat is left. */
#define MAX_COOLING_SECONDS 300

const uint64_t pta_call_bounds[PTA_CALL_BUCKETS - 1] = { 100,     1000,     10000,     100000,
                                                         1000000, 10000000, 100000000, 1000000000 };
_Static_assert(PTA_CALLS_BUCKETS + PTA_CALL_BUCKETS <= PTA_RANKING_VALUES, "a row holds them");

/* A wrong delta must not wrap a counter round. */
static void increase(uint64_t *counter, uint64_t amount)
{
    *counter += pta_min(amount, UINT64_MAX - *counter);
}

static void cool(struct pta_metrics *metrics)
{
    uint64_t now = pta_now_ns(), seconds = pta_since(now, metrics->cooled_ns) / PTA_SECOND;
    for (uint64_t i = 0; metrics->cooled_ns && i < pta_min(seconds, MAX_COOLING_SECONDS); i++) {
        pta_ranking_cool(&metrics->cpu);
        pta_ranking_cool(&metrics->calls);
        metrics->recent_cpu_ns -= metrics->recent_cpu_ns / 32;
        metrics->recent_covered_ns -= metrics->recent_covered_ns / 32;
    }
    metrics->cooled_ns += seconds * PTA_SECOND;
}

static void absorb_calls(uint64_t *values, const struct pta_function_stats *stats)
{
    increase(&values[PTA_CALLS_ENTERED], stats->calls);
    increase(&values[PTA_CALLS_CUT], stats->cut_calls);
    increase(&values[PTA_CALLS_WHOLE_NS], stats->whole_ns);
    for (uint32_t i = 0, index = 0; i < stats->whole.length; i++) {
        uint64_t low = pta_histogram_low(stats->whole.first + i);
        uint64_t middle = low + (pta_histogram_high(stats->whole.first + i) - low) / 2;
        while (index < PTA_COUNT(pta_call_bounds) && middle > pta_call_bounds[index])
            index++;
        increase(&values[PTA_CALLS_BUCKETS + index], stats->whole.counts[i]);
    }
}

static uint64_t call_heat(const struct pta_report *report, const struct pta_function_stats *stats)
{
    if (!stats->calls && !stats->cut_calls)
        return 0;
    return 1 + (report->origin.has_call_time ? stats->self_ns : stats->calls);
}

/* Functions with a large share go first, so that they take the places while some are free. */
static void absorb_functions(struct pta_metrics *metrics, const struct pta_report *report)
{
    uint64_t all_cpu = 0, all_calls = 0;
    pta_array_each (stats, &report->functions) {
        all_cpu += stats->cpu_self_ns;
        all_calls += call_heat(report, stats);
    }
    for (int large = 1; large >= 0; large--) {
        pta_array_each (stats, &report->functions) {
            uint64_t cpu = stats->cpu_self_ns, calls = call_heat(report, stats);
            const char *name = pta_catalog_function_name(report->catalog, stats->function);
            const char *module = pta_catalog_function_module(report->catalog, stats->function);
            if (cpu && (cpu > all_cpu / PTA_RANKING_PLACES) == large)
                increase(pta_ranking_values(&metrics->cpu, PTA_RANKING_PLACES, name, module, cpu),
                         cpu);
            if (calls && (calls > all_calls / CALL_PLACES) == large)
                absorb_calls(pta_ranking_values(&metrics->calls, CALL_PLACES, name, module, calls),
                             stats);
        }
    }
}

static void end_texts(struct pta_origin *origin)
{
    origin->program[sizeof origin->program - 1] = '\0';
    origin->build_id[sizeof origin->build_id - 1] = '\0';
    origin->labels[sizeof origin->labels - 1] = '\0';
    if (origin->source >= PTA_SOURCE_COUNT)
        origin->source = PTA_SOURCE_NONE;
}

static void absorb_report(struct pta_metrics *metrics, const struct pta_report *report)
{
    cool(metrics);
    pta_origin_merge(&metrics->origin, &report->origin);
    end_texts(&metrics->origin);
    for (size_t i = 0; i < PTA_TOTAL_COUNT; i++)
        increase(&metrics->totals[i], report->totals[i]);
    increase(&metrics->recent_cpu_ns, report->totals[PTA_TOTAL_CPU_NS]);
    increase(&metrics->recent_covered_ns, report->totals[PTA_TOTAL_COVERED_NS]);
    absorb_functions(metrics, report);
}

static bool may_show(const struct pta_series_id *id)
{
    return pta_series_id_is_sound(id) && !pta_metric_is_built_in(id->name);
}

static void absorb_series(struct pta_metrics *metrics, struct pta_series from,
                          struct pta_gauge_share *share)
{
    if (!may_show(&from.id) || !(from.value >= 0 && from.value < 1e30))
        return;
    struct pta_series *to = pta_readings_series(&metrics->readings, &from.id);
    if (!to) {
        metrics->dropped_readings++;
    } else if (from.id.kind == PTA_COUNTER) {
        to->value += from.value;
    } else if (from.id.kind == PTA_RATIO || !share) {
        to->value = from.value;
    } else {
        double *own = &share->values[to - metrics->readings.series];
        to->value += from.value - *own;
        *own = from.value;
    }
}

static void absorb_durations(struct pta_metrics *metrics, struct pta_duration_series from)
{
    if (!may_show(&from.id))
        return;
    struct pta_duration_series *to = pta_readings_durations(&metrics->readings, &from.id);
    if (!to) {
        metrics->dropped_readings++;
        return;
    }
    increase(&to->sum_ns, from.sum_ns);
    for (size_t i = 0; i < PTA_DURATION_BUCKETS; i++) {
        uint64_t count = to->buckets[i].count;
        increase(&count, pta_min(from.buckets[i].count, UINT32_MAX));
        if (from.buckets[i].capture)
            to->buckets[i] = from.buckets[i];
        to->buckets[i].count = count;
    }
}

void pta_metrics_absorb(struct pta_metrics *metrics, const struct pta_report *report,
                        const struct pta_readings *readings, struct pta_gauge_share *share)
{
    if (report)
        absorb_report(metrics, report);
    if (!readings)
        return;
    for (size_t i = 0; i < pta_min(readings->series_count, PTA_MAX_SERIES); i++)
        absorb_series(metrics, readings->series[i], share);
    for (size_t i = 0; i < pta_min(readings->duration_count, PTA_MAX_DURATION_SERIES); i++)
        absorb_durations(metrics, readings->durations[i]);
}

void pta_metrics_forget(struct pta_metrics *metrics, struct pta_gauge_share *share)
{
    for (size_t i = 0; i < metrics->readings.series_count; i++)
        metrics->readings.series[i].value -= share->values[i];
    memset(share, 0, sizeof *share);
}

void pta_metrics_adopt(struct pta_metrics *metrics)
{
    end_texts(&metrics->origin);
    pta_ranking_repair(&metrics->cpu);
    pta_ranking_repair(&metrics->calls);

    struct pta_readings *readings = &metrics->readings;
    size_t series_count = pta_min(readings->series_count, PTA_MAX_SERIES);
    size_t duration_count = pta_min(readings->duration_count, PTA_MAX_DURATION_SERIES);
    pta_readings_clear(readings);
    for (size_t i = 0; i < series_count; i++) {
        if (readings->series[i].id.kind == PTA_GAUGE)
            readings->series[i].value = 0;
        if (may_show(&readings->series[i].id))
            readings->series[readings->series_count++] = readings->series[i];
    }
    for (size_t i = 0; i < duration_count; i++)
        if (may_show(&readings->durations[i].id))
            readings->durations[readings->duration_count++] = readings->durations[i];
}
