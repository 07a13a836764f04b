#include "agent/counters/meter.h"

#include <errno.h>
#include <linux/perf_event.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "agent/capture/sysfs.h"

/* A PMU that belongs to a socket or a core type lists its CPUs, as in 0,4-7. */
static bool serves_cpu(const struct pta_plan *plan, const char *pmu, int cpu)
{
    char folder[320], list[512], *at = list;
    snprintf(folder, sizeof folder, "%s/%s", plan->pmus.folder, pmu);
    if (!pta_sysfs_text(folder, "cpumask", list, sizeof list) &&
        !pta_sysfs_text(folder, "cpus", list, sizeof list))
        return true;
    for (; *at >= '0' && *at <= '9'; at += *at == ',') {
        long first = strtol(at, &at, 10), last = *at == '-' ? strtol(at + 1, &at, 10) : first;
        if (cpu >= first && cpu <= last)
            return true;
    }
    return false;
}

static bool is_wanted(const struct pta_meter *meter, const struct pta_plan *plan, size_t leader,
                      size_t end, unsigned kinds)
{
    const struct pta_planned_event *events = plan->events;
    bool is_enabled = false;
    for (size_t i = leader; i < end; i++)
        is_enabled |= !plan->counters[events[i].counter].is_disabled;
    if (!is_enabled || !(kinds & PTA_GROUPS(events[leader].kind)))
        return false;
    return meter->tid < 0 ? serves_cpu(plan, events[leader].pmu, meter->cpu)
                          : events[leader].works_for_threads;
}

static void close_group(struct pta_meter *meter, size_t leader, size_t end)
{
    /* The leader goes last, or its members would count on as groups of their own. */
    while (meter->events && end-- > leader) {
        struct pta_open_event *event = &meter->events[end];
        if (event->fd >= 0) {
            close(event->fd);
            meter->descriptors--;
        }
        *event = (struct pta_open_event){ .fd = -1 };
    }
}

static bool allocate(struct pta_meter *meter, const struct pta_plan *plan)
{
    if (!meter->tallies)
        meter->tallies = calloc(plan->counter_count, sizeof *meter->tallies);
    if (meter->tallies && !meter->events &&
        (meter->events = malloc(plan->event_count * sizeof *meter->events)))
        for (size_t i = 0; i < plan->event_count; i++)
            meter->events[i] = (struct pta_open_event){ .fd = -1 };
    return meter->events;
}

static int open_group(struct pta_meter *meter, const struct pta_plan *plan, size_t leader,
                      size_t end, struct pta_error *error)
{
    if (!allocate(meter, plan))
        return pta_fail_memory(error);
    struct pta_open_event *events = meter->events;
    for (size_t i = leader; i < end; i++) {
        if (i > leader && plan->events[leader].works_for_threads &&
            !plan->events[i].works_for_threads)
            continue;
        int fd = pta_plan_open(plan, i, meter->tid, meter->cpu, events[leader].fd, error);
        if (fd < 0) {
            close_group(meter, leader, end);
            return fd;
        }
        events[i].fd = fd;
        meter->descriptors++;
    }
    ioctl(events[leader].fd, PERF_EVENT_IOC_ENABLE, 0);
    return 0;
}

int pta_meter_set(struct pta_meter *meter, const struct pta_plan *plan, unsigned kinds, size_t room,
                  struct pta_error *error)
{
    int result = 0;
    size_t limit = meter->descriptors + room;
    meter->has_defaults = false;
    for (size_t leader = 0, end; leader < plan->event_count; leader = end) {
        end = pta_plan_group_end(plan, leader);
        int opened = 0;
        if (!is_wanted(meter, plan, leader, end, kinds)) {
            close_group(meter, leader, end);
            continue;
        }
        if (!meter->events || meter->events[leader].fd < 0)
            opened = meter->descriptors + end - leader <= limit
                         ? open_group(meter, plan, leader, end, error)
                         : pta_fail(error, EMFILE,
                                    "raise the limit on open files (ulimit -n, LimitNOFILE=), or "
                                    "count fewer events or threads",
                                    "perf counters have used up their quarter of the descriptors");
        meter->has_defaults |= opened == 0 && plan->events[leader].kind == PTA_GROUP_DEFAULT;
        result = opened < 0 ? opened : result;
    }
    if (!meter->descriptors) {
        free(meter->events);
        meter->events = NULL;
    }
    return result;
}

static void read_group(struct pta_meter *meter, const struct pta_plan *plan, size_t leader,
                       size_t end, struct pta_gain *gains)
{
    struct {
        uint64_t count, enabled_ns, running_ns, values[PTA_MAX_EVENTS];
    } group;
    if (meter->events[leader].fd < 0 || read(meter->events[leader].fd, &group, sizeof group) <= 0)
        return;
    for (size_t i = leader, member = 0; i < end && member < group.count; i++) {
        struct pta_gain *last = &meter->events[i].last, *gain = &gains[plan->events[i].counter];
        if (meter->events[i].fd < 0)
            continue;
        /* The kernel derives a metric event from 8-bit fractions, so it can step back. */
        uint64_t value = pta_max(group.values[member++], last->value);
        gain->value += value - last->value;
        gain->running_ns += pta_since(group.running_ns, last->running_ns);
        /* Each core type's event is enabled all the time, and runs only on its own cores. */
        gain->enabled_ns = pta_max(gain->enabled_ns, pta_since(group.enabled_ns, last->enabled_ns));
        *last = (struct pta_gain){ value, group.enabled_ns, group.running_ns };
    }
}

static void add_gain(struct pta_tally *tally, const struct pta_gain *gain, struct pta_tally *sum)
{
    uint64_t before = tally->count;
    pta_tally_add(tally, gain);
    if (sum) {
        sum->count += tally->count - before;
        sum->running_ns += gain->running_ns;
    }
}

bool pta_meter_read(struct pta_meter *meter, const struct pta_plan *plan, struct pta_tally *sums)
{
    if (!meter->events)
        return false;
    struct pta_gain gains[PTA_MAX_COUNTERS] = { 0 };
    for (size_t leader = 0, end; leader < plan->event_count; leader = end)
        read_group(meter, plan, leader, end = pta_plan_group_end(plan, leader), gains);
    for (size_t i = 0; i < plan->counter_count; i++) {
        if (plan->counters[i].is_partial && meter->tid >= 0)
            gains[i].enabled_ns = gains[i].running_ns;
        if (!plan->counters[i].is_disabled)
            add_gain(&meter->tallies[i], &gains[i], sums ? &sums[i] : NULL);
    }
    for (size_t i = 0; i < plan->event_count; i++) {
        const struct pta_planned_event *event = &plan->events[i];
        const struct pta_gain *gain = &gains[event->counter];
        if (event->leader == i && event->kind == PTA_GROUP_DEFAULT &&
            gain->enabled_ns > gain->running_ns + pta_max(gain->enabled_ns / 10, PTA_MILLISECOND))
            return true;
    }
    return false;
}

void pta_meter_free(struct pta_meter *meter, const struct pta_plan *plan)
{
    if (meter->events)
        pta_meter_set(meter, plan, 0, 0, NULL);
    free(meter->tallies);
    meter->tallies = NULL;
}
