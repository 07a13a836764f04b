/* Closes a span of the process's figures, and publishes it. */
#include "agent/core/agent.h"
#include "agent/family/family.h"
#include "decode/base/now.h"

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
