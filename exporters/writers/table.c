/* Statistics per function as a table for a terminal: a summary line, an empty line, the headings,
 * and a line for each function. */
#include <unistr.h>
#include <uniwidth.h>

#include "decode/base/util.h"
#include "exporters/base/number.h"
#include "exporters/base/text.h"
#include "exporters/writers/rows.h"
#include "exporters/writers/writer.h"

/* On a narrow terminal, columns give way until names have this much. */
#define NAME_WIDTH 28

struct column {
    const char *heading;
    enum pta_figure figure;
    int width;
    enum {
        SHARE,
        TIME,
        COUNT
    } unit;
    unsigned importance; /* 0 is the last to go */
};

static const struct column columns[] = {
    { "CPU%", PTA_FIGURE_CPU_SELF, 6, SHARE, 0 },  { "CPU", PTA_FIGURE_CPU_SELF, 7, TIME, 2 },
    { "CUM%", PTA_FIGURE_CPU_TOTAL, 6, SHARE, 1 }, { "CALLS", PTA_FIGURE_CALLS, 10, COUNT, 0 },
    { "CUT", PTA_FIGURE_CUT_CALLS, 6, COUNT, 4 },  { "SELF", PTA_FIGURE_SELF, 7, TIME, 0 },
    { "TOTAL", PTA_FIGURE_TOTAL, 7, TIME, 2 },     { "P50", PTA_FIGURE_P50, 7, TIME, 1 },
    { "P99", PTA_FIGURE_P99, 7, TIME, 1 },         { "MAX", PTA_FIGURE_MAX, 7, TIME, 3 },
};

struct table_writer {
    struct pta_writer base;
    struct pta_rows rows;
    size_t written;
    uint64_t cpu_ns;
    unsigned importance;
    struct pta_buffer line;
};

static bool is_shown(const struct table_writer *writer, const struct column *column)
{
    return column->importance <= writer->importance &&
           pta_figure_is_recorded(&writer->base.input.report->origin, column->figure);
}

static void choose_columns(struct table_writer *writer)
{
    uint32_t available = writer->base.input.columns;
    for (writer->importance = 4; available && writer->importance; writer->importance--) {
        uint32_t needed = NAME_WIDTH;
        for (size_t i = 0; i < PTA_COUNT(columns); i++)
            needed += is_shown(writer, &columns[i]) ? (uint32_t)columns[i].width + 1 : 0;
        if (needed <= available)
            break;
    }
}

/* Moves the line to `out`, cut to the terminal's width. */
static void end_line(struct table_writer *writer, struct pta_buffer *out)
{
    const uint8_t *text = (const uint8_t *)writer->line.bytes;
    size_t size = 0, limit = writer->base.input.columns ? writer->base.input.columns : SIZE_MAX;
    for (size_t width = 0; size < writer->line.size;) {
        ucs4_t character;
        size_t taken = (size_t)u8_mbtouc(&character, text + size, writer->line.size - size);
        width += uc_width(character, "UTF-8") == 2 ? 2 : 1;
        if (width > limit)
            break;
        size += taken;
    }
    pta_buffer_add(out, text, size);
    pta_buffer_text(out, "\n");
    out->failed |= writer->line.failed;
    writer->line.size = 0;
}

static void write_head(struct table_writer *writer, struct pta_buffer *out)
{
    const struct pta_report *report = writer->base.input.report;
    const struct pta_origin *origin = &report->origin;
    struct pta_buffer *line = &writer->line;
    pta_add_text(line, origin->program[0] ? origin->program : "trace", PTA_TEXT_LINE);
    pta_buffer_printf(line, ": source %s",
                      origin->source ? pta_source_names[origin->source] : "none");
    if (origin->has_samples)
        pta_buffer_printf(line, ", %s of CPU in %llu samples",
                          pta_duration_text(writer->cpu_ns).text,
                          (unsigned long long)report->totals[PTA_TOTAL_STACK_SAMPLES]);
    if (origin->has_calls && origin->has_samples && pta_report_knows_coverage(report))
        pta_buffer_printf(
            line, ", coverage %s",
            pta_percent_text((uint64_t)(pta_report_coverage(report) * 1e6), 1000000).text);
    else if (origin->has_calls)
        pta_buffer_printf(line, ", %llu instructions, %llu decode errors",
                          (unsigned long long)report->totals[PTA_TOTAL_INSTRUCTIONS],
                          (unsigned long long)report->totals[PTA_TOTAL_DECODE_ERRORS]);
    end_line(writer, out);
    end_line(writer, out);
    for (size_t i = 0; i < PTA_COUNT(columns); i++)
        if (is_shown(writer, &columns[i]))
            pta_buffer_printf(line, "%*s ", columns[i].width, columns[i].heading);
    pta_buffer_text(line, " FUNCTION");
    end_line(writer, out);
}

static struct pta_short_text cell_of(const struct table_writer *writer, const struct pta_row *row,
                                     const struct column *column)
{
    struct pta_short_text cell = { "-" };
    uint64_t value;
    if (!pta_figure_of(writer->base.input.report, row->stats, column->figure, &value))
        return cell;
    if (column->unit != COUNT)
        return column->unit == TIME ? pta_duration_text(value)
                                    : pta_percent_text(value, writer->cpu_ns);
    *pta_put_unsigned(cell.text, value) = '\0';
    return cell;
}

static void write_row(struct table_writer *writer, const struct pta_row *row,
                      struct pta_buffer *out)
{
    struct pta_buffer *line = &writer->line;
    for (size_t i = 0; i < PTA_COUNT(columns); i++)
        if (is_shown(writer, &columns[i]))
            pta_buffer_printf(line, "%*s ", columns[i].width,
                              cell_of(writer, row, &columns[i]).text);
    pta_buffer_text(line, " ");
    pta_add_text(line, row->name, PTA_TEXT_LINE);
    const char *module =
        pta_catalog_function_module(writer->base.input.report->catalog, row->stats->function);
    if (*module) {
        pta_buffer_text(line, "  (");
        pta_add_text(line, module, PTA_TEXT_LINE);
        pta_buffer_text(line, ")");
    }
    end_line(writer, out);
}

static int step(struct pta_writer *base, struct pta_buffer *out)
{
    struct table_writer *writer = (struct table_writer *)base;
    if (!base->steps) {
        if (!pta_rows_of(&base->input, &writer->rows))
            return -ENOMEM;
        pta_array_each (stats, &base->input.report->functions)
            writer->cpu_ns += stats->cpu_self_ns;
        choose_columns(writer);
        write_head(writer, out);
    }
    while (writer->written < writer->rows.count && pta_writer_has_room(base, out))
        write_row(writer, &writer->rows.items[writer->written++], out);
    return writer->written < writer->rows.count;
}

static void release(struct pta_writer *base)
{
    struct table_writer *writer = (struct table_writer *)base;
    free(writer->rows.items);
    pta_buffer_free(&writer->line);
}

const struct pta_writer_type pta_table_writer = { sizeof(struct table_writer), step, release };
