/* The decode thread's periodic work: from captured items to published slices. */
#include "agent/core/agent.h"
#include "agent/family/family.h"
#include "decode/base/now.h"
#include "decode/symbols/maps.h"

#define BUSY_ROUND_NS (250 * PTA_MILLISECOND)
#define IDLE_ROUND_NS PTA_SECOND
/* Where threads can only be found by looking, rounds come this many times as often. */
#define POLLING_FACTOR 4
#define SLICE_NS (900 * PTA_MILLISECOND)
/* The clocks of the process and of our threads aren't read at one instant. */
#define CLOCK_NOISE_NS (50 * PTA_MICROSECOND)
/* While the host is idle, our own time is published in pieces of this size. */
#define AGENT_NEWS_NS (5 * PTA_MILLISECOND)
/* Rereading the mappings takes at most one part in this many of a core. */
#define MAPPINGS_THRIFT 1000
/* Intel PT is published to slow a thread by 2 to 10%: one part in this many. */
#define TRACE_SLOWDOWN 20

void pta_core_pay(struct pta_core *core)
{
    pta_budget_spend(&core->budget, pta_now_ns(), pta_ledger_read_agent(&core->ledger, core->link));
}

static void charge_host_cost(struct pta_core *core, uint64_t ns)
{
    core->store.current.totals[PTA_TOTAL_HOST_COST_NS] += ns;
    pta_budget_spend(&core->budget, pta_now_ns(), ns);
}

/* Returns whether it read them. */
static bool follow_mappings(struct pta_core *core, const struct pta_batch *batch)
{
    uint64_t since = batch->mappings_missed_since;
    if (!since && core->state.needs_polling && (batch->first || core->watches.count) &&
        (pta_now_ns() >= core->next_mappings_ns || pta_store_lacks_mapping(&core->store, batch)))
        since = core->mappings_read_tsc;
    if (!since)
        return false;
    uint64_t cpu = pta_clock_ns(CLOCK_THREAD_CPUTIME_ID);
    bool is_first = !core->mappings_read_tsc;
    core->mappings_read_tsc = pta_now_tsc();
    pta_space_map_self(core->store.space, is_first ? 0 : since, core->link->is_core_code);
    cpu = pta_clock_ns(CLOCK_THREAD_CPUTIME_ID) - cpu;
    core->next_mappings_ns = pta_now_ns() + (is_first ? 0 : cpu * MAPPINGS_THRIFT);
    return true;
}

/* In a family, the serving process's captures count from 1, and the others' from a million times
 * their PID. */
static uint64_t capture_id_base(const struct pta_core *core)
{
    return pta_family_is_serving(core->family) ? 0 : (uint64_t)core->store.pid * 1000000;
}

/* Returns whether any code was mapped. */
static bool take_in(struct pta_core *core, struct pta_batch *batch)
{
    bool has_code = false;
    uint64_t samples = 0, bytes = 0, trace_ns = 0, traced_ns = 0;
    uint64_t start = batch->first ? pta_clock_ns(CLOCK_THREAD_CPUTIME_ID) : 0;
    for (struct pta_item *item; (item = pta_batch_pop(batch)); free(item)) {
        bool is_trace = item->kind == PTA_ITEM_WINDOW_BYTES;
        uint64_t before = is_trace ? pta_clock_ns(CLOCK_THREAD_CPUTIME_ID) : 0;
        if (item->kind == PTA_ITEM_TRIGGER)
            pta_watches_take_trigger(&core->watches, item, capture_id_base(core),
                                     &core->state.timebase);
        else
            pta_store_add(&core->store, item);
        has_code |= item->kind == PTA_ITEM_MAPPING;
        samples += item->kind == PTA_ITEM_SAMPLE;
        if (is_trace) {
            trace_ns += pta_clock_ns(CLOCK_THREAD_CPUTIME_ID) - before;
            bytes += item->size;
            traced_ns += pta_min(item->trace.cpu_ns, item->size * 8);
        }
    }
    if (!start)
        return false;
    pta_budget_note_samples(&core->budget, samples,
                            pta_clock_ns(CLOCK_THREAD_CPUTIME_ID) - start - trace_ns);
    pta_budget_note_trace(&core->budget, bytes, trace_ns);
    charge_host_cost(core, traced_ns / TRACE_SLOWDOWN);
    return has_code;
}

static void follow_load(struct pta_core *core, uint64_t now)
{
    if (now - core->load_since_ns < BUSY_ROUND_NS / 2)
        return;
    double cores =
        (double)(core->ledger.host_ns - core->load_host_ns) / (double)(now - core->load_since_ns);
    core->budget.host_cores =
        cores > core->budget.host_cores ? cores : (cores + core->budget.host_cores) / 2;
    core->load_since_ns = now;
    core->load_host_ns = core->ledger.host_ns;
}

static void note_origin(struct pta_core *core)
{
    const struct pta_capture_state *state = &core->state;
    struct pta_origin *origin = &core->origin;
    origin->timebase = state->timebase;
    origin->has_samples |= state->source != PTA_SOURCE_NONE;
    if (state->source != PTA_SOURCE_NONE && state->source != origin->source)
        pta_core_log(core->link, "recording with %s", pta_source_names[state->source]);
    if (state->source != PTA_SOURCE_NONE)
        origin->source = state->source;
    pta_array_each (entry, &core->store.windows.entries) {
        const struct pta_pt_config *config = &entry->kept->config;
        origin->resolution_ns =
            pta_max(entry == core->store.windows.entries.items ? 0 : origin->resolution_ns,
                    pta_pt_resolution_ns(config));
        origin->has_call_time |= config->tsc;
    }
    origin->has_calls |= state->source == PTA_SOURCE_INTEL_PT;
    core->is_recording = state->source != PTA_SOURCE_NONE;
}

