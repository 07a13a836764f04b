#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "agent/store/history.h"
#include "decode/base/util.h"

#define HZ UINT64_C(1000)

static struct pta_catalog catalog;

/* One sample, in a stack of its own, for each second from `first` up to `end`. */
static void add_seconds(struct pta_history *history, uint64_t first, uint64_t end)
{
    for (uint64_t second = first; second < end; second++) {
        struct pta_report slice = { .catalog = &catalog,
                                    .from_tsc = second * HZ,
                                    .to_tsc = (second + 1) * HZ };
        slice.origin.timebase.tsc_hz = HZ;
        uint32_t frame = pta_catalog_add_frame(&catalog, &(struct pta_frame){ .address = second });
        pta_report_add_sample(&slice, &(struct pta_stack){ 0, 1, &frame, 1, 1 });
        pta_history_add(history, &slice);
        pta_history_fit(history);
    }
}

static uint64_t samples_since(const struct pta_history *history, uint64_t second)
{
    struct pta_report report = { .catalog = &catalog };
    assert_int_equal(pta_history_read(history, second * HZ, 0, PTA_REPORT_ALL, &report), 0);
    uint64_t samples = 0;
    for (size_t i = 0; i < pta_report_stack_count(&report); i++)
        samples += pta_report_stack(&report, i).samples;
    pta_report_clear(&report);
    return samples;
}

static void recent_spans_are_exact_and_old_ones_close(void **state)
{
    (void)state;
    struct pta_history history = { .total.catalog = &catalog, .limit = PTA_MIB };
    add_seconds(&history, 1, 1001);
    assert_int_equal(samples_since(&history, 0), 1000);
    assert_int_equal(samples_since(&history, 996), 5);
    assert_in_range(samples_since(&history, 701), 270, 330);
    pta_history_free(&history);
    pta_catalog_free(&catalog);
}

static void a_held_span_stays_exact_when_memory_is_short(void **state)
{
    (void)state;
    struct pta_history history = { .total.catalog = &catalog, .limit = 8 * PTA_KIB };
    add_seconds(&history, 1, 100);
    pta_history_hold(&history, 2000 * HZ);
    add_seconds(&history, 100, 1100);
    assert_int_equal(samples_since(&history, 100), 1000);
    assert_int_equal(samples_since(&history, 0), 1099);
    assert_true(pta_pool_size(&history.total.stacks) <= history.limit);
    pta_history_free(&history);
    pta_catalog_free(&catalog);
}

static struct pta_report varied_slice(void)
{
    struct pta_report slice = { .catalog = &catalog, .from_tsc = 2 * HZ, .to_tsc = 3 * HZ };
    uint32_t frames[PTA_MAX_STACK_DEPTH];
    slice.origin.timebase.tsc_hz = HZ;
    for (uint32_t i = 0; i < PTA_MAX_STACK_DEPTH; i++)
        frames[i] = pta_catalog_add_label_frame(&catalog, i % 3   ? "serve"
                                                          : i % 5 ? "parse"
                                                                  : "send");
    for (uint32_t i = 0; i < 64; i++) {
        uint64_t large = UINT64_MAX >> i >> 6;
        pta_report_add_sample(&slice, &(struct pta_stack){ 0, PTA_MAX_STACK_DEPTH - i * 8,
                                                           frames + i % 4, i, large });
        struct pta_function_stats *stats = &slice.functions.items[i % slice.functions.count];
        stats->calls += i;
        stats->max_ns = UINT64_MAX - i;
        pta_histogram_add(i % 2 ? &stats->whole : &stats->cut, pta_histogram_bucket(large), i + 1);
    }
    return slice;
}

static void assert_histograms_equal(const struct pta_histogram *a, const struct pta_histogram *b)
{
    assert_int_equal(a->first, b->first);
    assert_int_equal(a->length, b->length);
    assert_memory_equal(a->counts, b->counts, a->length * sizeof *a->counts);
}

static void a_slice_reads_back_as_it_was_in_a_fraction_of_its_size(void **state)
{
    (void)state;
    struct pta_catalog other = { 0 };
    struct pta_report added = varied_slice(), wanted = { .catalog = &other }, read = wanted;
    struct pta_history history = { .total.catalog = &catalog, .limit = PTA_MIB };
    pta_report_merge(&wanted, &added, PTA_REPORT_ALL);
    add_seconds(&history, 1, 2);
    pta_history_add(&history, &added);
    pta_history_fit(&history);
    assert_int_equal(history.count, 2);
    assert_in_range(pta_packed_size(&history.slices[1].packed), 1, history.slices[1].size / 3);
    assert_int_equal(pta_history_read(&history, 2 * HZ, 0, PTA_REPORT_ALL, &read), 0);

    assert_int_equal(read.functions.count, 3);
    for (size_t i = 0; i < read.functions.count; i++) {
        const struct pta_function_stats *a = &read.functions.items[i],
                                        *b = &wanted.functions.items[i];
        assert_memory_equal(a, b, offsetof(struct pta_function_stats, whole));
        assert_int_equal(a->cpu_total_ns, b->cpu_total_ns);
        assert_histograms_equal(&a->whole, &b->whole);
        assert_histograms_equal(&a->cut, &b->cut);
    }
    assert_int_equal(pta_report_stack_count(&read), 64);
    for (size_t i = 0; i < 64; i++) {
        struct pta_stack a = pta_report_stack(&read, i), b = pta_report_stack(&wanted, i);
        assert_true(a.depth == b.depth && a.samples == b.samples && a.cpu_ns == b.cpu_ns);
        assert_memory_equal(a.frames, b.frames, a.depth * sizeof *a.frames);
    }
    pta_report_clear(&read);
    pta_report_clear(&wanted);
    pta_history_free(&history);
    pta_catalog_free(&catalog);
    pta_catalog_free(&other);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(recent_spans_are_exact_and_old_ones_close),
        cmocka_unit_test(a_held_span_stays_exact_when_memory_is_short),
        cmocka_unit_test(a_slice_reads_back_as_it_was_in_a_fraction_of_its_size),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
