/* Reports, events and readings as bytes, for other processes of the family. Long ones are cut into
 * pieces, each of which carries the names it uses and can be read alone. The readers take bytes
 * from anywhere: what isn't well formed gives -EPROTO.
 *
 * Threads: the one that owns the report, cursor or catalog. */
#pragma once

#include "decode/base/buffer.h"
#include "decode/model/events.h"
#include "decode/model/report.h"
#include "exporters/prometheus/readings.h"

/* A piece ends with the first row or event that takes it past this. */
#define PTA_PIECE_SIZE ((size_t)64 * 1024)

void pta_wire_put_origin(struct pta_buffer *out, const struct pta_origin *origin);
bool pta_wire_get_origin(struct pta_reader *in, struct pta_origin *origin);

/* Appends the piece at *position, which starts at 0. 1 if there are more, 0 after the last, or
 * -ENOMEM. The pieces add up to the report. */
int pta_wire_put_report(struct pta_buffer *out, const struct pta_report *report, size_t *position);
/* Adds a piece to `report`. After a failure it is usable, and holds part of the piece. */
int pta_wire_get_report(struct pta_reader in, enum pta_report_parts parts,
                        struct pta_report *report);

/* Appends the cursor's next events, perhaps none. 1 if there are more, 0 at its end, or -errno. */
int pta_wire_put_events(struct pta_buffer *out, struct pta_cursor *cursor);

/* A piece being read. Set `in` and `catalog`, which receives the names; the rest starts as zero. */
struct pta_wire_piece {
    struct pta_reader in;
    struct pta_catalog *catalog;
    PTA_ARRAY(uint32_t) names[4]; /* by kind: the catalog's number for each of the piece's */
    uint32_t frames[PTA_MAX_STACK_DEPTH];
};

/* 1 with an event, which points into the piece, 0 at its end, or -errno. */
int pta_wire_get_event(struct pta_wire_piece *piece, struct pta_event *event);
/* Leaves it empty, with its catalog. */
void pta_wire_piece_clear(struct pta_wire_piece *piece);

void pta_wire_put_readings(struct pta_buffer *out, const struct pta_duration_series *durations,
                           size_t duration_count, const struct pta_series *series,
                           size_t series_count);
/* Checks only the counts: pta_metrics_absorb checks the rest. */
int pta_wire_get_readings(struct pta_reader in, struct pta_readings *readings);
