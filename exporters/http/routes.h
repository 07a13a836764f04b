/* The table of routes. Any thread. */
#pragma once

#include <stdint.h>

#include "decode/base/error.h"
#include "exporters/http/access.h"

enum pta_route_kind {
    /* Answered on the HTTP thread. */
    PTA_ROUTE_HEALTH,
    PTA_ROUTE_METRICS,
    PTA_ROUTE_PAGE,
    /* Answered by jobs. */
    PTA_ROUTE_CALL,    /* the backend's JSON */
    PTA_ROUTE_RECENT,  /* recorded data, with a fresh window */
    PTA_ROUTE_STORED,  /* recorded data */
    PTA_ROUTE_CAPTURE, /* the path ends with its number */
    PTA_ROUTE_COMING,  /* the data of the next seconds */
};

struct pta_route {
    const char *method, *path;
    enum pta_route_kind kind;
    enum pta_audience audience;
    /* Both lists end with NULL. A call's parameters are the backend's to check. */
    const char *const *parameters;
    const char *const *formats; /* the default first */
};

/* NULL with ENOENT for an unknown path. For a wrong method, NULL with EOPNOTSUPP and the right
 * ones in `allowed`. */
const struct pta_route *pta_route_find(const char *method, const char *path, char allowed[64],
                                       struct pta_error *error);
