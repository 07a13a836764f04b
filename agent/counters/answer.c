/* The counters as JSON. */
#include <stdio.h>

#include "agent/counters/counters.h"
#include "exporters/base/text.h"

struct writer {
    const struct pta_plan *plan;
    pid_t pid;
    bool failed;
};

/* What a row is made of. A CPU has no `usage`, and `tallies` may be NULL. */
struct counts {
    const struct pta_usage *usage;
    const struct pta_tally *tallies;
    uint64_t span_ns;
};

/* Both take `value` over, and return it. */
static json_t *put(struct writer *writer, json_t *object, const char *key, json_t *value)
{
    bool is_set = json_object_set_new(object, key, value) == 0;
    writer->failed |= !is_set;
    return is_set ? value : NULL;
}

static json_t *append(struct writer *writer, json_t *array, json_t *value)
{
    bool is_added = json_array_append_new(array, value) == 0;
    writer->failed |= !is_added;
    return is_added ? value : NULL;
}

static json_t *ratio(double value)
{
    return json_real((double)(uint64_t)(value * 1e4 + 0.5) / 1e4);
}

static json_t *share(uint64_t part, uint64_t whole)
{
    return ratio(part < whole ? (double)part / (double)whole : 1);
}

bool pta_counters_topdown(const struct pta_plan *plan, size_t core, const struct pta_tally *tallies,
                          struct pta_topdown *topdown)
{
    const struct pta_topdown_recipe *recipe = &plan->recipes[core];
    double counts[PTA_TOPDOWN_INPUTS];
    size_t count = 0;
    for (; tallies && count < recipe->count; count++) {
        int counter = pta_plan_find_input(plan, &recipe->inputs[count].encoding);
        if (counter < 0 || !tallies[counter].running_ns)
            break;
        counts[count] = (double)tallies[counter].count;
    }
    return pta_topdown_compute(recipe, counts, count, topdown);
}

static void put_topdown(struct writer *writer, json_t *row, const struct pta_tally *tallies)
{
    json_t *list = put(writer, row, "topdown", json_array());
    for (size_t core = 0; core < writer->plan->pmus.core_count; core++) {
        struct pta_topdown topdown;
        if (!pta_counters_topdown(writer->plan, core, tallies, &topdown))
            continue;
        json_t *entry = append(writer, list,
                               json_pack("{sssI}", "pmu", writer->plan->pmus.cores[core], "slots",
                                         (json_int_t)topdown.slots));
        json_t *level1 = put(writer, entry, "level1", json_object());
        json_t *level2 = put(writer, entry, "level2",
                             topdown.count > PTA_TOPDOWN_LEVEL1 ? json_object() : json_null());
        for (size_t i = 0; i < topdown.count; i++)
            put(writer, i < PTA_TOPDOWN_LEVEL1 ? level1 : level2, pta_topdown_names[i],
                ratio(topdown.shares[i]));
    }
}

static void put_usage(struct writer *writer, json_t *values, const struct pta_usage *usage)
{
    for (enum pta_basic basic = 0; basic < PTA_BASIC_COUNT; basic++)
        if (pta_usage_knows(usage, basic))
            put(writer, values, pta_basic_name(basic),
                json_integer((json_int_t)usage->values[basic]));
}

static void put_ipc(struct writer *writer, json_t *values)
{
    double cycles = json_number_value(json_object_get(values, "cycles"));
    const json_t *instructions = json_object_get(values, "instructions");
    if (cycles > 0 && instructions)
        put(writer, values, "ipc", ratio(json_number_value(instructions) / cycles));
}

static void put_counts(struct writer *writer, json_t *row, const struct counts *counts)
{
    json_t *values = put(writer, row, "counters", json_object());
    json_t *coverage = put(writer, row, "coverage", json_object());
    if (counts->usage)
        put_usage(writer, values, counts->usage);
    for (size_t i = 0; counts->tallies && i < writer->plan->counter_count; i++) {
        const struct pta_counter *counter = &writer->plan->counters[i];
        const struct pta_tally *tally = &counts->tallies[i];
        if (!tally->running_ns)
            continue;
        put(writer, values, counter->name,
            counter->scale == 1 ? json_integer((json_int_t)tally->count)
                                : json_real((double)tally->count * counter->scale));
        put(writer, coverage, counter->name, share(tally->running_ns, counts->span_ns));
    }
    put_ipc(writer, values);
    put_topdown(writer, row, counts->tallies);
}

