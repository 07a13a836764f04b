/* What the HTTP routes need from an agent. One process implements it; a family wraps that with
 * the same interface.
 *
 * Threads: the first group is called on the HTTP thread and never waits for the decode thread.
 * The rest is called only from inside a job, on the decode thread. Errors become HTTP statuses by
 * their code: EINVAL 400, ENOENT 404, EBUSY and EOPNOTSUPP 409, anything else 503.
 *
 * open_trace, read_report, read_recording and call may give -EAGAIN, having written nothing, while
 * a family waits for its other processes. The same call is then made again in a later job, until
 * it gives something else, even if the client has left. */
#pragma once

#include <jansson.h>

#include "decode/base/buffer.h"
#include "decode/base/error.h"
#include "decode/model/events.h"
#include "decode/model/query.h"
#include "decode/model/report.h"

struct pta_metrics;

/* A slice of work for the decode thread, a few milliseconds at most: longer work submits itself
 * again. The submitter owns it, and leaves it alone until it has run. */
struct pta_job {
    /* `cancelled`: the agent is stopping, so release things and submit nothing more. */
    void (*run)(struct pta_job *job, bool cancelled);
    uint64_t not_before_ns; /* CLOCK_MONOTONIC; 0 for as soon as the budget allows */
    struct pta_job *next;   /* the queue's */
};

struct pta_backend {
    /* Any thread. */
    void (*submit)(struct pta_backend *backend, struct pta_job *job);
    bool (*is_recording)(struct pta_backend *backend);
    /* Calls `use` with the current metrics, which don't change meanwhile; or not at all, while they
     * may still be replaced by an earlier server's. */
    void (*with_metrics)(struct pta_backend *backend,
                         void (*use)(const struct pta_metrics *metrics, void *context),
                         void *context);

    /* Brings the data up to now, and gives the clock; *now_tsc is where the data ends. A report
     * from that point is exact if it is read within `hold_ns`. With `fresh_window` it also starts
     * PT windows where the budget allows, and returns how many ns to wait for them before
     * refreshing again. */
    uint64_t (*refresh)(struct pta_backend *backend, const struct pta_query *query,
                        bool fresh_window, uint64_t hold_ns, struct pta_timebase *timebase,
                        uint64_t *now_tsc);
    /* Events that may match; the caller narrows them with pta_select. */
    int (*open_trace)(struct pta_backend *backend, const struct pta_query *query,
                      struct pta_cursor **cursor, struct pta_error *error);
    /* Merges the query's process and span into `report`, which has a catalog of its own. */
    int (*read_report)(struct pta_backend *backend, const struct pta_query *query,
                       enum pta_report_parts parts, struct pta_report *report,
                       struct pta_error *error);
    /* Appends the newest matching PT window as a perf.data. */
    int (*read_recording)(struct pta_backend *backend, const struct pta_query *query,
                          struct pta_buffer *file, struct pta_error *error);
    /* Routes that are JSON throughout. `route` is as in "GET /status" or "POST /start";
     * `parameters` is an object of strings, from the URL and the body. */
    int (*call)(struct pta_backend *backend, const char *route, const json_t *parameters,
                json_t **answer, struct pta_error *error);
};
