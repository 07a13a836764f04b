/* POST /start and POST /stop. */
#include <errno.h>
#include <string.h>

#include "agent/capture/filter.h"
#include "agent/core/agent.h"
#include "decode/base/units.h"
#include "exporters/http/parameters.h"

static const char *const trace_parameters[] = { "tsc", "psb_period", "buffer", "timing" };

int pta_core_lacks_pt(struct pta_core *core, const char *what, struct pta_error *error)
{
    pthread_mutex_lock(&core->capture.lock);
    struct pta_error reason = core->capture.reasons[PTA_SOURCE_INTEL_PT];
    pthread_mutex_unlock(&core->capture.lock);
    if (!reason.code)
        pta_fail(&reason, EOPNOTSUPP, "start the program with PTAGENT_SOURCE=auto",
                 "PTAGENT_SOURCE is %s", pta_source_names[core->link->settings.source]);
    return pta_fail(error, EOPNOTSUPP, reason.remedy, "%s needs Intel PT, but %s", what,
                    reason.cause);
}

int pta_core_read_id(const json_t *parameters, const char *name, pid_t *id, struct pta_error *error)
{
    const char *text = json_string_value(json_object_get(parameters, name));
    uint64_t value = 0;
    *id = 0;
    if (text && (!pta_parse_count(text, &value) || !value || value > INT32_MAX))
        return pta_fail(error, EINVAL, "give a number that /status lists", "%s=%.40s is not valid",
                        name, text);
    *id = (pid_t)value;
    return 0;
}

/* Returns whether any of Intel PT's own settings was given, or -EINVAL. */
static int read_plan(struct pta_core *core, const json_t *parameters, struct pta_thread_plan *plan,
                     struct pta_error *error)
{
    struct pta_settings settings = core->link->settings;
    bool given = false;
    for (size_t i = 0; i < PTA_COUNT(trace_parameters); i++) {
        const char *name = trace_parameters[i];
        const char *text = json_string_value(json_object_get(parameters, name));
        const struct pta_option *option = pta_option_find(name);
        if (text && pta_settings_set(&settings, option, text, NULL) < 0) {
            pta_fail(error, EINVAL, NULL, "%s=%.40s is not valid", name, text);
            return pta_remedy(error, "valid values: %s", option->valid);
        }
        given |= text != NULL;
    }
    if (pta_settings_check(&settings, error) < 0)
        return -EINVAL;
    const char *text = json_string_value(json_object_get(parameters, "mode"));
    unsigned mode = PTA_MODE_WINDOWS;
    if (text && !pta_parse_word(text, pta_trace_mode_names, &mode))
        return pta_fail(error, EINVAL, "valid values: windows, continuous",
                        "mode=%.40s is not valid", text);
    *plan = (struct pta_thread_plan){ .choice = PTA_CHOSEN, .mode = mode, .trace = settings.trace };
    text = json_string_value(json_object_get(parameters, "filter"));
    if (text) {
        pta_core_read_mappings(core);
        if (pta_filter_for(core->store.space, text, &plan->filter, error) < 0)
            return -EINVAL;
    }
    return given || text || mode != PTA_MODE_WINDOWS;
}

static int change_plan(struct pta_core *core, const json_t *parameters,
                       const struct pta_thread_plan *plan, bool needs_pt, json_t **answer,
                       struct pta_error *error)
{
    struct pta_capture *capture = &core->capture;
    pid_t pid, tid;
    if (pta_core_read_id(parameters, "pid", &pid, error) < 0 ||
        pta_core_read_id(parameters, "tid", &tid, error) < 0)
        return -EINVAL;
    if (pta_core_check_pid(core, pid, error) < 0)
        return -ENOENT;

    pthread_mutex_lock(&capture->lock);
    int result = pta_capture_plan(capture, tid, plan, needs_pt, error);
    json_t *threads = json_array();
    pta_array_each (thread, &capture->threads.all)
        if (result == 0 && (!tid || (*thread)->tid == tid))
            json_array_append_new(threads, pta_thread_status(core, *thread));
    const char *source = pta_source_names[pta_capture_source(capture)];
    pthread_mutex_unlock(&capture->lock);

    if (result == 0)
        *answer = json_pack("{sisssO}", "schema", 1, "source", source, "threads", threads);
    json_decref(threads);
    pta_counters_sweep(&core->counters); /* they follow the choice of threads */
    pta_core_refresh(core);
    return result;
}

int pta_route_start(struct pta_core *core, const json_t *parameters, json_t **answer,
                    struct pta_error *error)
{
    static const char *const known[] = { "pid",    "tid",    "mode",   "tsc", "psb_period",
                                         "buffer", "timing", "filter", NULL };
    struct pta_thread_plan plan;
    int needs_pt = pta_parameters_check(parameters, known, error);
    if (needs_pt < 0 || (needs_pt = read_plan(core, parameters, &plan, error)) < 0)
        return -error->code;
    pthread_mutex_lock(&core->capture.lock);
    bool has_pt = core->capture.windows.available;
    pthread_mutex_unlock(&core->capture.lock);
    if (!has_pt && (needs_pt || core->state.source == PTA_SOURCE_NONE))
        return pta_core_lacks_pt(core, "that", error);
    return change_plan(core, parameters, &plan, needs_pt, answer, error);
}

int pta_route_stop(struct pta_core *core, const json_t *parameters, json_t **answer,
                   struct pta_error *error)
{
    static const char *const known[] = { "pid", "tid", NULL };
    const struct pta_thread_plan plan = { .choice = PTA_NOT_CHOSEN,
                                          .trace = core->link->settings.trace };
    if (pta_parameters_check(parameters, known, error) < 0)
        return -EINVAL;
    return change_plan(core, parameters, &plan, false, answer, error);
}
