/* The metrics, as their text shows them. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include <cmocka.h>

#include "decode/base/util.h"
#include "tests/unit/exporters/synthetic.h"

#define CPU "ptagent_function_cpu_seconds_total"

static struct pta_metrics metrics;
static struct pta_readings readings;
static struct pta_buffer text;

static const struct pta_metric events = {
    "ptagent_events_total", "Events", PTA_COUNTER, { "event" }
};
static const struct pta_metric threads = { "ptagent_threads", "Threads", PTA_GAUGE, { 0 } };
static const struct pta_metric watch = {
    "ptagent_watch_duration_seconds", "Watched calls", PTA_DURATIONS, { "function" }
};

static int clear(void **state)
{
    (void)state;
    memset(&metrics, 0, sizeof metrics);
    pta_readings_clear(&readings);
    pta_buffer_free(&text);
    return 0;
}

static char *scrape(enum pta_metrics_syntax syntax)
{
    text.size = 0;
    pta_metrics_write(&metrics, syntax, &text);
    pta_buffer_printf(&text, "%s", "");
    assert_false(text.failed);
    return text.bytes;
}

/* -1 if there is no such series. */
static double value_of(const char *series)
{
    char start[512];
    snprintf(start, sizeof start, "\n%s ", series);
    const char *line = strstr(scrape(PTA_PROMETHEUS_TEXT), start);
    return line ? strtod(line + strlen(start), NULL) : -1;
}

/* A second in which `count` functions from number `first` each took `ns`. */
static void absorb_second(unsigned first, unsigned count, uint64_t ns, const char *prefix)
{
    struct pta_catalog catalog = { 0 };
    struct pta_report report = { .catalog = &catalog };
    for (unsigned i = first; i < first + count; i++) {
        char name[600];
        snprintf(name, sizeof name, "%s%u", prefix, i);
        pta_report_function(&report, pta_catalog_add_function(&catalog, name, "m", false))
            ->cpu_self_ns = ns;
    }
    metrics.cooled_ns = pta_since(metrics.cooled_ns, PTA_SECOND);
    pta_metrics_absorb(&metrics, &report, NULL, NULL);
    pta_report_clear(&report);
    pta_catalog_free(&catalog);
}

/* Checks that no series comes twice, or is lower than in `seen`. Returns their number. */
static size_t check_series(json_t *seen, double *cpu_sum)
{
    json_t *now = json_object();
    char *rest = scrape(PTA_PROMETHEUS_TEXT);
    *cpu_sum = 0;
    for (char *line; (line = strsep(&rest, "\n")) && *line;) {
        if (*line == '#')
            continue;
        char *space = strrchr(line, ' ');
        double value = strtod(space, NULL);
        *space = '\0';
        assert_null(json_object_get(now, line));
        assert_int_equal(json_object_set_new(now, line, json_real(value)), 0); /* so it is UTF-8 */
        if (value < json_real_value(json_object_get(seen, line)))
            fail_msg("%s went down", line);
        *cpu_sum += strncmp(line, CPU, strlen(CPU)) == 0 ? value : 0;
    }
    size_t count = json_object_size(now);
    json_object_update(seen, now);
    json_decref(now);
    return count;
}

static void ten_thousand_functions_make_a_few_hundred_series(void **state)
{
    (void)state;
    struct synthetic data;
    synthetic_init(&data, 0, 10000);
    pta_metrics_absorb(&metrics, &data.report, NULL, NULL);
    double sum;
    assert_in_range(check_series(NULL, &sum), 200, 400);
    double cpu = (double)data.report.totals[PTA_TOTAL_CPU_NS] / 1e9;
    assert_float_equal(sum, cpu, 1e-6);
    assert_float_equal(value_of(CPU "{function=\"leaf_0\",module=\"libleaf.so\"}"), 0.4004, 1e-6);
    assert_float_equal(value_of("ptagent_coverage_ratio"), 0.25, 1e-6);
    assert_float_equal(value_of("ptagent_call_duration_seconds_bucket{function=\"leaf_0\",module="
                                "\"libleaf.so\",le=\"0.00001\"}"),
                       10010, 0);
    assert_non_null(
        strstr(text.bytes, "source=\"intel_pt\",service=\"cart\",zone=\"a\\\"b\"} 1\n"));
    synthetic_free(&data);
}

static void a_function_that_turns_hot_late_gets_a_series(void **state)
{
    (void)state;
    for (int second = 0; second < 200; second++)
        absorb_second(0, 300, 3 * PTA_MILLISECOND, "f");
    double other = value_of(CPU "{function=\"other\",module=\"\"}");
    absorb_second(0, 1, 500 * PTA_MILLISECOND, "late");
    assert_float_equal(value_of(CPU "{function=\"late0\",module=\"m\"}"), 0.5, 1e-6);
    assert_float_equal(value_of(CPU "{function=\"other\",module=\"\"}"), other, 0);
}

