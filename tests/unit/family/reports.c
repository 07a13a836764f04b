#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <stdio.h>

#include "decode/base/util.h"
#include "tests/unit/family/reports.h"

void made_report_init(struct made_report *made)
{
    *made = (struct made_report){ .report.catalog = &made->catalog };
}

static uint32_t add_frame(struct pta_catalog *catalog, const char *name, uint64_t address)
{
    struct pta_image image = { .start = 0x1000,
                               .end = UINT64_MAX,
                               .path = pta_catalog_add_text(catalog, "/bin/server"),
                               .build_id = pta_catalog_add_text(catalog, "abcd"),
                               .is_main = 1 };
    struct pta_frame frame = { .address = address,
                               .function = pta_catalog_add_function(catalog, name, "server", false),
                               .image = pta_catalog_add_image(catalog, &image),
                               .file = pta_catalog_add_text(catalog, "server.c"),
                               .line = (uint32_t)address };
    return pta_catalog_add_frame(catalog, &frame);
}

void made_report_fill(struct made_report *made, unsigned first, unsigned count)
{
    struct pta_catalog *catalog = &made->catalog;
    for (unsigned i = first; i < first + count; i++) {
        char name[32];
        snprintf(name, sizeof name, "function_%u\xff", i);
        const uint32_t frames[] = { add_frame(catalog, "main", 1),
                                    add_frame(catalog, name, 2 + i) };
        const struct pta_stack stack = { pta_catalog_add_text(catalog, "worker"), 2, frames, 1,
                                         PTA_MILLISECOND };
        assert_int_equal(pta_report_add_sample(&made->report, &stack), 0);
        struct pta_function_stats *stats =
            pta_report_function(&made->report, pta_catalog_frame(catalog, frames[1])->function);
        stats->calls += 3;
        stats->max_ns = 1000 + i;
        assert_true(pta_histogram_add(&stats->whole, pta_histogram_bucket(100), 2));
        assert_true(pta_histogram_add(&stats->whole, pta_histogram_bucket(1000 + i), 1));
        made->report.totals[PTA_TOTAL_CPU_NS] += PTA_MILLISECOND;
    }
}

void made_report_free(struct made_report *made)
{
    pta_report_clear(&made->report);
    pta_catalog_free(&made->catalog);
}

uint64_t checked_cpu_ns(const struct pta_report *report)
{
    uint64_t functions = 0, stacks = 0;
    pta_array_each (stats, &report->functions)
        functions += stats->cpu_self_ns;
    for (size_t i = 0; i < pta_report_stack_count(report); i++)
        stacks += pta_report_stack(report, i).cpu_ns;
    assert_int_equal(functions, report->totals[PTA_TOTAL_CPU_NS]);
    assert_int_equal(stacks, functions);
    return functions;
}