static void add_thread(struct writer *writer, json_t *list, const struct pta_counted_thread *thread,
                       bool ended)
{
    json_t *row = append(writer, list,
                         json_pack("{sisisosb}", "pid", writer->pid, "tid", thread->meter.tid,
                                   "name", pta_json_text(thread->name), "ended", ended));
    put_counts(writer, row,
               &(struct counts){ &thread->shown, thread->meter.tallies,
                                 thread->kernel.values[PTA_TASK_CLOCK] });
}

static void add_threads(struct writer *writer, json_t *list, const struct pta_counters *counters,
                        pid_t tid)
{
    pta_array_each (thread, &counters->threads)
        if (!writer->failed && (!tid || (*thread)->meter.tid == tid))
            add_thread(writer, list, *thread, false);
    for (size_t i = pta_since(counters->ended_count, PTA_ENDED_THREADS); i < counters->ended_count;
         i++) {
        const struct pta_counted_thread *thread = counters->ended[i % PTA_ENDED_THREADS];
        if (!writer->failed && (!tid || thread->meter.tid == tid))
            add_thread(writer, list, thread, true);
    }
}

static void add_process(struct writer *writer, json_t *list,
                        const struct pta_process_counts *process, const char *program)
{
    json_t *row = append(writer, list,
                         json_pack("{siso}", "pid", writer->pid, "name", pta_json_text(program)));
    uint64_t span_ns = process->host.values[PTA_TASK_CLOCK];
    put_counts(writer, row, &(struct counts){ &process->shown, process->tallies, span_ns });
    if (pta_usage_knows(&process->shown, PTA_MIGRATIONS))
        put(writer, json_object_get(row, "coverage"), pta_basic_name(PTA_MIGRATIONS),
            share(process->seen_ns, span_ns));
    put_usage(writer, put(writer, row, "agent", json_object()), &process->agent);
}

static void add_cpus(struct writer *writer, json_t *list, const struct pta_counters *counters)
{
    pta_array_each (meter, &counters->cpus) {
        if (!meter->tallies)
            continue;
        json_t *row =
            append(writer, list, json_pack("{sisi}", "pid", writer->pid, "cpu", meter->cpu));
        put_counts(writer, row,
                   &(struct counts){ NULL, meter->tallies, meter->tallies[PTA_CPU_CLOCK].count });
    }
}

static const char *scope_of(const struct pta_plan *plan, const struct pta_planned_event *event)
{
    if (event->encoding.exclude_user)
        return "kernel";
    bool sees_kernel = plan->sees_kernel || event->kind == PTA_GROUP_BASIC;
    return sees_kernel && !event->encoding.exclude_kernel ? "all" : "user";
}

static void add_events(struct writer *writer, json_t *list)
{
    const struct pta_plan *plan = writer->plan;
    for (size_t i = 0; i < plan->event_count; i++) {
        const struct pta_planned_event *event = &plan->events[i];
        const struct pta_counter *counter = &plan->counters[event->counter];
        char config[24];
        snprintf(config, sizeof config, "0x%llx", (unsigned long long)event->encoding.config[0]);
        append(writer, list,
               json_pack("{sssssIsssssssb}", "name", counter->name, "pmu", event->pmu, "type",
                         (json_int_t)event->encoding.type, "config", config, "leader",
                         plan->counters[plan->events[event->leader].counter].name, "scope",
                         scope_of(plan, event), "enabled", !counter->is_disabled));
    }
}

static void add_reason(struct writer *writer, json_t *list, const char *name, const char *cause,
                       const char *remedy)
{
    append(writer, list, json_pack("{ssssss}", "name", name, "cause", cause, "remedy", remedy));
}