static void no_counter_goes_down_as_functions_come_and_go(void **state)
{
    (void)state;
    json_t *seen = json_object();
    unsigned seed = 1;
    for (int second = 0; second < 400; second++) {
        absorb_second((unsigned)(second / 50 % 2 * 150 + rand_r(&seed) % 100), 60,
                      (uint64_t)(1 + rand_r(&seed) % 20) * PTA_MILLISECOND, "f");
        double sum;
        assert_in_range(check_series(seen, &sum), 1, 140);
    }
    assert_true(json_object_size(seen) > 200); /* places did change hands */
    json_decref(seen);
}

static void names_that_differ_only_past_the_cut_are_different_series(void **state)
{
    (void)state;
    char prefix[500] = { 0 };
    memset(prefix, '"', sizeof prefix - 1);
    absorb_second(0, 5, PTA_SECOND, prefix);
    double sum;
    check_series(NULL, &sum);
    assert_float_equal(sum, 5, 0);
}

static void gauges_add_up_over_the_living_and_counters_over_all(void **state)
{
    (void)state;
    struct pta_gauge_share shares[2] = { 0 };
    for (int round = 0; round < 4; round++) {
        pta_readings_clear(&readings);
        pta_readings_add(&readings, &events, PTA_LABELS("a\nb"), 1);
        pta_readings_add(&readings, &threads, NULL, 10 + round);
        pta_readings_add(&readings, &events, PTA_LABELS("a\nb"), 0.5);
        pta_metrics_absorb(&metrics, NULL, &readings, &shares[round % 2]);
    }
    assert_float_equal(value_of("ptagent_threads"), 12 + 13, 0);
    pta_metrics_forget(&metrics, &shares[0]);
    assert_float_equal(value_of("ptagent_threads"), 13, 0);
    pta_metrics_adopt(&metrics);
    assert_float_equal(value_of("ptagent_threads"), 0, 0);
    assert_float_equal(value_of("ptagent_events_total{event=\"a\\nb\"}"), 6, 0);
}

static void an_exemplar_leads_from_a_bucket_to_its_capture(void **state)
{
    (void)state;
    pta_readings_observe(&readings, &watch, PTA_LABELS("f"), 20 * PTA_MILLISECOND, 1, 7);
    pta_readings_observe(&readings, &watch, PTA_LABELS("f"), 10 * PTA_MILLISECOND, 3, 0);
    pta_metrics_absorb(&metrics, NULL, &readings, NULL);
    assert_non_null(strstr(scrape(PTA_OPENMETRICS), "le=\"0.025\"} 4 # {capture=\"7\"} 0.02 1"));
    assert_null(strstr(scrape(PTA_PROMETHEUS_TEXT), "capture="));
    assert_float_equal(value_of("ptagent_watch_duration_seconds_sum{function=\"f\"}"), 0.05, 1e-6);
}

static void damaged_readings_and_metrics_cannot_break_the_text(void **state)
{
    (void)state;
    unsigned seed = 2;
    for (int round = 0; round < 300; round++) {
        clear(NULL);
        absorb_second(0, 3, PTA_SECOND, "f");
        pta_readings_add(&readings, &events, PTA_LABELS("a"), 1);
        pta_readings_add(&readings, &events, PTA_LABELS("b"), -1);
        pta_readings_add(&readings, &(struct pta_metric){ CPU, "Taken", PTA_COUNTER, { 0 } }, NULL,
                         1);
        for (int i = 0; i < 8; i++)
            ((char *)readings.series)[(size_t)rand_r(&seed) % sizeof readings.series[0]] =
                (char)rand_r(&seed);
        pta_metrics_absorb(&metrics, NULL, &readings, NULL);
        metrics.cpu.place_count = metrics.readings.series_count = (uint32_t)rand_r(&seed) | 4;
        metrics.cpu.places[1].row = (uint32_t)rand_r(&seed) | 1024;
        pta_metrics_adopt(&metrics);
        double sum;
        check_series(NULL, &sum);
        assert_float_equal(sum, 2, 0);
    }
}

#define TEST(name) cmocka_unit_test_teardown(name, clear)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(ten_thousand_functions_make_a_few_hundred_series),
        TEST(a_function_that_turns_hot_late_gets_a_series),
        TEST(no_counter_goes_down_as_functions_come_and_go),
        TEST(names_that_differ_only_past_the_cut_are_different_series),
        TEST(gauges_add_up_over_the_living_and_counters_over_all),
        TEST(an_exemplar_leads_from_a_bucket_to_its_capture),
        TEST(damaged_readings_and_metrics_cannot_break_the_text),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
