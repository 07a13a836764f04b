/* Statistics per function as JSON, a line each. */
#include "decode/base/util.h"
#include "exporters/base/number.h"
#include "exporters/base/text.h"
#include "exporters/writers/json.h"
#include "exporters/writers/rows.h"
#include "exporters/writers/writer.h"

struct functions_writer {
    struct pta_writer base;
    struct pta_rows rows;
    size_t written;
};

static void write_head(struct functions_writer *writer, struct pta_buffer *out)
{
    const struct pta_report *report = writer->base.input.report;
    pta_json_begin(out, &report->origin, writer->base.input.extra);
    pta_buffer_printf(out, " \"truncated\": %s, \"duration_ns\": ",
                      writer->rows.count < report->functions.count ? "true" : "false");
    if (report->origin.timebase.tsc_hz)
        pta_add_fixed(
            out,
            pta_ticks_to_ns(&report->origin.timebase, pta_since(report->to_tsc, report->from_tsc)),
            0);
    else
        pta_buffer_text(out, "null");
    pta_buffer_text(out, ",\n\"totals\": {");
    for (size_t i = 0; i < PTA_TOTAL_COUNT; i++)
        pta_buffer_printf(out, "\"%s\": %llu, ", pta_total_info[i].name,
                          (unsigned long long)report->totals[i]);
    json_t *coverage =
        pta_report_knows_coverage(report) ? json_real(pta_report_coverage(report)) : json_null();
    pta_buffer_text(out, "\"coverage\": ");
    pta_add_json(out, coverage);
    json_decref(coverage);
    pta_buffer_text(out, "},\n\"functions\": [");
}

/* [shortest ns, calls] for each power of two that has whole calls. */
static void write_histogram(const struct pta_histogram *histogram, struct pta_buffer *out)
{
    uint64_t counts[65] = { 0 };
    for (uint32_t i = 0; i < histogram->length; i++) {
        uint64_t low = pta_histogram_low(histogram->first + i);
        counts[low ? 64 - __builtin_clzll(low) : 0] += histogram->counts[i];
    }
    const char *separator = "";
    pta_buffer_text(out, ", \"histogram\": [");
    for (unsigned i = 0; i < PTA_COUNT(counts); i++) {
        if (!counts[i])
            continue;
        pta_buffer_printf(out, "%s[%llu, %llu]", separator, i ? 1ULL << (i - 1) : 0,
                          (unsigned long long)counts[i]);
        separator = ", ";
    }
    pta_buffer_text(out, "]");
}

static void write_row(const struct pta_report *report, const struct pta_row *row,
                      struct pta_buffer *out)
{
    static const struct {
        const char *key;
        enum pta_figure figure;
    } members[] = {
        { ", \"calls\": ", PTA_FIGURE_CALLS },
        { ", \"cut_calls\": ", PTA_FIGURE_CUT_CALLS },
        { ", \"total_ns\": ", PTA_FIGURE_TOTAL },
        { ", \"self_ns\": ", PTA_FIGURE_SELF },
        { ", \"kernel_ns\": ", PTA_FIGURE_KERNEL },
        { ", \"p50_ns\": ", PTA_FIGURE_P50 },
        { ", \"p99_ns\": ", PTA_FIGURE_P99 },
        { ", \"max_ns\": ", PTA_FIGURE_MAX },
        { ", \"cpu_self_ns\": ", PTA_FIGURE_CPU_SELF },
        { ", \"cpu_total_ns\": ", PTA_FIGURE_CPU_TOTAL },
    };
    pta_buffer_text(out, "\n{\"function\": ");
    pta_add_json_text(out, row->name);
    pta_buffer_text(out, ", \"module\": ");
    pta_add_json_text(out, pta_catalog_function_module(report->catalog, row->stats->function));
    for (size_t i = 0; i < PTA_COUNT(members); i++) {
        uint64_t value;
        pta_buffer_text(out, members[i].key);
        if (pta_figure_of(report, row->stats, members[i].figure, &value))
            pta_add_fixed(out, value, 0);
        else
            pta_buffer_text(out, "null");
    }
    if (pta_figure_is_recorded(&report->origin, PTA_FIGURE_MAX))
        write_histogram(&row->stats->whole, out);
    pta_buffer_text(out, "}");
}

static int step(struct pta_writer *base, struct pta_buffer *out)
{
    struct functions_writer *writer = (struct functions_writer *)base;
    if (!base->steps) {
        if (!pta_rows_of(&base->input, &writer->rows))
            return -ENOMEM;
        write_head(writer, out);
    }
    for (; writer->written < writer->rows.count; writer->written++) {
        if (!pta_writer_has_room(base, out))
            return 1;
        pta_buffer_text(out, writer->written ? "," : "");
        write_row(base->input.report, &writer->rows.items[writer->written], out);
    }
    pta_buffer_text(out, "]}\n");
    return 0;
}

static void release(struct pta_writer *base)
{
    free(((struct functions_writer *)base)->rows.items);
}

const struct pta_writer_type pta_functions_writer = { sizeof(struct functions_writer), step,
                                                      release };
