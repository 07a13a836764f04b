/* Reads each thread, and decides which perf events it gets. */
#include <errno.h>
#include <string.h>

#include "agent/counters/counters.h"
#include "decode/base/now.h"

/* Default events may slow a thread by one part in this many, */
#define SLOWDOWN_THRIFT 200
/* as judged over this much of its CPU time, */
#define JUDGED_CPU_NS (20 * PTA_MILLISECOND)
/* and cost all threads together this part of the agent's budget. */
#define BUDGET_SHARE 0.2
#define MAX_THREADS_WITH_DEFAULTS 32
/* How long default events stay away once they cost too much, or others want the PMU. */
#define REST_NS (10 * PTA_SECOND)
/* A thread that has slept this long gives its descriptors back. */
#define IDLE_NS (10 * PTA_SECOND)

void pta_counters_gain(const struct pta_plan *plan, struct pta_usage *shown,
                       const struct pta_usage *before, const struct pta_usage *after)
{
    for (size_t i = 0; i < PTA_BASIC_COUNT; i++)
        if (!plan || !plan->counters[i].is_disabled)
            shown->values[i] += pta_since(after->values[i], before->values[i]);
    shown->known |= after->known;
}

static struct pta_counted_thread *find_or_add(struct pta_counters *counters, pid_t tid)
{
    struct pta_counted_thread *thread = (void *)pta_map_get(&counters->by_tid, (uint64_t)tid);
    if (thread)
        return thread;
    thread = calloc(1, sizeof *thread);
    if (!thread || !pta_array_reserve(&counters->threads, counters->threads.count + 1) ||
        !pta_map_put(&counters->by_tid, (uint64_t)tid, (uint64_t)thread)) {
        free(thread);
        return NULL;
    }
    thread->meter = (struct pta_meter){ .tid = tid, .cpu = -1 };
    return counters->threads.items[counters->threads.count++] = thread;
}

void pta_counters_find_threads(struct pta_counters *counters)
{
    struct pta_capture *capture = counters->capture;
    pthread_mutex_lock(&capture->lock);
    pta_array_each (entry, &capture->threads.all) {
        const struct pta_thread *known = *entry;
        struct pta_counted_thread *thread = known->ended ? NULL : find_or_add(counters, known->tid);
        if (!thread)
            continue;
        thread->is_selected = known->selected;
        /* Perf tells of a name that another thread gave it while it slept. */
        if (known->sampler == PTA_SOURCE_PERF && known->name_read_tsc)
            memcpy(thread->name, known->name, sizeof thread->name);
    }
    pthread_mutex_unlock(&capture->lock);
}

static void pay_for_switches(struct pta_counters *counters, uint64_t switches, uint64_t now)
{
    uint64_t cost_ns = switches * counters->switch_cost_ns;
    double share = counters->capture->link->settings.cpu_budget * BUDGET_SHARE;
    counters->unbooked_cost_ns += cost_ns;
    counters->paid_until_ns = pta_max(counters->paid_until_ns, pta_since(now, REST_NS)) +
                              (uint64_t)((double)cost_ns / share);
    if (counters->paid_until_ns > now)
        counters->resting_until_ns = now + REST_NS;
}

static void judge(const struct pta_counters *counters, struct pta_counted_thread *thread)
{
    uint64_t cpu_ns = thread->kernel.values[PTA_TASK_CLOCK] - thread->judged_cpu_ns;
    uint64_t switches = thread->kernel.values[PTA_CONTEXT_SWITCHES] - thread->judged_switches;
    if (cpu_ns < JUDGED_CPU_NS)
        return;
    thread->is_calm = pta_usage_knows(&thread->kernel, PTA_CONTEXT_SWITCHES) &&
                      switches * counters->switch_cost_ns * SLOWDOWN_THRIFT <= cpu_ns;
    thread->judged_cpu_ns += cpu_ns;
    thread->judged_switches += switches;
}

static void read_accounts(struct pta_counters *counters, struct pta_counted_thread *thread,
                          uint64_t cpu_ns, uint64_t now)
{
    const struct pta_usage before = thread->kernel;
    const uint64_t *after = thread->kernel.values;
    pta_usage_set_clock(&thread->kernel, cpu_ns);
    pta_usage_read_thread(&thread->kernel, thread->meter.tid, thread->name);
    pta_counters_gain(counters->plan, &thread->shown, &before, &thread->kernel);
    counters->process.seen_ns += cpu_ns - before.values[PTA_TASK_CLOCK];
    counters->process.migrations += pta_since(after[PTA_MIGRATIONS], before.values[PTA_MIGRATIONS]);
    if (thread->meter.has_defaults)
        pay_for_switches(
            counters, pta_since(after[PTA_CONTEXT_SWITCHES], before.values[PTA_CONTEXT_SWITCHES]),
            now);
    judge(counters, thread);
    thread->ran_ns = now;
}

