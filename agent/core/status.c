/* GET /status. What differs between the processes of a family is under "processes". */
#include "agent/core/agent.h"
#include "exporters/base/text.h"
#include "exporters/http/parameters.h"

#define MAX_FILE_PROBLEMS 32

static json_t *integer(uint64_t value)
{
    return json_integer((json_int_t)value);
}

static json_t *text_or_null(const char *text)
{
    return *text ? pta_json_text(text) : json_null();
}

static json_t *hex(uint64_t value)
{
    return json_sprintf("0x%lx", value);
}

static json_t *error_status(const struct pta_error *error)
{
    return json_pack("{soso}", "cause", pta_json_text(error->cause), "remedy",
                     pta_json_text(error->remedy));
}

static void add_trace_settings(json_t *to, const struct pta_trace_settings *trace)
{
    json_object_set_new(to, "buffer",
                        trace->buffer_bytes ? integer(trace->buffer_bytes) : json_string("auto"));
    json_object_set_new(to, "psb_period",
                        trace->psb_period >= 0 ? json_integer(trace->psb_period)
                                               : json_string("auto"));
    json_object_set_new(to, "tsc", json_boolean(trace->tsc));
    json_object_set_new(to, "timing", json_string(pta_timing_names[trace->timing]));
}

static void add_thread_trace(json_t *to, const struct pta_capture *capture,
                             const struct pta_thread *thread)
{
    struct pta_trace_settings real = thread->plan.trace;
    struct pta_pt_setup setup;
    if (pta_pt_pmu_configure(&capture->windows.pmu, &real, &setup, NULL) < 0)
        return;
    real.psb_period = (int)setup.psb_period;
    real.timing = setup.timing;
    real.buffer_bytes = thread->ring_bytes;
    add_trace_settings(to, &real);
    json_object_set_new(to, "config", hex(thread->config));
    json_object_set_new(
        to, "mode", json_string(pta_trace_mode_names[pta_windows_mode(&capture->windows, thread)]));
    const struct pta_pt_filter *filter = &thread->plan.filter;
    json_object_set_new(to, "filter",
                        filter->end ? json_pack("[oo]", hex(filter->start), hex(filter->end))
                                    : json_null());
}

json_t *pta_thread_status(struct pta_core *core, struct pta_thread *thread)
{
    struct pta_capture *capture = &core->capture;
    if (!thread->name_read_tsc || thread->sampler != PTA_SOURCE_PERF)
        pta_threads_rename(&capture->threads, thread, NULL);
    bool has_pt = thread->selected && thread->config;
    enum pta_source source = has_pt ? PTA_SOURCE_INTEL_PT : thread->sampler;
    if (!thread->selected || pta_capture_source(capture) == PTA_SOURCE_NONE)
        source = PTA_SOURCE_NONE;
    json_t *status = json_pack("{sisisosssbsb}", "pid", capture->pid, "tid", thread->tid, "name",
                               pta_json_text(thread->name), "source", pta_source_names[source],
                               "selected", thread->selected, "tracing", thread->window != NULL);
    if (status && has_pt)
        add_thread_trace(status, capture, thread);
    return status;
}

static json_t *reasons_status(const struct pta_capture *capture)
{
    json_t *reasons = json_array();
    for (int source = 0; source < PTA_SOURCE_COUNT; source++) {
        if (!capture->reasons[source].code)
            continue;
        json_t *reason = json_pack("{ss}", "source", pta_source_names[source]);
        json_object_update_new(reason, error_status(&capture->reasons[source]));
        json_array_append_new(reasons, reason);
    }
    return reasons;
}

static json_t *settings_status(const struct pta_settings *settings)
{
    char listen[128];
    pta_listen_format(&settings->listen, listen, sizeof listen);
    json_t *status = json_pack(
        "{sosssisfsososososososo}", "listen", pta_json_text(listen), "source",
        settings->source ? pta_source_names[settings->source] : "auto", "rate", (int)settings->rate,
        "cpu_budget", settings->cpu_budget, "memory", integer(settings->memory_bytes), "threads",
        text_or_null(settings->threads), "watch", text_or_null(settings->watch), "events",
        text_or_null(settings->events), "output", text_or_null(settings->output), "labels",
        text_or_null(settings->labels), "debug_dir", text_or_null(settings->debug_dir));
    add_trace_settings(status, &settings->trace);
    return status;
}

