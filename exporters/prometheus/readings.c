#include "exporters/prometheus/readings.h"

#include <string.h>
#include <unistr.h>

#include "decode/base/now.h"
#include "exporters/base/labels.h"
#include "exporters/base/text.h"
#include "exporters/prometheus/series.h"

const uint64_t pta_duration_bounds[PTA_DURATION_BUCKETS - 1] = {
    10000,     25000,      50000,      100000,     250000,      500000,    1000000,
    2500000,   5000000,    10000000,   25000000,   50000000,    100000000, 250000000,
    500000000, 1000000000, 2500000000, 5000000000, 10000000000,
};

static struct pta_series_id id_of(const struct pta_metric *metric, const char *const *labels)
{
    struct pta_series_id id = { .kind = metric->kind };
    pta_copy_text(id.name, sizeof id.name, metric->name, PTA_TEXT_LINE);
    pta_copy_text(id.help, sizeof id.help, metric->help, PTA_TEXT_LINE);
    for (unsigned i = 0; labels && i < PTA_METRIC_LABELS && metric->labels[i]; i++) {
        pta_copy_text(id.label_names[i], sizeof id.label_names[i], metric->labels[i],
                      PTA_TEXT_LINE);
        pta_copy_text(id.label_values[i], sizeof id.label_values[i], labels[i] ? labels[i] : "",
                      PTA_TEXT_PLAIN);
    }
    return id;
}

static bool is_text(const char *text, size_t size)
{
    size_t length = strnlen(text, size);
    return length < size && !u8_check((const uint8_t *)text, length);
}

static bool ends_with(const char *text, const char *ending)
{
    size_t length = strlen(text), tail = strlen(ending);
    return length > tail && strcmp(text + length - tail, ending) == 0;
}

bool pta_series_id_is_sound(const struct pta_series_id *id)
{
    for (unsigned i = 0; i < PTA_METRIC_LABELS; i++) {
        const char *name = id->label_names[i];
        if (!is_text(name, sizeof id->label_names[i]) ||
            !is_text(id->label_values[i], sizeof id->label_values[i]))
            return false;
        if (*name ? !pta_is_identifier(name) || strcmp(name, "le") == 0 || *name == '_' ||
                        (i && strcmp(name, id->label_names[0]) == 0)
                  : *id->label_values[i] != '\0')
            return false;
    }
    return id->kind <= PTA_DURATIONS && is_text(id->help, sizeof id->help) &&
           is_text(id->name, sizeof id->name) && pta_is_identifier(id->name) &&
           ends_with(id->name, "_total") == (id->kind == PTA_COUNTER) &&
           !ends_with(id->name, "_bucket") && !ends_with(id->name, "_count") &&
           !ends_with(id->name, "_sum");
}

enum likeness {
    DIFFERENT,
    SAME,
    CLASHING, /* one name with another kind or other label names */
};

static enum likeness compare(const struct pta_series_id *a, const struct pta_series_id *b)
{
    if (strcmp(a->name, b->name) != 0)
        return DIFFERENT;
    enum likeness likeness = SAME;
    for (unsigned i = 0; i < PTA_METRIC_LABELS; i++) {
        if (a->kind != b->kind || strcmp(a->label_names[i], b->label_names[i]) != 0)
            return CLASHING;
        if (strcmp(a->label_values[i], b->label_values[i]) != 0)
            likeness = DIFFERENT;
    }
    return likeness;
}

/* Both kinds of series begin with their id. */
static void *find_or_add(void *items, size_t item_size, uint32_t *count, uint32_t capacity,
                         const struct pta_series_id *id)
{
    char *item = items;
    for (uint32_t i = 0; i < *count; i++, item += item_size) {
        enum likeness likeness = compare((const struct pta_series_id *)item, id);
        if (likeness != DIFFERENT)
            return likeness == SAME ? item : NULL;
    }
    if (*count >= capacity)
        return NULL;
    memset(item, 0, item_size);
    memcpy(item, id, sizeof *id);
    ++*count;
    return item;
}

struct pta_series *pta_readings_series(struct pta_readings *readings,
                                       const struct pta_series_id *id)
{
    return id->kind == PTA_DURATIONS ? NULL
                                     : find_or_add(readings->series, sizeof readings->series[0],
                                                   &readings->series_count, PTA_MAX_SERIES, id);
}

struct pta_duration_series *pta_readings_durations(struct pta_readings *readings,
                                                   const struct pta_series_id *id)
{
    return id->kind != PTA_DURATIONS
               ? NULL
               : find_or_add(readings->durations, sizeof readings->durations[0],
                             &readings->duration_count, PTA_MAX_DURATION_SERIES, id);
}

bool pta_readings_add(struct pta_readings *readings, const struct pta_metric *metric,
                      const char *const *labels, double value)
{
    struct pta_series_id id = id_of(metric, labels);
    struct pta_series *series = pta_readings_series(readings, &id);
    if (series)
        series->value = value + (metric->kind == PTA_COUNTER ? series->value : 0);
    return series;
}

bool pta_readings_observe(struct pta_readings *readings, const struct pta_metric *metric,
                          const char *const *labels, uint64_t ns, uint64_t count, uint64_t capture)
{
    struct pta_series_id id = id_of(metric, labels);
    struct pta_duration_series *series = pta_readings_durations(readings, &id);
    if (!series)
        return false;
    size_t index = 0;
    while (index < PTA_COUNT(pta_duration_bounds) && ns > pta_duration_bounds[index])
        index++;
    struct pta_duration_bucket *bucket = &series->buckets[index];
    series->sum_ns += ns * count;
    bucket->count += count;
    if (capture)
        *bucket = (struct pta_duration_bucket){ bucket->count, capture, ns,
                                                pta_clock_ns(CLOCK_REALTIME) };
    return true;
}
