#include "exporters/gather.h"

#include <errno.h>
#include <inttypes.h>

/* Adds the answer of a JSON route to the export as `key`. Takes over `parameters`. */
static int add_answer(struct pta_gathered *data, struct pta_backend *backend, const char *key,
                      const char *route, json_t *parameters, struct pta_error *error)
{
    json_t *answer = NULL;
    int result = parameters ? backend->call(backend, route, parameters, &answer, error)
                            : pta_fail_memory(error);
    json_decref(parameters);
    if (result < 0)
        return result;
    /* One capture may come as a list of one. */
    json_t *listed = json_array_get(json_object_get(answer, "captures"), 0);
    if (!data->extra)
        data->input.extra = data->extra = json_object();
    result = json_object_set(data->extra, key, listed ? listed : answer);
    json_decref(answer);
    return result == 0 ? 0 : pta_fail_memory(error);
}

static int open_cursor(struct pta_gathered *data, struct pta_backend *backend,
                       const struct pta_query *query, struct pta_error *error)
{
    struct pta_cursor *all = NULL;
    int result = backend->open_trace(backend, query, &all, error);
    if (result < 0)
        return result;
    data->input.cursor = pta_room_select(&data->room, all, query);
    return data->input.cursor ? 0 : pta_fail_memory(error);
}

/* The page explains the source, and shows counters, if it can have them. */
static int add_for_page(struct pta_gathered *data, struct pta_backend *backend, const char *key,
                        const char *route, struct pta_error *error)
{
    if (!data->input.report || !data->input.cursor)
        return 0;
    int result = add_answer(data, backend, key, route, json_object(), error);
    return result == -EAGAIN || result == -ENOMEM ? result : 0;
}

enum step {
    TRIGGER,
    ROOM,
    REPORT,
    CURSOR,
    RECORDING,
    STATUS,
    COUNTERS,
    STEP_COUNT
};

static int take_step(struct pta_gathered *data, struct pta_backend *backend,
                     const struct pta_format *format, struct pta_query query,
                     struct pta_error *error)
{
    enum step step = data->steps_done;
    query.instructions = format->needs & PTA_NEEDS_INSTRUCTIONS;
    if (step == TRIGGER && query.capture)
        return add_answer(data, backend, "trigger", "GET /captures",
                          json_pack("{so}", "id", json_sprintf("%" PRIu64, query.capture)), error);
    if (step == ROOM && format->needs & PTA_NEEDS_CURSOR)
        return pta_room_measure(&data->room, backend, &query, error);
    if (step == REPORT && format->needs & PTA_NEEDS_REPORT) {
        data->report.catalog = &data->catalog;
        data->input.report = &data->report;
        return backend->read_report(backend, &query, format->parts, &data->report, error);
    }
    if (step == CURSOR && format->needs & PTA_NEEDS_CURSOR) {
        query.limit = data->room.limit;
        return open_cursor(data, backend, &query, error);
    }
    if (step == RECORDING && format->needs & PTA_NEEDS_RECORDING) {
        data->input.recording = &data->recording;
        return backend->read_recording(backend, &query, &data->recording, error);
    }
    if (step == STATUS)
        return add_for_page(data, backend, "status", "GET /status", error);
    return step == COUNTERS ? add_for_page(data, backend, "counters", "GET /counters", error) : 0;
}

int pta_gather(struct pta_gathered *data, struct pta_backend *backend,
               const struct pta_format *format, const struct pta_query *query,
               struct pta_error *error)
{
    for (; data->steps_done < STEP_COUNT; data->steps_done++) {
        int result = take_step(data, backend, format, *query, error);
        if (result < 0)
            return result;
    }
    return 0;
}

void pta_gathered_free(struct pta_gathered *data)
{
    pta_cursor_close(data->input.cursor);
    if (data->input.report)
        pta_report_clear(&data->report);
    pta_catalog_free(&data->catalog);
    pta_buffer_free(&data->recording);
    json_decref(data->extra);
    *data = (struct pta_gathered){ 0 };
}

int pta_fail_export(struct pta_error *error, const struct pta_format *format, int code)
{
    if (code == ENOMEM)
        return pta_fail_memory(error);
    return pta_fail(error, code, "try again, or choose another format",
                    "the data for the %s format could not be read: %s", format->name,
                    pta_errno_text(code));
}
