/* This process's answers to the HTTP routes. */
#include <errno.h>
#include <string.h>

#include "agent/core/agent.h"
#include "agent/store/excerpt.h"
#include "decode/files/perf_writer.h"

static const struct {
    const char *name;
    pta_route *answer;
} routes[] = {
    { "GET /status", pta_route_status },
    { "POST /start", pta_route_start },
    { "POST /stop", pta_route_stop },
    { "GET /watch", pta_route_watches },
    { "POST /watch", pta_route_add_watch },
    { "DELETE /watch", pta_route_remove_watch },
    { "GET /captures", pta_route_captures },
    { "GET /counters", pta_route_counters },
    { "POST /counters", pta_route_set_counters },
};

static struct pta_core *core_of(struct pta_backend *backend)
{
    return (struct pta_core *)backend;
}

static void submit(struct pta_backend *backend, struct pta_job *job)
{
    pta_jobs_submit(&core_of(backend)->jobs, job);
}

static bool is_recording(struct pta_backend *backend)
{
    return core_of(backend)->is_recording;
}

static uint64_t refresh(struct pta_backend *backend, const struct pta_query *query,
                        bool fresh_window, uint64_t hold_ns, struct pta_timebase *timebase,
                        uint64_t *now_tsc)
{
    struct pta_core *core = core_of(backend);
    pta_core_refresh(core);
    *timebase = core->state.timebase;
    *now_tsc = core->state.tsc;
    /* The margin is for a reader that the budget has held up. */
    if (hold_ns)
        pta_history_hold(&core->store.history,
                         *now_tsc + pta_ns_to_ticks(timebase, hold_ns + 5 * PTA_SECOND));
    if (!fresh_window || query->capture || core->state.source != PTA_SOURCE_INTEL_PT)
        return 0;
    return pta_capture_freshen(&core->capture, query->tid, pta_budget_request_bytes(&core->budget));
}

int pta_core_check_pid(const struct pta_core *core, pid_t pid, struct pta_error *error)
{
    if (pid && pid != core->store.pid)
        return pta_fail(error, ENOENT, "/status lists the processes",
                        "process %d doesn't answer here", pid);
    return 0;
}

static int open_trace(struct pta_backend *backend, const struct pta_query *query,
                      struct pta_cursor **cursor, struct pta_error *error)
{
    struct pta_core *core = core_of(backend);
    struct pta_store *store = &core->store;
    if (pta_core_check_pid(core, query->pid, error) < 0)
        return -ENOENT;
    if (query->instructions && !core->origin.has_calls)
        return pta_core_lacks_pt(core, "a list of instructions", error);
    struct pta_excerpt_context context = { .decoder = store->windows.decoder,
                                           .catalog = &store->catalog,
                                           .origin = core->origin,
                                           .pid = store->pid,
                                           .instructions = query->instructions };
    if (query->capture) {
        const struct pta_kept_capture *capture = pta_core_find_capture(core, query->capture, error);
        if (!capture)
            return -ENOENT;
        context.origin.has_call_time |= !capture->excerpt.windows.count;
        return (*cursor = pta_capture_events(capture, &context)) ? 0 : pta_fail_memory(error);
    }
    struct pta_excerpt excerpt;
    if (pta_excerpt_take(&excerpt, &store->samples, &store->windows, query) < 0)
        return pta_fail_memory(error);
    pta_counter_tracks_mark(&core->counters.tracks, query, &excerpt);
    return (*cursor = pta_excerpt_events(&excerpt, &context)) ? 0 : pta_fail_memory(error);
}

static int read_report(struct pta_backend *backend, const struct pta_query *query,
                       enum pta_report_parts parts, struct pta_report *report,
                       struct pta_error *error)
{
    struct pta_core *core = core_of(backend);
    if (pta_core_check_pid(core, query->pid, error) < 0)
        return -ENOENT;
    pta_origin_merge(&report->origin, &core->origin);
    if (pta_history_read(&core->store.history, query->from_tsc, query->to_tsc, parts, report) < 0)
        return pta_fail_memory(error);
    /* Idle time has no slices, but is part of the span. */
    uint64_t from = pta_max(query->from_tsc, core->origin.timebase.tsc_start);
    uint64_t to = query->to_tsc ? pta_min(query->to_tsc, core->state.tsc) : core->state.tsc;
    if (!report->from_tsc || (from < report->from_tsc && from >= core->store.history.forgotten_tsc))
        report->from_tsc = from;
    report->to_tsc = pta_max(report->to_tsc, pta_max(from, to));
    return 0;
}

