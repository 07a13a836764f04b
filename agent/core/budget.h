/* PTAGENT_CPU_BUDGET as a token bucket, in nanoseconds of CPU. Intel PT spends only the top of the
 * bucket, which leaves the rest for requests; sampling gives way last.
 *
 * Threads: the decode thread. */
#pragma once

#include "agent/capture/capture.h"

/* The bucket holds what the budget earns in this long. */
#define PTA_BURST_SECONDS 10

struct pta_budget {
    double share; /* of one core */
    double tokens, burst;
    uint64_t refilled_ns;
    double ns_per_sample, ns_per_byte; /* what they have lately cost the decode thread */
    double host_cores;                 /* how many the host keeps busy */
};

void pta_budget_init(struct pta_budget *budget, double share, uint64_t now_ns);
/* Adds what has been earned since the last call, and takes `spent_ns` out. */
void pta_budget_spend(struct pta_budget *budget, uint64_t now_ns, uint64_t spent_ns);
void pta_budget_note_samples(struct pta_budget *budget, uint64_t count, uint64_t cpu_ns);
void pta_budget_note_trace(struct pta_budget *budget, uint64_t bytes, uint64_t cpu_ns);

/* `with_trace`: sampling must leave a part for Intel PT. */
struct pta_allowance pta_budget_allowance(const struct pta_budget *budget, uint32_t rate,
                                          bool with_trace);
/* The trace that a request may have recorded for it; 0 or less for none. */
int64_t pta_budget_request_bytes(const struct pta_budget *budget);
/* Whether the bucket is nearly full, so that nothing needs steering for now. */
bool pta_budget_is_easy(const struct pta_budget *budget);
/* How long until there are tokens for a request's next slice. */
uint64_t pta_budget_wait_ns(const struct pta_budget *budget);
