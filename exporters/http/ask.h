/* What a request for recorded data asks for. Any thread. */
#pragma once

#include "decode/model/query.h"
#include "exporters/formats.h"
#include "exporters/http/routes.h"

/* A point in time, as typed; the agent's clock turns it into a TSC value later. */
struct pta_moment {
    enum {
        PTA_MOMENT_UNSET,
        PTA_MOMENT_TSC,
        PTA_MOMENT_AFTER_START,
        PTA_MOMENT_BEFORE_START,
        PTA_MOMENT_BEFORE_NOW,
    } kind;
    uint64_t value;
};

struct pta_ask {
    const struct pta_format *format;
    struct pta_query query;
    struct pta_moment from, to;
    uint64_t span_ns; /* `seconds`; 0 if not given */
    uint64_t rows;
    uint32_t columns;
    const char *sort;
};

int pta_ask_parse(struct pta_ask *ask, const struct pta_route *route, const char *path,
                  const json_t *parameters, struct pta_error *error);
/* Sets the query's span from `from`, `to` and `span_ns`. */
int pta_ask_place(struct pta_ask *ask, const struct pta_timebase *timebase, uint64_t now_tsc,
                  struct pta_error *error);