static json_t *totals_status(const struct pta_report *total, unsigned group)
{
    json_t *status = json_object();
    for (size_t i = 0; i < PTA_TOTAL_COUNT; i++)
        if (pta_total_info[i].group == group)
            json_object_set_new(status, pta_total_info[i].name, integer(total->totals[i]));
    return status;
}

static json_t *unnamed_status(const struct pta_store *store)
{
    const uint64_t *totals = store->history.total.totals;
    json_t *files = json_array();
    const struct pta_error *problem;
    for (size_t i = 0; i < MAX_FILE_PROBLEMS && (problem = pta_modules_problem(store->modules, i));
         i++)
        json_array_append_new(files, error_status(problem));
    uint64_t unnamed = totals[PTA_TOTAL_UNNAMED_SAMPLES];
    return json_pack("{sfss?so}", "share",
                     (double)unnamed / (double)pta_max(totals[PTA_TOTAL_STACK_SAMPLES], 1),
                     "remedy",
                     unnamed ? "install the debug symbols of the files listed, or point "
                               "PTAGENT_DEBUG_DIR at them; for JIT code, turn on its perf map"
                             : NULL,
                     "files", files);
}

static json_t *cost_status(const struct pta_core *core)
{
    const struct pta_report *total = &core->store.history.total;
    struct pta_heap_usage heap = { 0 };
    if (core->link->heap_usage)
        core->link->heap_usage(&heap);
    uint64_t agent = total->totals[PTA_TOTAL_AGENT_CPU_NS],
             host = total->totals[PTA_TOTAL_HOST_COST_NS];
    int64_t uptime = pta_time_ns(&core->state.timebase, core->state.tsc);
    return json_pack(
        "{sososfsfsfsososososf}", "agent_cpu_ns", integer(agent), "host_cost_ns", integer(host),
        "cpu_share", (double)(agent + host) / (double)(uptime + 1), "cpu_budget",
        core->budget.share, "burst_left", core->budget.tokens / core->budget.burst, "burst_ns",
        integer((uint64_t)core->budget.burst), "uptime_ns", json_integer(uptime), "heap_bytes",
        integer(heap.resident_bytes), "ring_bytes", integer(core->state.ring_bytes), "rate",
        core->link->settings.rate * core->capture.duty);
}

static json_t *clock_status(const struct pta_clock *clock)
{
    return json_pack("{sososssb}", "tsc_hz", integer(clock->timebase.tsc_hz), "tsc_start",
                     hex(clock->timebase.tsc_start), "conversion",
                     pta_conversion_names[clock->timebase.conversion], "invariant_tsc",
                     clock->invariant);
}

/* The members that stand both at the top, for the serving process, and in each process. */
static json_t *summary(const struct pta_core *core)
{
    const struct pta_report *total = &core->store.history.total;
    return json_pack("{sisosssosfsosososo}", "pid", core->store.pid, "program",
                     pta_json_text(core->origin.program), "source",
                     pta_source_names[pta_capture_source(&core->capture)], "reasons",
                     reasons_status(&core->capture), "coverage", pta_report_coverage(total),
                     "totals", totals_status(total, PTA_GROUP_WORK), "losses",
                     totals_status(total, PTA_GROUP_LOSS), "unnamed", unnamed_status(&core->store),
                     "cost", cost_status(core));
}

int pta_route_status(struct pta_core *core, const json_t *parameters, json_t **answer,
                     struct pta_error *error)
{
    static const char *const known[] = { "pid", NULL };
    if (pta_parameters_check(parameters, known, error) < 0)
        return -error->code;
    pta_core_refresh(core);

    struct pta_capture *capture = &core->capture;
    pthread_mutex_lock(&capture->lock);
    json_t *process = summary(core), *threads = json_array();
    pta_array_each (thread, &capture->threads.all)
        json_array_append_new(threads, pta_thread_status(core, *thread));
    *answer = json_pack("{siss}", "schema", 1, "version", PTAGENT_VERSION);
    json_object_update(*answer, process);
    json_object_set_new(*answer, "clock", clock_status(&capture->clock));
    pthread_mutex_unlock(&capture->lock);

    json_object_set_new(process, "attached", json_boolean(core->link->attached));
    json_object_set_new(process, "threads", threads);
    json_object_set_new(*answer, "settings", settings_status(&core->link->settings));
    if (json_object_set_new(*answer, "processes", json_pack("[o]", process)) != 0) {
        json_decref(*answer);
        *answer = NULL;
    }
    return 0;
}