static uint64_t steer(struct pta_core *core)
{
    struct pta_allowance allowance = pta_budget_allowance(
        &core->budget, core->link->settings.rate, core->state.source == PTA_SOURCE_INTEL_PT);
    if (allowance.trace_bytes > (int64_t)core->capture.batch_limit / 2)
        allowance.trace_bytes = (int64_t)core->capture.batch_limit / 2;
    return pta_capture_steer(&core->capture, &allowance);
}

void pta_core_round(struct pta_core *core)
{
    pta_core_pay(core);
    bool host_ran = pta_ledger_read_host(&core->ledger, core->link) > CLOCK_NOISE_NS;
    pta_watches_read_mail(&core->watches, &core->link->mailbox);
    pta_watches_collect(&core->watches);
    struct pta_batch batch;
    pta_capture_take(&core->capture, host_ran, &batch, &core->state);
    struct pta_report *current = &core->store.current;
    core->has_news |= host_ran || batch.first;
    /* A slice doesn't stretch back over idle time, or it would seem to be older than it is. */
    if (!core->has_news)
        current->from_tsc = core->state.tsc;

    bool has_code = follow_mappings(core, &batch);
    if (take_in(core, &batch) || has_code)
        pta_watches_follow_code(&core->watches);
    batch.totals[PTA_TOTAL_HOST_COST_NS] += pta_counters_round(&core->counters, host_ran);
    for (size_t i = 0; i < PTA_TOTAL_COUNT; i++)
        current->totals[i] += batch.totals[i];
    uint64_t now = pta_now_ns();
    pta_budget_spend(&core->budget, now, batch.totals[PTA_TOTAL_HOST_COST_NS]);
    if (core->has_news)
        pta_core_pay(core);
    follow_load(core, now);
    note_origin(core);

    uint64_t pause = host_ran ? BUSY_ROUND_NS : IDLE_ROUND_NS;
    pause /= core->state.needs_polling ? POLLING_FACTOR : 1;
    core->next_round_ns = pta_min(now + pause, steer(core));
    if (now - core->sliced_ns >= SLICE_NS &&
        (core->has_news || core->ledger.agent_ns - core->ledger.agent_booked_ns > AGENT_NEWS_NS))
        pta_core_slice(core);
}

static void read_memory(struct pta_core *core)
{
    static const struct pta_metric memory = {
        "ptagent_memory_bytes",
        "Memory held by the agent: its heap, and kernel rings",
        PTA_GAUGE,
        { "kind" }
    };
    struct pta_heap_usage heap = { 0 };
    if (core->link->heap_usage)
        core->link->heap_usage(&heap);
    if (heap.refusals != core->refusals || heap.resident_bytes > heap.limit_bytes / 8 * 7)
        pta_store_shed(&core->store);
    core->store.current.totals[PTA_TOTAL_FAILED_ALLOCATIONS] += heap.refusals - core->refusals;
    core->refusals = heap.refusals;
    pta_readings_add(&core->readings, &memory, PTA_LABELS("heap"), (double)heap.resident_bytes);
    pta_readings_add(&core->readings, &memory, PTA_LABELS("rings"), (double)core->state.ring_bytes);
}

static void read_threads(struct pta_core *core)
{
    static const struct pta_metric threads = {
        "ptagent_threads", "Threads of the profiled program", PTA_GAUGE, { "state" }
    };
    const struct pta_capture_state *state = &core->state;
    pta_readings_add(&core->readings, &threads, PTA_LABELS("sampled"),
                     (double)(state->threads - state->unsampled_threads));
    pta_readings_add(&core->readings, &threads, PTA_LABELS("unsampled"),
                     (double)state->unsampled_threads);
}

void pta_core_slice(struct pta_core *core)
{
    /* Publishing may ask for fresh data in turn. */
    if (core->is_slicing)
        return;
    core->is_slicing = true;
    struct pta_store *store = &core->store;
    pta_store_collect(store);
    pta_ledger_book(&core->ledger, store, core->state.sees_kernel);
    read_memory(core);
    read_threads(core);
    pta_counters_publish(&core->counters, &core->readings);
    store->current.origin = core->origin;
    store->current.to_tsc = core->state.tsc;
    store->current.from_tsc = pta_min(store->current.from_tsc, core->state.tsc - 1);
    const struct pta_report *slice = pta_history_add(&store->history, &store->current);
    store->current.from_tsc = core->state.tsc;
    core->has_news = false;
    core->sliced_ns = pta_now_ns();

    pta_family_publish(core->family, slice, &core->readings);
    pta_readings_clear(&core->readings);
    pta_store_fit(store, pta_captures_oldest_tsc(&core->watches.captures));
    core->is_slicing = false;
}

void pta_core_refresh(struct pta_core *core)
{
    if (!core->is_slicing) {
        pta_core_round(core);
        pta_core_slice(core);
    }
}

void pta_core_read_mappings(struct pta_core *core)
{
    pta_core_round(core);
    follow_mappings(core, &(struct pta_batch){ .mappings_missed_since = core->state.tsc });
}
