#include "tests/model/tool/counters.h"

#include "tests/model/tool/counting.h"
#include "tests/model/tool/ring.h"

#define ANY_THREAD (1ULL << 21)

enum {
    INSTRUCTIONS = 0x00c0,
    CYCLES = 0x003c,
    REFERENCE_CYCLES = 0x0300,
    SLOTS = 0x0400,
    FIRST_METRIC = 0x8000,
    LAST_METRIC = 0x8700,
    CACHE_EVENT = 0x01d1,
    OTHER_PER_THOUSAND = 7,
    RDPMC_FIXED = 1 << 30,
    RDPMC_METRICS = 1 << 29,
    ROTATION_NS = 4000000,
};

struct rate {
    uint16_t encoding; /* umask and event */
    uint16_t per_thousand;
};

static const struct rate common_rates[] = {
    { INSTRUCTIONS, 1000 }, { CYCLES, 500 }, { REFERENCE_CYCLES, 500 },
    { 0x013c, 5 },          { 0x00c4, 200 }, { 0x00c5, 4 },
    { 0x4f2e, 10 },         { 0x412e, 1 },   { 0 },
};

/* Retiring 40%, bad speculation 10%, front end 20% and back end 30%, of 4 slots a cycle. */
static const struct rate skylake_rates[] = {
    { 0x02c2, 800 }, { 0x010e, 920 }, { 0x030d, 20 }, { 0x019c, 400 }, { 0 },
};

/* The same shares of 6 slots a cycle; within them, 10%, 8%, 15% and 20% at level 2. */
static const struct rate golden_cove_rates[] = {
    { SLOTS, 3000 }, { 0x8000, 1200 }, { 0x8100, 300 },  { 0x8200, 600 },
    { 0x8300, 900 }, { 0x8400, 300 },  { 0x8500, 240 },  { 0x8600, 450 },
    { 0x8700, 600 }, { 0x02c2, 1200 }, { 0x01a4, 3000 }, { 0x02a4, 900 },
    { 0x04a4, 300 }, { 0x08a4, 240 },  { 0x10a4, 600 },  { 0 },
};

/* 30%, 10%, 24% and 36% of 5 slots a cycle. */
static const struct rate gracemont_rates[] = {
    { 0x00c2, 750 }, { 0x0073, 250 }, { 0x0071, 600 }, { 0x0074, 900 }, { 0 },
};

static const struct {
    const struct rate *rates;
    uint32_t general_counters;
} cores[] = {
    [CORE_SKYLAKE] = { skylake_rates, 8 },
    [CORE_SKYLAKE_SMT] = { skylake_rates, 4 },
    [CORE_GOLDEN_COVE] = { golden_cove_rates, 8 },
    [CORE_GRACEMONT] = { gracemont_rates, 6 },
};

/* In the order of enum perf_hw_id; 0 where Intel CPUs have no such event. */
static const uint16_t generic_events[] = { CYCLES, INSTRUCTIONS, 0x4f2e, 0x412e, 0x00c4,
                                           0x00c5, 0x013c,       0,      0,      REFERENCE_CYCLES };
static const uint16_t fixed_events[] = { INSTRUCTIONS, CYCLES, REFERENCE_CYCLES, SLOTS };

static bool is_generic(const struct perf_event_attr *attr)
{
    return attr->type == PERF_TYPE_HARDWARE || attr->type == PERF_TYPE_HW_CACHE;
}

static enum core_kind core_of(const struct perf_event_attr *attr)
{
    uint64_t type = is_generic(attr) ? attr->config >> 32 : attr->type;
    if (type && is_generic(attr) && !profile.cores[1])
        return CORE_NONE;
    return type == PMU_TYPE_ATOM            ? profile.cores[1]
           : !type || type == PERF_TYPE_RAW ? profile.cores[0]
                                            : CORE_NONE;
}

static uint16_t encoding_of(const struct perf_event_attr *attr)
{
    uint32_t id = (uint32_t)attr->config;
    if (attr->type == PERF_TYPE_HARDWARE)
        return id < COUNT_OF(generic_events) ? generic_events[id] : 0;
    return attr->type == PERF_TYPE_HW_CACHE ? CACHE_EVENT : (uint16_t)id;
}

static uint32_t rate_in(const struct rate *rates, uint16_t encoding, uint32_t otherwise)
{
    for (; rates->encoding; rates++)
        if (rates->encoding == encoding)
            return rates->per_thousand;
    return otherwise;
}

void counters_describe(struct event *event)
{
    uint16_t encoding = encoding_of(&event->attr);
    enum core_kind core = event->counter.core = core_of(&event->attr);
    uint32_t rate =
        rate_in(common_rates, encoding, rate_in(cores[core].rates, encoding, OTHER_PER_THOUSAND));
    bool both_siblings =
        core == CORE_SKYLAKE_SMT && !is_generic(&event->attr) && event->attr.config & ANY_THREAD;
    event->counter.per_thousand = both_siblings ? 2 * rate : rate;
    event->counter.metric = core == CORE_GOLDEN_COVE && !(encoding & 0xff) &&
                            encoding >= FIRST_METRIC && encoding <= LAST_METRIC;
    event->counter.fixed = -1;
    for (int i = 0; i < (int)COUNT_OF(fixed_events) - (core != CORE_GOLDEN_COVE); i++)
        if (fixed_events[i] == encoding)
            event->counter.fixed = i;
}

