/* /watch and /captures. */
#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "agent/core/agent.h"
#include "decode/base/units.h"
#include "exporters/http/parameters.h"

/* Long enough to see whether a function is too hot to be timed all the time. */
#define TRIAL_NS (30 * PTA_MILLISECOND)

static const char *text_of(const json_t *parameters, const char *name)
{
    const char *text = json_string_value(json_object_get(parameters, name));
    return text && *text ? text : NULL;
}

static json_t *list_watches(struct pta_core *core)
{
    json_t *list = json_array();
    for (size_t i = 0; i < core->watches.count; i++)
        json_array_append_new(list, pta_watch_json(&core->watches, &core->watches.all[i]));
    return json_pack("{siso}", "schema", 1, "watches", list);
}

int pta_route_watches(struct pta_core *core, const json_t *parameters, json_t **answer,
                      struct pta_error *error)
{
    static const char *const known[] = { "pid", NULL };
    if (pta_parameters_check(parameters, known, error) < 0)
        return -EINVAL;
    pta_core_refresh(core);
    *answer = list_watches(core);
    return 0;
}

static int read_request(const json_t *parameters, struct pta_watch_request *request,
                        struct pta_error *error)
{
    static const char *const known[] = { "pid", "function", "slower_than", NULL };
    const char *name = text_of(parameters, "function"),
               *threshold = text_of(parameters, "slower_than");
    *request = (struct pta_watch_request){ .has_threshold = threshold };
    if (pta_parameters_check(parameters, known, error) < 0)
        return -EINVAL;
    if (!name || strlen(name) >= sizeof request->name)
        return pta_fail(error, EINVAL, "use /watch?function=NAME&slower_than=5ms",
                        "the function's name is %s", name ? "too long" : "missing");
    if (threshold && !pta_parse_duration(threshold, 0, &request->threshold_ns))
        return pta_fail(error, EINVAL, "give a time with its unit, such as 5ms or 0.5s",
                        "slower_than=%.40s is not valid", threshold);
    snprintf(request->name, sizeof request->name, "%s", name);
    /* In a URL, the + of module+0x1234 arrives as a space. */
    char *space = strstr(request->name, " 0x");
    if (space)
        *space = '+';
    return 0;
}

int pta_route_add_watch(struct pta_core *core, const json_t *parameters, json_t **answer,
                        struct pta_error *error)
{
    struct pta_watch_request request;
    if (read_request(parameters, &request, error) < 0)
        return -EINVAL;
    pta_core_read_mappings(core);
    const struct pta_watch *watch = pta_watches_add(&core->watches, &request, false, error);
    if (!watch)
        return -error->code;
    nanosleep(&(struct timespec){ .tv_nsec = TRIAL_NS }, NULL);
    pta_core_refresh(core);
    *answer = list_watches(core);
    json_object_update_new(*answer, pta_watch_json(&core->watches, watch));
    return 0;
}

int pta_route_remove_watch(struct pta_core *core, const json_t *parameters, json_t **answer,
                           struct pta_error *error)
{
    static const char *const known[] = { "pid", "function", NULL };
    struct pta_watch_request request = { 0 };
    bool is_named = text_of(parameters, "function");
    if (pta_parameters_check(parameters, known, error) < 0 ||
        (is_named && read_request(parameters, &request, error) < 0))
        return -EINVAL;
    if (!pta_watches_remove(&core->watches, is_named ? request.name : NULL) && is_named)
        return pta_fail(error, ENOENT, "GET /watch lists the watches", "%.200s is not watched",
                        request.name);
    *answer = list_watches(core);
    return 0;
}

const struct pta_kept_capture *pta_core_find_capture(struct pta_core *core, uint64_t id,
                                                     struct pta_error *error)
{
    const struct pta_kept_capture *capture = pta_captures_find(&core->watches.captures, id);
    if (!capture)
        pta_fail(error, ENOENT, "take an id from /captures", "there is no capture %lu", id);
    return capture;
}

int pta_route_captures(struct pta_core *core, const json_t *parameters, json_t **answer,
                       struct pta_error *error)
{
    static const char *const known[] = { "pid", "id", NULL };
    const char *text = text_of(parameters, "id");
    uint64_t id = 0;
    if (pta_parameters_check(parameters, known, error) < 0)
        return -EINVAL;
    if (text && !pta_parse_count(text, &id))
        return pta_fail(error, EINVAL, "take an id from /captures", "id=%.40s is not valid", text);
    if (!text)
        pta_core_refresh(core);
    else if (!pta_core_find_capture(core, id, error))
        return -ENOENT;
    json_t *list = json_array();
    pta_array_each (capture, &core->watches.captures.all)
        if (!text || capture->id == id)
            json_array_append_new(list,
                                  pta_capture_json(capture, &core->store, &core->state.timebase));
    *answer = json_pack("{siso}", "schema", 1, "captures", list);
    return 0;
}
