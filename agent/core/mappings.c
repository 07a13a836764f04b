/* Reads the process's mappings where no records tell of them, or some were missed. */
#include <sys/resource.h>

#include "agent/core/agent.h"
#include "decode/base/now.h"
#include "decode/symbols/maps.h"

/* Rereading takes at most one part in this many of a core. */
#define MAPPINGS_THRIFT 1000

static long faults_of_other_threads(void)
{
    struct rusage own = { 0 }, all = { 0 };
    getrusage(RUSAGE_THREAD, &own);
    getrusage(RUSAGE_SELF, &all);
    return all.ru_minflt + all.ru_majflt - own.ru_minflt - own.ru_majflt;
}

/* No new code runs without a page fault, and their count is far cheaper to read than the mappings.
 * If there was none, the last reading still holds, and a later change is dated from now. */
static bool may_have_run_new_code(struct pta_core *core)
{
    uint64_t now = pta_now_tsc();
    if (!core->mappings.read_tsc || faults_of_other_threads() != core->mappings.faults)
        return true;
    core->mappings.read_tsc = now;
    return false;
}

static bool may_have_changed(struct pta_core *core, const struct pta_batch *batch, bool look)
{
    if (!core->state.needs_polling || (!batch->first && !core->watches.count))
        return false;
    /* A stack also ends early at a caller in unknown code. */
    look |= core->store.current.totals[PTA_TOTAL_TRUNCATED_STACKS] != 0;
    return pta_store_lacks_mapping(&core->store, batch) ||
           (look && pta_now_ns() >= core->mappings.next_ns && may_have_run_new_code(core));
}

bool pta_core_follow_mappings(struct pta_core *core, const struct pta_batch *batch, bool look)
{
    uint64_t since = batch->mappings_missed_since;
    if (!since && may_have_changed(core, batch, look))
        since = core->mappings.read_tsc;
    if (!since)
        return false;
    uint64_t cpu = pta_clock_ns(CLOCK_THREAD_CPUTIME_ID);
    bool is_first = !core->mappings.read_tsc;
    core->mappings.read_tsc = pta_now_tsc();
    core->mappings.faults = faults_of_other_threads();
    uint64_t era = pta_space_era(core->store.space, UINT64_MAX, NULL);
    pta_space_map_self(core->store.space, is_first ? 0 : since, core->link->is_core_code);
    /* A host that swaps one library for another must be followed closely. */
    if (era != pta_space_era(core->store.space, UINT64_MAX, NULL)) {
        pthread_mutex_lock(&core->capture.lock);
        pta_capture_note_change(&core->capture);
        pthread_mutex_unlock(&core->capture.lock);
        core->state.unchanged_ns = 0;
    }
    cpu = pta_clock_ns(CLOCK_THREAD_CPUTIME_ID) - cpu;
    core->mappings.next_ns = pta_now_ns() + (is_first ? 0 : cpu * MAPPINGS_THRIFT);
    return true;
}

void pta_core_read_mappings(struct pta_core *core)
{
    pta_core_round(core);
    pta_core_follow_mappings(core, &(struct pta_batch){ .mappings_missed_since = core->state.tsc },
                             true);
}
