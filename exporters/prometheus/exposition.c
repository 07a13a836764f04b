/* The metrics as Prometheus text or OpenMetrics. */
#include <inttypes.h>
#include <stdio.h>

#include "decode/base/util.h"
#include "exporters/base/labels.h"
#include "exporters/base/number.h"
#include "exporters/base/text.h"
#include "exporters/prometheus/metrics.h"
#include "exporters/prometheus/series.h"

#define NANO 9 /* decimals that turn ns into seconds */
#define OTHER "function=\"other\",module=\"\""

enum built_in {
    INFO,
    COVERAGE,
    LOSSES,
    FUNCTION_CPU,
    FUNCTION_CALLS,
    FUNCTION_CUT_CALLS,
    CALL_DURATION,
    BUILT_IN_COUNT
};

static const struct family {
    const char *name, *type, *help;
} families[BUILT_IN_COUNT] = {
    [INFO] = { "ptagent_info", "info", "The profiled program, its labels and the source in use" },
    [COVERAGE] = { "ptagent_coverage_ratio", "gauge",
                   "Share of the recent running time that Intel PT decoded" },
    [LOSSES] = { "ptagent_dropped_readings_total", "counter",
                 "Readings of further metrics that found no room" },
    [FUNCTION_CPU] = { "ptagent_function_cpu_seconds_total", "counter",
                       "CPU time in a function itself, from stack samples" },
    [FUNCTION_CALLS] = { "ptagent_function_calls_total", "counter",
                         "Entries into a function that Intel PT saw" },
    [FUNCTION_CUT_CALLS] = { "ptagent_function_cut_calls_total", "counter",
                             "Calls whose entry or exit was not seen, which the histogram lacks" },
    [CALL_DURATION] = { "ptagent_call_duration_seconds", "histogram",
                        "Durations of the calls that Intel PT saw whole" },
};

struct page {
    struct pta_buffer *out;
    const struct pta_metrics *metrics;
    bool open_metrics;
    struct pta_buffer labels; /* of the series being written */
};

static void write_family(struct page *page, const struct family *family)
{
    const char *type = family->type;
    int length = (int)strlen(family->name);
    bool is_info = strcmp(type, "info") == 0;
    if (page->open_metrics && (is_info || strcmp(type, "counter") == 0))
        length = (int)(strrchr(family->name, '_') - family->name);
    else if (is_info)
        type = "gauge";
    pta_buffer_printf(page->out, "# HELP %.*s ", length, family->name);
    for (const char *at = family->help; *at; at++) /* the two syntaxes escape these differently */
        pta_buffer_add(page->out, strchr("\"\\\n\r", *at) ? "'" : at, 1);
    pta_buffer_printf(page->out, "\n# TYPE %.*s %s\n", length, family->name, type);
}

static void start_sample(struct page *page, const char *name, const char *suffix,
                         const char *labels)
{
    pta_buffer_text(page->out, name);
    pta_buffer_text(page->out, suffix);
    if (*labels) {
        pta_buffer_text(page->out, "{");
        pta_buffer_text(page->out, labels);
    }
    pta_buffer_text(page->out, *labels ? "} " : " ");
}

static void write_sample(struct page *page, const char *name, const char *suffix,
                         const char *labels, uint64_t value, unsigned decimals)
{
    start_sample(page, name, suffix, labels);
    pta_add_fixed(page->out, value, decimals);
    pta_buffer_text(page->out, "\n");
}

static void write_real(struct page *page, const char *name, const char *labels, double value)
{
    start_sample(page, name, "", labels);
    pta_add_real(page->out, value);
    pta_buffer_text(page->out, "\n");
}

static void add_label(struct page *page, const char *name, const char *value)
{
    pta_buffer_printf(&page->labels, "%s%s=\"", page->labels.size ? "," : "", name);
    pta_add_text(&page->labels, value, PTA_TEXT_LABEL);
    pta_buffer_printf(&page->labels, "\"");
}

/* Valid until the next label is added. */
static const char *take_labels(struct page *page)
{
    const char *labels = page->labels.size && !page->labels.failed ? page->labels.bytes : "";
    page->labels.size = 0;
    return labels;
}

