#include "tests/model/tool/counting.h"

#include "tests/model/tool/clock.h"
#include "tests/model/tool/counters.h"
#include "tests/model/tool/records.h"

enum {
    MIN_CLOCK_PERIOD_NS = 10000,
    MAX_POLL_NS = 1000000
};

uint64_t counting_period(const struct event *event)
{
    const struct perf_event_attr *attr = &event->attr;
    if (event->kind != EVENT_CLOCK || !attr->sample_period)
        return attr->sample_period;
    return MAX(attr->freq ? NS_PER_SECOND / attr->sample_freq : attr->sample_period,
               MIN_CLOCK_PERIOD_NS);
}

static void credit(struct event *event, uint64_t ns, uint64_t instructions)
{
    if (event_is_enabled(event))
        event->tally.enabled_ns += ns;
    if (!event_is_active(event) ||
        (event->leader->kind == EVENT_COUNTER && !event->leader->counter.index))
        return;
    if (event->kind == EVENT_COUNTER && !counters_credit(event, instructions))
        return;
    event->tally.running_ns += ns;
    if (event->kind != EVENT_CLOCK)
        return;
    event->tally.count += ns;
    bool sparse = settings.sparse_samples && !event->samples_left;
    event->period_left -= (int64_t)(sparse ? clock_ns(instructions / INSTRUCTIONS_PER_CYCLE) : ns);
}

void counting_account(struct thread *thread)
{
    uint64_t now = clock_thread_cpu_ns(thread->tid), instructions = thread_instructions(thread);
    if (now < thread->accounted_ns)
        return;
    for (struct event *event = thread->events; event; event = event->next_in_thread)
        credit(event, now - thread->accounted_ns, instructions - thread->accounted_instructions);
    thread->accounted_ns = now;
    thread->accounted_instructions = instructions;
}

void counting_changed(struct thread *thread)
{
    thread->next_account = 0;
    counters_schedule(thread);
}

static bool is_sampling(const struct event *event)
{
    return (event->kind == EVENT_CLOCK || event->kind == EVENT_BREAKPOINT) &&
           event->attr.sample_period && event_is_active(event);
}

bool counting_poll(struct thread *thread)
{
    if (!thread->events) {
        thread->next_account = NO_LIMIT;
        return false;
    }
    counting_account(thread);
    counters_rotate_if_due(thread);
    int64_t soonest = MAX_POLL_NS;
    for (const struct event *event = thread->events; event; event = event->next_in_thread)
        if (event->kind == EVENT_CLOCK && is_sampling(event))
            soonest = MIN(soonest, event->period_left);
    thread->next_account = soonest > 0 ? clock_tsc() + clock_ticks((uint64_t)soonest) : 0;
    return soonest <= 0;
}

bool counting_hit_breakpoints(struct thread *thread, uint64_t ip)
{
    bool hit = false;
    for (struct event *event = thread->events; event; event = event->next_in_thread) {
        if (event->kind == EVENT_BREAKPOINT && event->attr.bp_addr == ip &&
            event_is_active(event)) {
            event->tally.count++;
            event->period_left--;
            hit = true;
        }
    }
    return hit;
}

static bool poses_as(const char *series)
{
    return VG_(strncmp)(settings.release, series, VG_(strlen)(series)) == 0;
}

static void overflow(struct event *event, uint64_t ip, bool in_kernel)
{
    event->period_left += (int64_t)counting_period(event);
    if (in_kernel ? event->attr.exclude_kernel : event->attr.exclude_user)
        return;
    records_sample(event, ip, in_kernel);
    if (!event->samples_left || --event->samples_left)
        return;
    event_set_enabled(event, false);
    if (event->kind == EVENT_CLOCK && (poses_as("6.16.") || poses_as("6.17."))) {
        VG_(printf)
        ("ptmodel: Linux %s can deadlock when a clock event reaches its limit\n", settings.release);
        VG_(exit)(1);
    }
}

void counting_take_samples(struct thread *thread, uint64_t ip, bool in_kernel)
{
    for (struct event *event = thread->events; event; event = event->next_in_thread) {
        int64_t period = (int64_t)counting_period(event);
        /* Periods that a stall of Valgrind's swallowed are skipped, as a late timer's are. */
        if (!in_kernel && period && event->period_left < 0)
            event->period_left %= period;
        while (is_sampling(event) && event->period_left <= 0)
            overflow(event, ip, in_kernel);
    }
}
