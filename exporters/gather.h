/* What a format needs, read from a live agent. Threads: the decode thread. */
#pragma once

#include "exporters/formats.h"
#include "exporters/http/backend.h"
#include "exporters/room.h"

/* Zero is empty. It points into itself, so it must not move. */
struct pta_gathered {
    struct pta_export input;
    struct pta_catalog catalog;
    struct pta_report report;
    struct pta_buffer recording;
    struct pta_room room;
    json_t *extra;
    unsigned steps_done;
};

/* After -EAGAIN, call it again to carry on. Free *data after a failure too. */
int pta_gather(struct pta_gathered *data, struct pta_backend *backend,
               const struct pta_format *format, const struct pta_query *query,
               struct pta_error *error);
void pta_gathered_free(struct pta_gathered *data);

/* Explains a writer's failure, and returns -code. */
int pta_fail_export(struct pta_error *error, const struct pta_format *format, int code);
