/* Opens a plan's events, and finds out which of them this machine and this user can have. */
#include <errno.h>
#include <unistd.h>

#include "agent/capture/perf_event.h"
#include "agent/counters/plan.h"

int pta_plan_open(const struct pta_plan *plan, size_t event, pid_t tid, int cpu, int group,
                  struct pta_error *error)
{
    const struct pta_encoding *encoding = &plan->events[event].encoding;
    struct perf_event_attr attr = {
        .type = encoding->type,
        .config = encoding->config[0],
        .config1 = encoding->config[1],
        .config2 = encoding->config[2],
        .read_format =
            PERF_FORMAT_GROUP | PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING,
        .disabled = group < 0,
        .exclude_user = encoding->exclude_user,
        .exclude_kernel =
            encoding->exclude_kernel || (tid >= 0 && !plan->sees_kernel && !encoding->exclude_user),
    };
    return pta_perf_open(&attr, tid, cpu, group, plan->counters[plan->events[event].counter].name,
                         error);
}

static void explain(const struct pta_plan *plan, const struct pta_planned_event *event,
                    bool is_member, struct pta_error *reason)
{
    bool is_core = pta_pmus_core(&plan->pmus, event->pmu) >= 0;
    if (reason->code == EINVAL && is_member)
        pta_remedy(reason, "put fewer events in its group, or check its terms");
    else if (reason->code == EINVAL && is_core)
        pta_remedy(reason, "check that this CPU has the event, with these terms");
    else if (reason->code == EINVAL)
        pta_remedy(reason, "this PMU may need CAP_PERFMON, or count only per CPU (cpus=on)");
}

static void probe_group(struct pta_plan *plan, size_t leader, size_t end)
{
    int fds[PTA_MAX_EVENTS];
    for (size_t i = leader; i < end; i++) {
        struct pta_planned_event *event = &plan->events[i];
        struct pta_error *reason = &plan->counters[event->counter].reason;
        fds[i] = -1;
        if (i > leader && fds[leader] < 0) {
            *reason = plan->counters[plan->events[leader].counter].reason;
            continue;
        }
        fds[i] = pta_plan_open(plan, i, 0, -1, i > leader ? fds[leader] : -1, reason);
        event->works_for_threads = fds[i] >= 0;
        if (fds[i] < 0)
            explain(plan, event, i > leader, reason);
    }
    for (size_t i = leader; i < end; i++)
        if (fds[i] >= 0)
            close(fds[i]);
}

static bool may_see_kernel(struct pta_plan *plan)
{
    plan->sees_kernel = true;
    int fd = pta_plan_open(plan, PTA_TASK_CLOCK, 0, -1, -1, NULL);
    if (fd >= 0)
        close(fd);
    return fd >= 0;
}

static void conclude(struct pta_plan *plan, size_t index, bool may_call)
{
    struct pta_counter *counter = &plan->counters[index];
    size_t planned = 0, working = 0;
    bool is_core = false;
    for (size_t i = 0; i < plan->event_count; i++) {
        const struct pta_planned_event *event = &plan->events[i];
        if (event->counter != index)
            continue;
        planned++;
        working += event->works_for_threads;
        is_core = pta_pmus_core(&plan->pmus, event->pmu) >= 0;
    }
    counter->is_partial = is_core && working < plan->pmus.core_count;
    if (working)
        counter->reason = (struct pta_error){ 0 };
    else if (!planned && !plan->pmus.core_count)
        pta_fail(&counter->reason, ENOENT,
                 "use bare metal, or a virtual machine that passes the PMU on",
                 "this machine has no hardware counters");
    else if (!planned)
        pta_fail(&counter->reason, ENOENT, "`perf list` shows the events that it has",
                 "this CPU has no such event or PMU");
    else if (!may_call)
        pta_fail(&counter->reason, EPERM, "allow perf_event_open in the seccomp filter",
                 "a seccomp filter would kill the process for perf_event_open");
}

void pta_plan_probe(struct pta_plan *plan, bool may_call)
{
    plan->sees_kernel = may_call && plan->event_count > PTA_BASIC_COUNT && may_see_kernel(plan);
    for (size_t i = 0; i < plan->event_count; i++)
        plan->events[i].works_for_threads = false;
    for (size_t leader = PTA_BASIC_COUNT, end; may_call && leader < plan->event_count; leader = end)
        probe_group(plan, leader, end = pta_plan_group_end(plan, leader));
    for (size_t i = PTA_BASIC_COUNT; i < plan->counter_count; i++)
        conclude(plan, i, may_call);
}
