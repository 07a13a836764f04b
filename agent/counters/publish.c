/* The process's counters as metrics. */
#include "agent/counters/counters.h"

static const struct pta_metric clocks = { "ptagent_clock_seconds_total",
                                          "CPU time of the profiled program's threads",
                                          PTA_COUNTER,
                                          { "clock" } };
static const struct pta_metric events = { "ptagent_events_total",
                                          "Software and hardware events in the profiled program",
                                          PTA_COUNTER,
                                          { "event" } };
static const struct pta_metric measured = { "ptagent_event_measured_seconds_total",
                                            "CPU time in which a perf event was counting",
                                            PTA_COUNTER,
                                            { "event" } };
static const struct pta_metric slots = { "ptagent_topdown_slots_total",
                                         "Pipeline slots by top-down category, of levels 1 and 2",
                                         PTA_COUNTER,
                                         { "pmu", "category" } };

/* What finds no room is left for the next time. */
static void publish(struct pta_readings *readings, const struct pta_metric *metric,
                    const char *const *labels, uint64_t total, uint64_t *published, double unit)
{
    uint64_t gain = pta_since(total, *published);
    if (pta_readings_add(readings, metric, labels, (double)gain * unit))
        *published += gain;
}

static void publish_topdown(struct pta_counters *counters, struct pta_readings *readings)
{
    const struct pta_plan *plan = counters->plan;
    for (size_t core = 0; core < plan->pmus.core_count; core++) {
        struct pta_topdown topdown;
        if (!pta_counters_topdown(plan, core, counters->process.tallies, &topdown))
            continue;
        for (size_t i = 0; i < topdown.count; i++)
            publish(readings, &slots, PTA_LABELS(plan->pmus.cores[core], pta_topdown_names[i]),
                    (uint64_t)(topdown.slots * topdown.shares[i]),
                    &counters->published.slots[core][i], 1);
    }
}

void pta_counters_publish(struct pta_counters *counters, struct pta_readings *readings)
{
    if (!counters->plan)
        return;
    if (counters->is_running)
        pta_counters_read_process(counters);
    const struct pta_process_counts *process = &counters->process;
    struct pta_published_counts *published = &counters->published;
    for (size_t i = 0; i < counters->plan->counter_count; i++) {
        const struct pta_counter *counter = &counters->plan->counters[i];
        const char *const *labels = PTA_LABELS(counter->name);
        const struct pta_tally *tally = &process->tallies[i];
        bool is_clock = i <= PTA_CPU_CLOCK;
        if (i < PTA_BASIC_COUNT && pta_usage_knows(&process->shown, i))
            publish(readings, is_clock ? &clocks : &events, labels, process->shown.values[i],
                    &published->counts[i], is_clock ? 1e-9 : 1);
        if (!counter->is_named || !tally->running_ns)
            continue;
        publish(readings, &events, labels, tally->count, &published->counts[i], counter->scale);
        publish(readings, &measured, labels, tally->running_ns, &published->running_ns[i], 1e-9);
    }
    publish_topdown(counters, readings);
}