struct allocation {
    uint32_t fixed_used, general_used, general_count;
};

/* Returns the event's rdpmc index plus one, or 0 if no counter is left. */
static uint32_t take_counter(struct allocation *allocation, const struct event *event)
{
    if (event->counter.metric)
        return RDPMC_METRICS + 1;
    if (event->counter.fixed >= 0 && !(allocation->fixed_used >> event->counter.fixed & 1)) {
        allocation->fixed_used |= 1U << event->counter.fixed;
        return RDPMC_FIXED + (uint32_t)event->counter.fixed + 1;
    }
    bool fixed_only = event->counter.fixed >= 0 && !(fixed_events[event->counter.fixed] & 0xff);
    return fixed_only || allocation->general_used >= allocation->general_count
               ? 0
               : ++allocation->general_used;
}

static bool is_counter_of(const struct event *event, const struct event *leader)
{
    return event->kind == EVENT_COUNTER && event->leader == leader;
}

static int check_group(const struct event *candidate, const struct event *leader)
{
    struct allocation allocation = { .general_count =
                                         cores[candidate->counter.core].general_counters };
    for (const struct event *event = leader; event; event = event->next_in_thread) {
        if (is_counter_of(event, leader) &&
            (event->counter.core != candidate->counter.core || !take_counter(&allocation, event)))
            return -EINVAL;
    }
    return take_counter(&allocation, candidate) ? 0 : -EINVAL;
}

int counters_check(const struct perf_event_attr *attr, const struct event *leader)
{
    struct event candidate = { .attr = *attr };
    if (!core_of(attr) || (is_generic(attr) && !encoding_of(attr)))
        return -ENOENT;
    if (leader && leader->kind == EVENT_PT)
        return not_modelled("counters in a PT event's group");
    counters_describe(&candidate);
    if (candidate.counter.metric) {
        bool led_by_slots =
            leader && leader->kind == EVENT_COUNTER && encoding_of(&leader->attr) == SLOTS;
        if (!led_by_slots || attr->sample_period || attr->config >> 16 || attr->config1)
            return -EINVAL;
    }
    if (!is_generic(attr) && attr->config & ANY_THREAD && !settings.privileged)
        return -EACCES;
    return attr->sample_period ? not_modelled("sampling on hardware counters")
                               : check_group(&candidate, leader);
}

static void schedule_group(struct allocation *allocation, struct event *leader, enum core_kind core)
{
    struct allocation trial = *allocation;
    bool fits = true;
    for (struct event *event = leader; event; event = event->next_in_thread) {
        if (!is_counter_of(event, leader))
            continue;
        bool wanted = event_is_active(event) && event->counter.core == core;
        event->counter.index = wanted ? take_counter(&trial, event) : 0;
        fits &= !wanted || event->counter.index;
    }
    if (fits)
        *allocation = trial;
    for (struct event *event = leader; event; event = event->next_in_thread) {
        if (!is_counter_of(event, leader))
            continue;
        event->counter.index *= fits;
        if (event->ring && event->ring->owner == event)
            ring_update_page(event->ring);
    }
}

void counters_schedule(struct thread *thread)
{
    enum core_kind core = profile.cores[profile.cores[1] && thread->cpu];
    uint32_t general = cores[core].general_counters, groups = 0;
    struct allocation allocation = { .general_count =
                                         general - MIN(general, settings.counters_taken) };
    for (struct event *event = thread->events; event; event = event->next_in_thread) {
        groups += event->leader == event;
        if (event->leader == event && event->attr.pinned)
            schedule_group(&allocation, event, core);
    }
    /* The others take turns at being first. */
    for (int wrapped = 0; wrapped < 2 && groups; wrapped++) {
        uint32_t place = 0;
        for (struct event *event = thread->events; event; event = event->next_in_thread)
            if (event->leader == event && (place++ < thread->rotation % groups) == wrapped &&
                !event->attr.pinned)
                schedule_group(&allocation, event, core);
    }
}

void counters_rotate_if_due(struct thread *thread)
{
    if (thread->accounted_ns - thread->rotated_ns < ROTATION_NS)
        return;
    thread->rotated_ns = thread->accounted_ns;
    thread->rotation++;
    counters_schedule(thread);
}

bool counters_credit(struct event *event, uint64_t instructions)
{
    if (!event->counter.index)
        return false;
    uint64_t thousandths = instructions * event->counter.per_thousand + event->counter.remainder;
    event->tally.count += thousandths / 1000;
    event->counter.remainder = thousandths % 1000;
    return true;
}

uint64_t counters_rdpmc(struct thread *thread, uint32_t index)
{
    if (index == RDPMC_METRICS)
        not_modelled("rdpmc of the top-down metrics");
    counting_account(thread);
    for (const struct event *event = thread->events; event; event = event->next_in_thread)
        if (event->kind == EVENT_COUNTER && event->counter.index == index + 1)
            return (event->tally.count - COUNTER_BIAS) & ((1ULL << COUNTER_WIDTH) - 1);
    return 0;
}