static const char *labels_of(struct page *page, const struct pta_series_id *id)
{
    for (unsigned i = 0; i < PTA_METRIC_LABELS; i++)
        if (id->label_names[i][0])
            add_label(page, id->label_names[i], id->label_values[i]);
    return take_labels(page);
}

static void write_info(struct page *page)
{
    const struct pta_origin *origin = &page->metrics->origin;
    add_label(page, "version", PTAGENT_VERSION);
    add_label(page, "program", origin->program);
    add_label(page, "build_id", origin->build_id);
    add_label(page, "source", origin->source ? pta_source_names[origin->source] : "none");
    struct pta_label label;
    for (const char *rest = origin->labels; pta_next_label(&rest, &label);) {
        /* A name may come only once; Prometheus marks such a clash with this prefix too. */
        char name[sizeof label.name + 16], pattern[sizeof name + 8];
        for (int clashes = 0; clashes < 2 && !page->labels.failed; clashes++) {
            snprintf(name, sizeof name, "%s%s", clashes ? "exported_" : "", label.name);
            snprintf(pattern, sizeof pattern, "\",%s=\"", name);
            if (strcmp(name, "version") != 0 && strncmp(name, "__", 2) != 0 &&
                !strstr(page->labels.bytes, pattern)) {
                add_label(page, name, label.value);
                break;
            }
        }
    }
    write_family(page, &families[INFO]);
    write_sample(page, families[INFO].name, "", take_labels(page), 1, 0);
}

/* Returns the decimals of its values. */
static unsigned name_total(size_t total, char *name, size_t size)
{
    const char *base = pta_total_info[total].name;
    size_t length = strlen(base);
    bool is_time = strcmp(base + length - 3, "_ns") == 0;
    snprintf(name, size, "ptagent_%.*s%s_total", (int)length - (is_time ? 3 : 0), base,
             is_time ? "_seconds" : "");
    return is_time ? NANO : 0;
}

bool pta_metric_is_built_in(const char *name)
{
    char own[64];
    for (size_t i = 0; i < PTA_TOTAL_COUNT; i++) {
        name_total(i, own, sizeof own);
        if (strcmp(name, own) == 0)
            return true;
    }
    for (size_t i = 0; i < BUILT_IN_COUNT; i++)
        if (strcmp(name, families[i].name) == 0)
            return true;
    return false;
}

static void write_totals(struct page *page)
{
    const struct pta_metrics *metrics = page->metrics;
    for (size_t i = 0; i < PTA_TOTAL_COUNT; i++) {
        char name[64];
        unsigned decimals = name_total(i, name, sizeof name);
        write_family(page, &(struct family){ name, "counter", pta_total_info[i].help });
        write_sample(page, name, "", "", metrics->totals[i], decimals);
    }
    write_family(page, &families[LOSSES]);
    write_sample(page, families[LOSSES].name, "", "", metrics->dropped_readings, 0);
    write_family(page, &families[COVERAGE]);
    uint64_t covered = pta_min(metrics->recent_covered_ns, metrics->recent_cpu_ns);
    write_sample(page, families[COVERAGE].name, "", "",
                 pta_scale(covered, PTA_SECOND, metrics->recent_cpu_ns), NANO);
}

static void write_exemplar(struct page *page, const struct pta_duration_bucket *bucket)
{
    pta_buffer_printf(page->out, " # {capture=\"%" PRIu64 "\"} ", bucket->capture);
    pta_add_fixed(page->out, bucket->capture_ns, NANO);
    pta_buffer_text(page->out, " ");
    pta_add_fixed(page->out, bucket->capture_unix_ns / PTA_MILLISECOND, 3);
}

static void write_histogram(struct page *page, const char *name, const char *labels,
                            const uint64_t *bounds, const struct pta_duration_bucket *buckets,
                            size_t bucket_count, uint64_t sum_ns)
{
    uint64_t count = 0;
    for (size_t i = 0; i < bucket_count; i++) {
        char bound[PTA_NUMBER_SIZE + 1] = "+Inf";
        if (i + 1 < bucket_count)
            *pta_put_fixed(bound, bounds[i], NANO) = '\0';
        pta_buffer_printf(page->out, "%s_bucket{%s%sle=\"%s\"} ", name, labels, *labels ? "," : "",
                          bound);
        pta_add_fixed(page->out, count += buckets[i].count, 0);
        if (page->open_metrics && buckets[i].capture)
            write_exemplar(page, &buckets[i]);
        pta_buffer_text(page->out, "\n");
    }
    write_sample(page, name, "_sum", labels, sum_ns, NANO);
    write_sample(page, name, "_count", labels, count, 0);
}

