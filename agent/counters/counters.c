/* When counters are read, and the totals of the process and of CPUs. */
#include "agent/counters/counters.h"

#include <cpuid.h>
#include <errno.h>
#include <string.h>
#include <sys/syscall.h>

#include "decode/base/now.h"

/* Sweeps that nobody asked for take at most one part in this many of a core. */
#define SWEEP_THRIFT 500
#define SHORTEST_SWEEP_GAP_NS (200 * PTA_MILLISECOND)
/* The host waits for a stop, so it gets no sweep that takes longer. */
#define LONGEST_LAST_SWEEP_NS (5 * PTA_MILLISECOND)
/* Estimates of what saving and loading the PMU adds to a context switch. A guest's every access to
 * it traps. */
#define SWITCH_COST_NS 1500
#define GUEST_SWITCH_COST_NS 10000
#define CPUID_HYPERVISOR (1U << 31)
/* More CPU time than this before the agent's start was another run's, or another program's. */
#define START_UP_NS (100 * PTA_MILLISECOND)

static bool is_guest(void)
{
    unsigned eax, ebx, ecx, edx;
    return __get_cpuid(1, &eax, &ebx, &ecx, &edx) && ecx & CPUID_HYPERVISOR;
}

static bool may_open_events(const struct pta_counters *counters)
{
    return counters->capture->link->may_call(SYS_perf_event_open);
}

static void read_own_threads(struct pta_counters *counters)
{
    for (size_t i = 0; i < PTA_COUNT(counters->own); i++) {
        pid_t tid = counters->capture->link->agent_tids[i];
        uint64_t cpu_ns = tid > 0 ? pta_clock_ns(pta_thread_clock(tid)) : 0;
        struct pta_usage *usage = &counters->own[i].usage;
        if (tid != counters->own[i].tid)
            *usage = (struct pta_usage){ 0 };
        counters->own[i].tid = tid;
        if (cpu_ns <= usage->values[PTA_TASK_CLOCK])
            continue;
        const struct pta_usage before = *usage;
        char name[PTA_THREAD_NAME_SIZE];
        pta_usage_read_thread(usage, tid, name);
        pta_usage_set_clock(usage, pta_clock_ns(pta_thread_clock(tid)));
        pta_counters_gain(NULL, &counters->process.agent, &before, usage);
    }
}

void pta_counters_read_process(struct pta_counters *counters)
{
    struct pta_process_counts *process = &counters->process;
    struct pta_usage host = { .known = process->host.known };
    read_own_threads(counters);
    pta_usage_read_process(&host);
    for (size_t i = 0; i < PTA_BASIC_COUNT; i++)
        host.values[i] =
            pta_max(pta_since(host.values[i], process->agent.values[i]), process->host.values[i]);
    host.values[PTA_MIGRATIONS] = process->migrations;
    host.known |= process->agent.known;
    pta_counters_gain(counters->plan, &process->shown, &process->host, &host);
    process->host = host;
}

static void sweep_threads(struct pta_counters *counters)
{
    uint64_t cpu = pta_clock_ns(CLOCK_THREAD_CPUTIME_ID);
    counters->thread_fault.code = 0;
    pta_counters_find_threads(counters);
    pta_counters_visit_threads(counters, false);
    counters->sweep_cost_ns = pta_clock_ns(CLOCK_THREAD_CPUTIME_ID) - cpu;
    counters->swept_ns = counters->tended_ns = pta_now_ns();
    counters->host_ran = false;
}

static void visit_cpus(struct pta_counters *counters)
{
    counters->cpu_fault.code = 0;
    pta_array_each (meter, &counters->cpus) {
        struct pta_error error;
        pta_meter_read(meter, counters->plan, NULL);
        counters->descriptors -= meter->descriptors;
        size_t room =
            pta_since(counters->descriptor_quota, counters->descriptors + meter->descriptors);
        unsigned kinds = counters->is_running && may_open_events(counters) ? PTA_ALL_GROUPS : 0;
        int result = pta_meter_set(meter, counters->plan, kinds, room, &error);
        counters->descriptors += meter->descriptors;
        if (result < 0 && result != -ENODEV) /* that CPU is offline */
            counters->cpu_fault = error;
    }
}

void pta_counters_sweep(struct pta_counters *counters)
{
    sweep_threads(counters);
    visit_cpus(counters);
    pta_counters_read_process(counters);
}