static unsigned wanted_groups(const struct pta_counters *counters,
                              const struct pta_counted_thread *thread, uint64_t now)
{
    bool is_idle = now - thread->ran_ns > IDLE_NS;
    bool is_crowded = counters->descriptors + PTA_MAX_EVENTS > counters->descriptor_quota;
    if (!counters->is_running || !thread->is_selected || (is_idle && is_crowded))
        return 0;
    bool has_room = thread->meter.has_defaults ||
                    (counters->threads_with_defaults < MAX_THREADS_WITH_DEFAULTS &&
                     counters->descriptors <= counters->descriptor_quota / 2);
    bool gets_defaults =
        thread->is_calm && !is_idle && has_room && now >= counters->resting_until_ns;
    return PTA_GROUPS(PTA_GROUP_ASKED) | (gets_defaults ? PTA_GROUPS(PTA_GROUP_DEFAULT) : 0);
}

static void set_groups(struct pta_counters *counters, struct pta_meter *meter, unsigned kinds)
{
    struct pta_error error;
    size_t room = pta_since(counters->descriptor_quota, counters->descriptors);
    counters->descriptors -= meter->descriptors;
    counters->threads_with_defaults -= meter->has_defaults;
    int result = pta_meter_set(meter, counters->plan, kinds, room, &error);
    counters->descriptors += meter->descriptors;
    counters->threads_with_defaults += meter->has_defaults;
    if (result < 0 && result != -ESRCH)
        counters->thread_fault = error;
}

static void note_tracks(struct pta_counters *counters, const struct pta_counted_thread *thread)
{
    const struct pta_plan *plan = counters->plan;
    const struct pta_tally *tallies = thread->meter.tallies;
    struct pta_counter_point point = { .tsc = pta_now_tsc(), .tid = thread->meter.tid };
    for (size_t i = 0; i < plan->counter_count; i++) {
        bool is_basic = i < PTA_BASIC_COUNT;
        bool has_track = is_basic ? i != PTA_CPU_CLOCK && i <= PTA_PAGE_FAULTS &&
                                        pta_usage_knows(&thread->shown, i)
                                  : plan->counters[i].is_named && tallies && tallies[i].running_ns;
        if (!has_track)
            continue;
        point.name = plan->counters[i].name;
        point.value = is_basic ? thread->shown.values[i] : tallies[i].count;
        pta_counter_tracks_add(&counters->tracks, point);
    }
}

/* False once it has ended. */
static bool visit(struct pta_counters *counters, struct pta_counted_thread *thread, uint64_t now)
{
    uint64_t cpu_ns = pta_clock_ns(pta_thread_clock(thread->meter.tid));
    uint64_t before_ns = thread->kernel.values[PTA_TASK_CLOCK];
    /* A clock that went back is that of a new thread with the same ID. */
    bool lives = cpu_ns && cpu_ns >= before_ns, ran = cpu_ns > before_ns;
    if (ran)
        read_accounts(counters, thread, cpu_ns, now);
    if ((ran || !lives) &&
        pta_meter_read(&thread->meter, counters->plan, counters->process.tallies))
        counters->resting_until_ns = now + REST_NS;
    if (ran && thread->is_selected)
        note_tracks(counters, thread);
    set_groups(counters, &thread->meter, lives ? wanted_groups(counters, thread, now) : 0);
    return lives;
}

static void retire(struct pta_counters *counters, struct pta_counted_thread *thread)
{
    pta_map_remove(&counters->by_tid, (uint64_t)thread->meter.tid);
    if (thread->kernel.known) {
        struct pta_counted_thread **slot =
            &counters->ended[counters->ended_count++ % PTA_ENDED_THREADS];
        struct pta_counted_thread *oldest = *slot;
        *slot = thread;
        thread = oldest;
    }
    if (thread)
        pta_meter_free(&thread->meter, counters->plan);
    free(thread);
}

void pta_counters_visit_threads(struct pta_counters *counters, bool only_with_defaults)
{
    uint64_t now = pta_now_ns();
    size_t kept = 0;
    pta_array_each (entry, &counters->threads) {
        struct pta_counted_thread *thread = *entry;
        if ((only_with_defaults && !thread->meter.has_defaults) || visit(counters, thread, now))
            counters->threads.items[kept++] = thread;
        else
            retire(counters, thread);
    }
    counters->threads.count = kept;
}