static void write_function(struct page *page, enum built_in family, const char *labels,
                           const uint64_t *values)
{
    const char *name = families[family].name;
    if (family == FUNCTION_CPU) {
        write_sample(page, name, "", labels, values[0], NANO);
    } else if (family == CALL_DURATION) {
        struct pta_duration_bucket buckets[PTA_CALL_BUCKETS] = { 0 };
        for (size_t i = 0; i < PTA_CALL_BUCKETS; i++)
            buckets[i].count = values[PTA_CALLS_BUCKETS + i];
        write_histogram(page, name, labels, pta_call_bounds, buckets, PTA_CALL_BUCKETS,
                        values[PTA_CALLS_WHOLE_NS]);
    } else {
        write_sample(page, name, "", labels,
                     values[family == FUNCTION_CALLS ? PTA_CALLS_ENTERED : PTA_CALLS_CUT], 0);
    }
}

static void write_ranking(struct page *page, enum built_in family,
                          const struct pta_ranking *ranking)
{
    write_family(page, &families[family]);
    for (uint32_t i = 0; i < ranking->place_count; i++)
        write_function(page, family, ranking->places[i].labels,
                       ranking->rows[ranking->places[i].row].values);
    write_function(page, family, OTHER, ranking->other);
}

static void write_reading(struct page *page, const struct pta_series_id *id)
{
    if (id->kind == PTA_DURATIONS) {
        const struct pta_duration_series *series = (const struct pta_duration_series *)id;
        write_histogram(page, id->name, labels_of(page, id), pta_duration_bounds, series->buckets,
                        PTA_DURATION_BUCKETS, series->sum_ns);
    } else {
        write_real(page, id->name, labels_of(page, id), ((const struct pta_series *)id)->value);
    }
}

/* They are stored in order of arrival, but a metric's series must stand together. */
static void write_readings(struct page *page)
{
    static const char *const types[] = { "counter", "gauge", "gauge", "histogram" };
    const struct pta_readings *readings = &page->metrics->readings;
    const struct pta_series_id *ids[PTA_MAX_SERIES + PTA_MAX_DURATION_SERIES];
    size_t count = 0;
    for (size_t i = 0; i < readings->series_count; i++)
        ids[count++] = &readings->series[i].id;
    for (size_t i = 0; i < readings->duration_count; i++)
        ids[count++] = &readings->durations[i].id;
    for (size_t i = 0; i < count; i++) {
        const struct pta_series_id *first = ids[i];
        if (!first)
            continue;
        write_family(page, &(struct family){ first->name, types[first->kind], first->help });
        for (size_t j = i; j < count; j++) {
            if (!ids[j] || strcmp(ids[j]->name, first->name) != 0)
                continue;
            if (ids[j]->kind == first->kind)
                write_reading(page, ids[j]);
            ids[j] = NULL;
        }
    }
}

void pta_metrics_write(const struct pta_metrics *metrics, enum pta_metrics_syntax syntax,
                       struct pta_buffer *out)
{
    struct page page = { out, metrics, syntax == PTA_OPENMETRICS, { 0 } };
    write_info(&page);
    write_totals(&page);
    write_ranking(&page, FUNCTION_CPU, &metrics->cpu);
    if (metrics->origin.has_calls) {
        write_ranking(&page, FUNCTION_CALLS, &metrics->calls);
        write_ranking(&page, FUNCTION_CUT_CALLS, &metrics->calls);
    }
    if (metrics->origin.has_calls && metrics->origin.has_call_time)
        write_ranking(&page, CALL_DURATION, &metrics->calls);
    write_readings(&page);
    if (page.open_metrics)
        pta_buffer_text(out, "# EOF\n");
    out->failed |= page.labels.failed;
    pta_buffer_free(&page.labels);
}