uint64_t pta_counters_round(struct pta_counters *counters, bool host_ran)
{
    counters->host_ran |= host_ran;
    if (!counters->is_running || !counters->host_ran)
        return 0;
    uint64_t now = pta_now_ns();
    if (now - counters->swept_ns >=
        pta_max(counters->sweep_cost_ns * SWEEP_THRIFT, SHORTEST_SWEEP_GAP_NS)) {
        sweep_threads(counters);
    } else if (counters->threads_with_defaults && now - counters->tended_ns >= PTA_SECOND) {
        pta_counters_visit_threads(counters, true);
        counters->tended_ns = now;
    }
    uint64_t cost_ns = counters->unbooked_cost_ns;
    counters->unbooked_cost_ns = 0;
    return cost_ns;
}

static void free_meter(struct pta_counters *counters, struct pta_meter *meter)
{
    counters->descriptors -= meter->descriptors;
    pta_meter_free(meter, counters->plan);
}

static void free_meters(struct pta_counters *counters)
{
    pta_array_each (thread, &counters->threads)
        free_meter(counters, &(*thread)->meter);
    for (size_t i = 0; i < PTA_ENDED_THREADS && counters->ended[i]; i++)
        free_meter(counters, &counters->ended[i]->meter);
    pta_array_each (meter, &counters->cpus)
        free_meter(counters, meter);
    counters->threads_with_defaults = 0;
}

int pta_counters_count_cpus(struct pta_counters *counters, bool wanted, struct pta_error *error)
{
    if (wanted && counters->cpus.count)
        return 0;
    if (wanted && !pta_array_reserve(&counters->cpus, (size_t)counters->capture->cpu_count))
        return pta_fail_memory(error);
    for (int cpu = 0; wanted && cpu < counters->capture->cpu_count; cpu++)
        counters->cpus.items[counters->cpus.count++] = (struct pta_meter){ .tid = -1, .cpu = cpu };
    visit_cpus(counters);
    int code = may_open_events(counters) ? counters->cpu_fault.code : EPERM;
    if (wanted && code != EACCES && code != EPERM && code != ENOSYS)
        return 0;
    pta_array_each (meter, &counters->cpus)
        free_meter(counters, meter);
    pta_array_free(&counters->cpus);
    counters->cpu_fault.code = 0;
    if (!wanted)
        return 0;
    return pta_fail(error, EOPNOTSUPP,
                    "give the process CAP_PERFMON, or run `sysctl kernel.perf_event_paranoid=0`",
                    "this process may not count whole CPUs: %s", pta_errno_text(code));
}

void pta_counters_adopt(struct pta_counters *counters, struct pta_plan *plan)
{
    free_meters(counters);
    for (size_t i = 0; i < PTA_BASIC_COUNT; i++)
        plan->counters[i].is_disabled = counters->plan->counters[i].is_disabled;
    free(counters->plan);
    counters->plan = plan;
    pta_plan_probe(plan, may_open_events(counters));

    struct pta_published_counts published = { 0 };
    memcpy(published.counts, counters->published.counts, PTA_BASIC_COUNT * sizeof(uint64_t));
    counters->published = published;
    memset(counters->process.tallies, 0, sizeof counters->process.tallies);
    counters->resting_until_ns = 0;
}

int pta_counters_start(struct pta_counters *counters, struct pta_capture *capture,
                       struct pta_error *error)
{
    const struct pta_link *link = capture->link;
    bool is_first = !counters->plan;
    int result = is_first ? pta_plan_of_setting(&counters->plan, link->settings.events, error) : 0;
    if (result < 0)
        return result;
    counters->descriptor_quota = pta_descriptor_limit() / 4;
    counters->switch_cost_ns = is_guest() ? GUEST_SWITCH_COST_NS : SWITCH_COST_NS;
    counters->capture = capture;
    counters->is_running = true;
    /* The host's rights may have changed during a pause. */
    pta_plan_probe(counters->plan, may_open_events(counters));
    pta_counters_sweep(counters);
    if (is_first && (link->attached || link->cpu_at_start_ns > START_UP_NS))
        memcpy(counters->published.counts, counters->process.shown.values,
               sizeof counters->process.shown.values);
    return 0;
}

void pta_counters_stop(struct pta_counters *counters)
{
    if (!counters->is_running)
        return;
    counters->is_running = false;
    if (counters->descriptors || counters->sweep_cost_ns <= LONGEST_LAST_SWEEP_NS)
        sweep_threads(counters);
    visit_cpus(counters);
    pta_counters_read_process(counters);
}

void pta_counters_free(struct pta_counters *counters)
{
    free_meters(counters);
    pta_array_each (thread, &counters->threads)
        free(*thread);
    for (size_t i = 0; i < PTA_ENDED_THREADS; i++)
        free(counters->ended[i]);
    pta_array_free(&counters->threads);
    pta_array_free(&counters->cpus);
    pta_map_free(&counters->by_tid);
    pta_counter_tracks_free(&counters->tracks);
    free(counters->plan);
}