static void add_fault(struct writer *writer, json_t *list, const char *name,
                      const struct pta_error *fault)
{
    if (fault->code)
        add_reason(writer, list, name, fault->cause, fault->remedy);
}

static void add_missing_topdown(struct writer *writer, json_t *list, size_t core)
{
    const struct pta_plan *plan = writer->plan;
    const struct pta_topdown_recipe *recipe = &plan->recipes[core];
    char name[64];
    snprintf(name, sizeof name, "%s/topdown/", plan->pmus.cores[core]);
    if (!recipe->count)
        add_reason(writer, list, name, "the kernel lists no top-down events for this CPU",
                   "use an Intel CPU; most virtual machines hide these events");
    for (size_t i = 0; i < recipe->count; i++) {
        int counter = pta_plan_find_input(plan, &recipe->inputs[i].encoding);
        if (counter < 0)
            add_reason(writer, list, name, "on this core it takes general counters from the host",
                       "ask for `topdown` in PTAGENT_EVENTS or in events= of POST /counters");
        else
            add_fault(writer, list, name, &plan->counters[counter].reason);
        if (counter < 0 || plan->counters[counter].reason.code)
            return;
    }
}

static bool is_default(const struct pta_plan *plan, size_t counter)
{
    for (size_t i = 0; i < plan->event_count; i++)
        if (plan->events[i].counter == counter)
            return plan->events[plan->events[i].leader].kind == PTA_GROUP_DEFAULT;
    return false;
}

static void add_unavailable(struct writer *writer, json_t *list,
                            const struct pta_counters *counters)
{
    const struct pta_plan *plan = writer->plan;
    for (enum pta_basic basic = 0; basic < PTA_BASIC_COUNT; basic++)
        if (!pta_usage_knows(&counters->process.agent, basic))
            add_reason(writer, list, pta_basic_name(basic), "/proc doesn't show it for threads",
                       "mount /proc; migrations also need a kernel with CONFIG_SCHED_DEBUG");
    for (size_t i = PTA_BASIC_COUNT; i < plan->counter_count; i++) {
        const struct pta_counter *counter = &plan->counters[i];
        add_fault(writer, list, counter->name, &counter->reason);
        if (counter->reason.code || counter->is_disabled || !counter->is_named ||
            counters->process.tallies[i].running_ns)
            continue;
        if (is_default(plan, i))
            add_reason(writer, list, counter->name,
                       "default events go only to busy threads that switch rarely, while nobody "
                       "else wants the PMU",
                       "ask for it in PTAGENT_EVENTS or in events= of POST /counters");
        else
            add_reason(writer, list, counter->name, "it has not been on the PMU yet",
                       "let a recorded thread run, or put fewer events in its group");
    }
    const struct pta_error *no_cycles = &plan->counters[pta_plan_find(plan, "cycles")].reason;
    add_fault(writer, list, "ipc", no_cycles);
    if (!plan->pmus.core_count)
        add_fault(writer, list, "topdown", no_cycles);
    for (size_t core = 0; core < plan->pmus.core_count; core++)
        add_missing_topdown(writer, list, core);
    add_fault(writer, list, "some threads", &counters->thread_fault);
    add_fault(writer, list, "some CPUs", &counters->cpu_fault);
}

json_t *pta_counters_answer(const struct pta_counters *counters, const char *program, pid_t tid)
{
    struct writer writer = { .plan = counters->plan, .pid = counters->capture->pid };
    json_t *answer = json_pack("{si}", "schema", 1);
    add_threads(&writer, put(&writer, answer, "threads", json_array()), counters, tid);
    add_process(&writer, put(&writer, answer, "processes", json_array()), &counters->process,
                program);
    add_cpus(&writer, put(&writer, answer, "cpus", json_array()), counters);
    add_events(&writer, put(&writer, answer, "events", json_array()));
    add_unavailable(&writer, put(&writer, answer, "unavailable", json_array()), counters);
    if (!writer.failed)
        return answer;
    json_decref(answer);
    return NULL;
}
