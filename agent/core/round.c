/* The decode thread's periodic work: from captured items to published slices. */
#include "agent/core/agent.h"
#include "agent/family/family.h"
#include "decode/base/now.h"

#define BUSY_ROUND_NS (250 * PTA_MILLISECOND)
#define IDLE_ROUND_NS PTA_SECOND
/* Where threads can only be found by looking, rounds come this many times as often. */
#define POLLING_FACTOR 4
/* A calm host's new thread is noticed by CPU time that no timer accounts for; one thread's timer is
 * never this far behind. That is checked after one part in CALM_POLL_PARTS of the calm so far. */
#define UNTIMED_TOLERANCE_NS ((int64_t)(25 * PTA_MILLISECOND))
#define CALM_POLL_PARTS 32
#define SLICE_NS (900 * PTA_MILLISECOND)
/* The clocks of the process and of our threads aren't read at one instant. */
#define CLOCK_NOISE_NS (50 * PTA_MICROSECOND)
/* While the host is idle, our own time is published in pieces of this size. */
#define AGENT_NEWS_NS (5 * PTA_MILLISECOND)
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

/* Waking costs more than many samples do, so where nothing needs a quick reaction, one round a
 * second does all the looking. */
static bool is_calm(const struct pta_core *core)
{
    return core->state.unchanged_ns >= PTA_CALM_AFTER_NS &&
           core->state.source != PTA_SOURCE_INTEL_PT && !core->watches.count &&
           pta_budget_is_easy(&core->budget);
}

static void plan_wake(struct pta_core *core, uint64_t now, bool host_ran)
{
    struct pta_tempo *tempo = &core->tempo;
    bool polls = core->state.needs_polling;
    uint64_t pause = (host_ran ? BUSY_ROUND_NS : IDLE_ROUND_NS) / (polls ? POLLING_FACTOR : 1);
    uint64_t due = now + pause;
    tempo->is_calm = is_calm(core);
    if (tempo->is_calm) {
        uint64_t poll = pta_min(core->state.unchanged_ns / CALM_POLL_PARTS, BUSY_ROUND_NS);
        uint64_t last =
            core->has_news ? pta_min(tempo->looked_ns, core->sliced_ns) : tempo->looked_ns;
        due = polls ? now + pta_max(pause, poll) : last + IDLE_ROUND_NS;
    }
    core->next_wake_ns = pta_min(due, steer(core));
}

/* Without `look`, it only takes in what is waiting. */
static void run_round(struct pta_core *core, bool look)
{
    pta_core_pay(core);
    bool host_ran = pta_ledger_read_host(&core->ledger, core->link) > CLOCK_NOISE_NS;
    core->tempo.ran_unseen |= host_ran;
    if (look && core->state.needs_polling)
        core->tempo.untimed_ns = pta_capture_untimed_ns(&core->capture);
    pta_watches_read_mail(&core->watches, &core->link->mailbox);
    pta_watches_collect(&core->watches);
    struct pta_batch batch;
    pta_capture_take(&core->capture, look && core->tempo.ran_unseen, &batch, &core->state);
    struct pta_report *current = &core->store.current;
    core->has_news |= host_ran || batch.first;
    /* A slice doesn't stretch back over idle time, or it would seem to be older than it is. */
    if (!core->has_news)
        current->from_tsc = core->state.tsc;

    bool has_code = pta_core_follow_mappings(core, &batch, look);
    if (take_in(core, &batch) || has_code)
        pta_watches_follow_code(&core->watches);
    if (look) {
        batch.totals[PTA_TOTAL_HOST_COST_NS] +=
            pta_counters_round(&core->counters, core->tempo.ran_unseen);
        core->tempo.ran_unseen = false;
        core->tempo.looked_ns = pta_now_ns();
    }
    for (size_t i = 0; i < PTA_TOTAL_COUNT; i++)
        current->totals[i] += batch.totals[i];
    uint64_t now = pta_now_ns();
    pta_budget_spend(&core->budget, now, batch.totals[PTA_TOTAL_HOST_COST_NS]);
    if (core->has_news)
        pta_core_pay(core);
    follow_load(core, now);
    note_origin(core);

    if (now - core->sliced_ns >= SLICE_NS &&
        (core->has_news || core->ledger.agent_ns - core->ledger.agent_booked_ns > AGENT_NEWS_NS))
        pta_core_slice(core);
    plan_wake(core, now, host_ran);
}

void pta_core_round(struct pta_core *core)
{
    run_round(core, true);
}

void pta_core_wake(struct pta_core *core)
{
    const struct pta_tempo *tempo = &core->tempo;
    run_round(core, !tempo->is_calm || pta_now_ns() - tempo->looked_ns >= SLICE_NS ||
                        (core->state.needs_polling &&
                         pta_capture_untimed_ns(&core->capture) - tempo->untimed_ns >
                             UNTIMED_TOLERANCE_NS));
}

void pta_core_refresh(struct pta_core *core)
{
    if (!core->is_slicing) {
        pta_core_round(core);
        pta_core_slice(core);
    }
}
