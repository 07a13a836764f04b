/* What one process of a family receives from another, and all that is then made of it. The first
 * byte picks a valid message; each three after it change one of its bytes. */
#include <string.h>

#include "agent/family/wire.h"
#include "decode/base/util.h"
#include "exporters/formats.h"
#include "tests/fuzz/support.h"
#include "tests/unit/exporters/synthetic.h"

enum kind {
    REPORT,
    EVENTS,
    READINGS,
    KIND_COUNT
};

struct piece_cursor {
    struct pta_cursor cursor;
    struct pta_wire_piece piece;
};

static void write_valid(enum kind kind, struct pta_buffer *out)
{
    static const struct pta_metric gauge = { "a", "help", PTA_GAUGE, { "label" } };
    static const struct pta_metric times = { "b_seconds", "help", PTA_DURATIONS, { "label" } };
    static struct pta_readings readings;
    struct synthetic data;
    synthetic_init(&data, 10, 2);
    struct pta_cursor *cursor = synthetic_cursor(&data);
    if (kind == REPORT) {
        pta_wire_put_report(out, &data.report, &(size_t){ 0 });
    } else if (kind == EVENTS) {
        pta_wire_put_origin(out, &cursor->origin);
        pta_wire_put_events(out, cursor);
    } else {
        pta_readings_add(&readings, &gauge, PTA_LABELS("x"), 1);
        pta_readings_observe(&readings, &times, PTA_LABELS("y"), 1000, 1, 1);
        pta_wire_put_readings(out, readings.durations, 1, readings.series, 1);
    }
    pta_cursor_close(cursor);
    synthetic_free(&data);
}

static void write_format(unsigned needs, const struct pta_export *input, size_t choice)
{
    struct pta_buffer out = { 0 };
    for (const struct pta_format *format = pta_formats;;
         format = format[1].name ? format + 1 : pta_formats) {
        if (format->needs == needs && !choice--) {
            pta_export_to_buffer(format, input, &out, NULL);
            break;
        }
    }
    pta_buffer_free(&out);
}

static void write_metrics(const struct pta_report *report, const struct pta_readings *readings)
{
    static struct pta_metrics metrics;
    struct pta_buffer out = { 0 };
    memset(&metrics, 0, sizeof metrics);
    pta_metrics_absorb(&metrics, report, readings, &(struct pta_gauge_share){ 0 });
    pta_metrics_write(&metrics, PTA_OPENMETRICS, &out);
    pta_buffer_free(&out);
}

static int next_event(struct pta_cursor *cursor, struct pta_event *event)
{
    return pta_wire_get_event(&((struct piece_cursor *)cursor)->piece, event);
}

static void receive(enum kind kind, struct pta_reader in, size_t choice)
{
    static struct pta_readings readings;
    struct pta_catalog catalog = { 0 };
    struct pta_report report = { .catalog = &catalog };
    struct piece_cursor events = { { next_event, .catalog = &catalog },
                                   { in, .catalog = &catalog } };
    pta_readings_clear(&readings);
    if (kind == REPORT) {
        pta_wire_get_report(in, PTA_REPORT_ALL, &report);
        write_format(PTA_NEEDS_REPORT, &(struct pta_export){ .report = &report }, choice);
        write_metrics(&report, &readings);
    } else if (kind == EVENTS) {
        if (pta_wire_get_origin(&events.piece.in, &events.cursor.origin))
            write_format(PTA_NEEDS_CURSOR, &(struct pta_export){ .cursor = &events.cursor },
                         choice);
    } else if (pta_wire_get_readings(in, &readings) == 0) {
        write_metrics(&report, &readings);
    }
    pta_wire_piece_clear(&events.piece);
    pta_report_clear(&report);
    pta_catalog_free(&catalog);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct pta_buffer valid[KIND_COUNT];
    if (!size)
        return 0;
    enum kind kind = data[0] % KIND_COUNT;
    if (!valid[kind].size)
        write_valid(kind, &valid[kind]);
    size_t length = valid[kind].size;
    uint8_t *message = malloc(pta_max(length, 1));
    if (!message || !length)
        abort();
    memcpy(message, valid[kind].bytes, length);
    for (size_t at = 1; at + 3 <= size; at += 3)
        message[(data[at] | (size_t)data[at + 1] << 8) % length] = data[at + 2];
    receive(kind, pta_reader_of(message, length), data[0] / KIND_COUNT);
    free(message);
    return 0;
}
