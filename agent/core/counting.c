/* GET and POST /counters. */
#include <errno.h>
#include <string.h>

#include "agent/capture/sysfs.h"
#include "agent/core/agent.h"
#include "decode/base/units.h"
#include "exporters/http/parameters.h"

static const char *text_of(const json_t *parameters, const char *name)
{
    return json_string_value(json_object_get(parameters, name));
}

static int check(struct pta_core *core, const json_t *parameters, const char *const *known,
                 struct pta_error *error)
{
    pid_t pid = 0;
    if (pta_parameters_check(parameters, known, error) < 0 ||
        pta_core_read_id(parameters, "pid", &pid, error) < 0)
        return -EINVAL;
    return pta_core_check_pid(core, pid, error);
}

static void read_everything(struct pta_core *core)
{
    struct pta_capture *capture = &core->capture;
    pthread_mutex_lock(&capture->lock);
    if (capture->all_inherit && !capture->needs_scan)
        pta_capture_drain_records(capture);
    else
        pta_capture_scan(capture);
    pthread_mutex_unlock(&capture->lock);
    pta_counters_sweep(&core->counters);
}

int pta_route_counters(struct pta_core *core, const json_t *parameters, json_t **answer,
                       struct pta_error *error)
{
    static const char *const known[] = { "pid", "tid", NULL };
    pid_t tid = 0;
    int result = check(core, parameters, known, error);
    if (result < 0 || (result = pta_core_read_id(parameters, "tid", &tid, error)) < 0)
        return result;
    read_everything(core);
    *answer = pta_counters_answer(&core->counters, core->origin.program, tid);
    if (!tid || !*answer || json_array_size(json_object_get(*answer, "threads")))
        return 0;
    json_decref(*answer);
    *answer = NULL;
    return pta_fail(error, ENOENT, "/counters lists the threads", "there is no thread %d", tid);
}

/* The counters that a parameter names, as a bit for each. */
static int read_set(const struct pta_plan *plan, const json_t *parameters, const char *parameter,
                    uint64_t *set, struct pta_error *error)
{
    const char *list = text_of(parameters, parameter);
    *set = 0;
    for (char name[PTA_EVENT_NAME_SIZE]; list && pta_next_event(&list, name, sizeof name);) {
        int counter = pta_plan_find(plan, name);
        if (counter < 0 && strcasecmp(name, "all") != 0)
            return pta_fail(error, EINVAL,
                            "valid values: all, or names under `events` in /counters; add further "
                            "ones with events=",
                            "%s=%s names no counter", parameter, name);
        *set |= counter < 0 ? UINT64_MAX : UINT64_C(1) << counter;
    }
    return 0;
}

struct change {
    struct pta_plan *plan; /* NULL keeps the present one */
    uint64_t enable, disable;
    bool counts_cpus;
};

static int read_change(const struct pta_counters *counters, const json_t *parameters,
                       struct change *change, struct pta_error *error)
{
    const char *events = text_of(parameters, "events"), *cpus = text_of(parameters, "cpus");
    change->counts_cpus = counters->cpus.count;
    if (cpus && !pta_parse_switch(cpus, &change->counts_cpus))
        return pta_fail(error, EINVAL, "valid values: on, off", "cpus=%.40s is not valid", cpus);
    int result = events ? pta_plan_new(&change->plan, PTA_PMU_FOLDER, events, error) : 0;
    const struct pta_plan *plan = change->plan ? change->plan : counters->plan;
    if (result == 0)
        result = read_set(plan, parameters, "enable", &change->enable, error);
    return result < 0 ? result : read_set(plan, parameters, "disable", &change->disable, error);
}

/* A name outranks `all`, so that disable=all&enable=cycles leaves one counter. */
static void switch_counters(struct pta_plan *plan, const struct change *change)
{
    for (size_t i = 0; i < plan->counter_count; i++) {
        bool enables = change->enable >> i & 1, disables = change->disable >> i & 1;
        if (enables || disables)
            plan->counters[i].is_disabled = disables && !(enables && change->disable == UINT64_MAX);
    }
}

int pta_route_set_counters(struct pta_core *core, const json_t *parameters, json_t **answer,
                           struct pta_error *error)
{
    static const char *const known[] = { "pid", "events", "enable", "disable", "cpus", NULL };
    struct pta_counters *counters = &core->counters;
    struct change change = { 0 };
    int result = check(core, parameters, known, error);
    if (result < 0 || (result = read_change(counters, parameters, &change, error)) < 0 ||
        (result = pta_counters_count_cpus(counters, change.counts_cpus, error)) < 0) {
        free(change.plan);
        return result;
    }
    /* What was counted so far belongs to the old settings. */
    read_everything(core);
    pta_core_refresh(core);
    if (change.plan)
        pta_counters_adopt(counters, change.plan);
    switch_counters(counters->plan, &change);
    pta_counters_sweep(counters);
    *answer = pta_counters_answer(counters, core->origin.program, 0);
    return 0;
}