struct mapping_list {
    PTA_ARRAY(struct pta_mapping) all;
};

static int add_mapping(void *context, const struct pta_mapping *mapping)
{
    struct mapping_list *list = context;
    struct pta_mapping *added = pta_array_push(&list->all);
    if (added)
        *added = *mapping;
    return added ? 0 : -ENOMEM;
}

static int write_recording(struct pta_core *core, const struct pta_kept_window *kept,
                           struct pta_buffer *file)
{
    struct mapping_list mappings = { 0 };
    int result = pta_space_list(core->store.space, kept->config.reference_tsc, kept->end_tsc,
                                add_mapping, &mappings);
    const struct pta_window window = pta_kept_window_view(kept);
    const struct pta_perf_export export = { .window = &window,
                                            .pid = core->store.pid,
                                            .tid = kept->tid,
                                            .thread_name = kept->thread_name,
                                            .mappings = mappings.all.items,
                                            .mapping_count = mappings.all.count,
                                            .timebase = core->origin.timebase };
    result = result < 0 ? result : pta_perf_write(&export, file);
    pta_array_free(&mappings.all);
    return result;
}

/* A window that has only just opened may hold next to nothing, so size counts as well as age. */
static const struct pta_kept_window *best_window(const struct pta_excerpt *excerpt)
{
    const struct pta_kept_window *best = NULL;
    pta_array_each (entry, &excerpt->windows) {
        const struct pta_kept_window *kept = *entry;
        if (!best || kept->bytes.size > 4 * best->bytes.size ||
            (kept->end_tsc > best->end_tsc && 4 * kept->bytes.size >= best->bytes.size))
            best = kept;
    }
    return best;
}

static int read_recording(struct pta_backend *backend, const struct pta_query *query,
                          struct pta_buffer *file, struct pta_error *error)
{
    struct pta_core *core = core_of(backend);
    if (pta_core_check_pid(core, query->pid, error) < 0)
        return -ENOENT;
    if (!core->origin.has_calls)
        return pta_core_lacks_pt(core, "a perf.data", error);
    struct pta_excerpt excerpt;
    const struct pta_kept_capture *capture = NULL;
    if (query->capture && !(capture = pta_core_find_capture(core, query->capture, error)))
        return -ENOENT;
    if ((capture
             ? pta_excerpt_copy(&excerpt, &capture->excerpt)
             : pta_excerpt_take(&excerpt, &core->store.samples, &core->store.windows, query)) < 0)
        return pta_fail_memory(error);
    const struct pta_kept_window *kept = best_window(&excerpt);
    int result = 0;
    if (!kept)
        result = pta_fail(error, ENOENT, "ask again while the thread is running",
                          "there is no Intel PT window for that thread and time");
    else if (write_recording(core, kept, file) < 0)
        result = pta_fail_memory(error);
    pta_excerpt_free(&excerpt);
    return result;
}

static int call(struct pta_backend *backend, const char *route, const json_t *parameters,
                json_t **answer, struct pta_error *error)
{
    *answer = NULL;
    for (size_t i = 0; i < PTA_COUNT(routes); i++) {
        if (strcmp(route, routes[i].name) != 0)
            continue;
        int result = routes[i].answer(core_of(backend), parameters, answer, error);
        return result >= 0 && !*answer ? pta_fail_memory(error) : result;
    }
    return pta_fail(error, ENOENT, "docs/http.md lists the routes", "there is no route %s", route);
}

void pta_core_init_backend(struct pta_core *core)
{
    core->backend = (struct pta_backend){ .submit = submit,
                                          .is_recording = is_recording,
                                          .refresh = refresh,
                                          .open_trace = open_trace,
                                          .read_report = read_report,
                                          .read_recording = read_recording,
                                          .call = call };
}
