#include "exporters/http/routes.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "decode/base/util.h"

#define WORDS(...) ((const char *const[]){ __VA_ARGS__, NULL })

static const char *const none[] = { NULL };
static const char *const trace_parameters[] = {
    "pid",   "tid",   "seconds", "function", "min_duration", "from", "to",
    "limit", "count", "offset",  "skip",     "format",       NULL
};
static const char *const trace_formats[] = { "json",         "perfetto", "pftrace",
                                             "instructions", "perf",     NULL };

static const struct pta_route routes[] = {
    { "GET", "/", PTA_ROUTE_PAGE, PTA_FOR_OWNER, NULL, NULL },
    { "GET", "/healthz", PTA_ROUTE_HEALTH, PTA_FOR_ANYONE, none, NULL },
    { "GET", "/metrics", PTA_ROUTE_METRICS, PTA_FOR_METRICS, none, NULL },
    { "GET", "/trace", PTA_ROUTE_RECENT, PTA_FOR_OWNER, trace_parameters, trace_formats },
    { "GET", "/functions", PTA_ROUTE_STORED, PTA_FOR_OWNER,
      WORDS("pid", "seconds", "limit", "sort", "columns", "format"), WORDS("functions", "table") },
    { "GET", "/profile", PTA_ROUTE_STORED, PTA_FOR_OWNER, WORDS("pid", "seconds", "format"),
      WORDS("folded", "pprof", "svg", "tree", "html") },
    { "GET", "/debug/pprof/profile", PTA_ROUTE_COMING, PTA_FOR_PROFILES, WORDS("pid", "seconds"),
      WORDS("pprof") },
    { "GET", "/status", PTA_ROUTE_CALL, PTA_FOR_OWNER, NULL, NULL },
    { "GET", "/counters", PTA_ROUTE_CALL, PTA_FOR_OWNER, NULL, NULL },
    { "POST", "/counters", PTA_ROUTE_CALL, PTA_FOR_OWNER, NULL, NULL },
    { "POST", "/start", PTA_ROUTE_CALL, PTA_FOR_OWNER, NULL, NULL },
    { "POST", "/stop", PTA_ROUTE_CALL, PTA_FOR_OWNER, NULL, NULL },
    { "GET", "/watch", PTA_ROUTE_CALL, PTA_FOR_OWNER, NULL, NULL },
    { "POST", "/watch", PTA_ROUTE_CALL, PTA_FOR_OWNER, NULL, NULL },
    { "DELETE", "/watch", PTA_ROUTE_CALL, PTA_FOR_OWNER, NULL, NULL },
    { "GET", "/captures", PTA_ROUTE_CALL, PTA_FOR_OWNER, NULL, NULL },
    { "GET", "/captures/", PTA_ROUTE_CAPTURE, PTA_FOR_OWNER, trace_parameters, trace_formats },
};

static bool has_path(const struct pta_route *route, const char *path)
{
    size_t length = strlen(route->path);
    if (strncasecmp(path, route->path, length) != 0)
        return false;
    if (route->kind == PTA_ROUTE_CAPTURE)
        return path[length];
    return !path[length] || strcmp(path + length, "/") == 0;
}

static void fail_unknown(const char *path, struct pta_error *error)
{
    pta_fail(error, ENOENT, "use", "there is no route %s", path);
    for (size_t i = 0; i < PTA_COUNT(routes); i++) {
        size_t used = strlen(error->remedy);
        if (!i || strcmp(routes[i].path, routes[i - 1].path) != 0)
            snprintf(error->remedy + used, sizeof error->remedy - used, "%s %s%s", i ? "," : "",
                     routes[i].path, routes[i].kind == PTA_ROUTE_CAPTURE ? "ID" : "");
    }
}

const struct pta_route *pta_route_find(const char *method, const char *path, char allowed[64],
                                       struct pta_error *error)
{
    if (strcmp(method, "HEAD") == 0)
        method = "GET";
    *allowed = '\0';
    for (const struct pta_route *route = routes; route < routes + PTA_COUNT(routes); route++) {
        if (!has_path(route, path))
            continue;
        if (strcmp(route->method, method) == 0)
            return route;
        size_t used = strlen(allowed);
        snprintf(allowed + used, 64 - used, "%s%s", used ? ", " : "", route->method);
    }
    if (*allowed) {
        pta_fail(error, EOPNOTSUPP, NULL, "%s doesn't take %s", path, method);
        pta_remedy(error, "use %s", allowed);
    } else {
        fail_unknown(path, error);
    }
    return NULL;
}
