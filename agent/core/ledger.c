#include "agent/core/ledger.h"

#include <sys/resource.h>

#include "decode/base/now.h"

/* Samples run ahead of the clock when they are weighted up, or when a hypervisor steals time. They
 * may owe this much, to be repaid from later time without samples. */
#define LARGEST_DEBT_NS ((int64_t)(20 * PTA_SECOND))

uint64_t pta_ledger_read_agent(struct pta_ledger *ledger, const struct pta_link *link)
{
    uint64_t used = 0;
    for (size_t i = 0; i < PTA_AGENT_THREADS; i++) {
        pid_t tid = link->agent_tids[i];
        uint64_t cpu = tid > 0 ? pta_clock_ns(pta_thread_clock(tid)) : 0;
        if (!cpu)
            continue;
        used += pta_since(cpu, tid == ledger->threads[i].tid ? ledger->threads[i].cpu_ns : 0);
        ledger->threads[i].tid = tid;
        ledger->threads[i].cpu_ns = cpu;
    }
    ledger->agent_ns += used;
    return used;
}

uint64_t pta_ledger_read_host(struct pta_ledger *ledger, const struct pta_link *link)
{
    uint64_t process = pta_since(pta_clock_ns(CLOCK_PROCESS_CPUTIME_ID), link->cpu_at_start_ns);
    uint64_t used = pta_since(pta_since(process, ledger->agent_ns), ledger->host_ns);
    ledger->host_ns += used;
    return used;
}

/* What the host spent in the kernel since the last call. */
static uint64_t read_system_time(struct pta_ledger *ledger)
{
    struct rusage usage;
    if (getrusage(RUSAGE_SELF, &usage) != 0)
        return 0;
    uint64_t system = (uint64_t)usage.ru_stime.tv_sec * PTA_SECOND +
                      (uint64_t)usage.ru_stime.tv_usec * PTA_MICROSECOND;
    uint64_t used = pta_since(system, ledger->system_booked_ns);
    ledger->system_booked_ns += used;
    return used;
}

void pta_ledger_book(struct pta_ledger *ledger, struct pta_store *store, bool sees_kernel)
{
    uint64_t *totals = store->current.totals, agent = ledger->agent_ns - ledger->agent_booked_ns;
    totals[PTA_TOTAL_CPU_NS] += ledger->host_ns - ledger->host_booked_ns;
    totals[PTA_TOTAL_AGENT_CPU_NS] += agent;
    ledger->host_booked_ns = ledger->host_ns;
    ledger->agent_booked_ns = ledger->agent_ns;
    pta_store_add_unsampled(store, "[ptagent]", agent);

    int64_t missing = (int64_t)(ledger->host_ns - store->sampled_ns) - ledger->unsampled_ns;
    if (missing < -LARGEST_DEBT_NS)
        ledger->unsampled_ns += missing + LARGEST_DEBT_NS;
    uint64_t system = sees_kernel ? 0 : read_system_time(ledger);
    if (missing <= 0)
        return;
    uint64_t kernel = pta_min((uint64_t)missing, system);
    pta_store_add_unsampled(store, "[kernel]", kernel);
    pta_store_add_unsampled(store, "[unsampled]", (uint64_t)missing - kernel);
    ledger->unsampled_ns += missing;
}
