#include "agent/core/budget.h"

#include "decode/base/util.h"

/* Parts of the bucket that periodic windows, and windows for a request, leave alone. */
#define TRACE_RESERVE 0.7
#define REQUEST_RESERVE 0.25
/* Beside the decode thread's part: the host's interrupt, and the capture thread's copy. */
#define SAMPLE_OVERHEAD_NS (PTA_SAMPLE_COST_NS + 6000.0)
/* Likewise for a byte of trace: opening and draining rings, and the host's slowdown. */
#define BYTE_OVERHEAD_NS 1.0
#define LOWEST_SAMPLING 0.01

static double clamp(double value, double low, double high)
{
    return value < low ? low : value > high ? high : value;
}

void pta_budget_init(struct pta_budget *budget, double share, uint64_t now_ns)
{
    double burst = share * PTA_BURST_SECONDS * (double)PTA_SECOND;
    *budget = (struct pta_budget){ .share = share,
                                   .tokens = burst,
                                   .burst = burst,
                                   .refilled_ns = now_ns,
                                   .ns_per_sample = 5000,
                                   .ns_per_byte = 5 };
}

void pta_budget_spend(struct pta_budget *budget, uint64_t now_ns, uint64_t spent_ns)
{
    double earned = (double)pta_since(now_ns, budget->refilled_ns) * budget->share;
    budget->tokens =
        clamp(budget->tokens + earned - (double)spent_ns, -budget->burst, budget->burst);
    budget->refilled_ns = now_ns;
}

/* A moving average over about `span` units. A slow batch, as when a file is first read, counts only
 * as a few times the usual: the bucket has paid for it, and it won't come again. */
static void follow(double *average, uint64_t units, uint64_t cpu_ns, double span)
{
    if (units)
        *average += (clamp((double)cpu_ns / (double)units, 0, *average * 4) - *average) *
                    clamp((double)units / span, 0, 0.5);
}

void pta_budget_note_samples(struct pta_budget *budget, uint64_t count, uint64_t cpu_ns)
{
    follow(&budget->ns_per_sample, count, cpu_ns, 500);
}

void pta_budget_note_trace(struct pta_budget *budget, uint64_t bytes, uint64_t cpu_ns)
{
    follow(&budget->ns_per_byte, bytes, cpu_ns, 4 * PTA_MIB);
}

static int64_t bytes_above(const struct pta_budget *budget, double reserve)
{
    return (int64_t)((budget->tokens - budget->burst * reserve) /
                     (budget->ns_per_byte + BYTE_OVERHEAD_NS));
}

struct pta_allowance pta_budget_allowance(const struct pta_budget *budget, uint32_t rate,
                                          bool with_trace)
{
    double wanted = budget->host_cores * rate * (budget->ns_per_sample + SAMPLE_OVERHEAD_NS) /
                    (double)PTA_SECOND;
    double granted = budget->share * (with_trace ? 0.5 : 0.8) *
                     clamp(1 + 2 * budget->tokens / budget->burst, LOWEST_SAMPLING, 1);
    return (struct pta_allowance){
        .sampling = wanted > granted ? clamp(granted / wanted, LOWEST_SAMPLING, 1) : 1,
        .trace_bytes = bytes_above(budget, TRACE_RESERVE),
        .trace_bytes_second = (uint64_t)(budget->share / 2 * (double)PTA_SECOND /
                                         (budget->ns_per_byte + BYTE_OVERHEAD_NS)),
    };
}

int64_t pta_budget_request_bytes(const struct pta_budget *budget)
{
    return bytes_above(budget, REQUEST_RESERVE);
}

bool pta_budget_is_easy(const struct pta_budget *budget)
{
    return budget->tokens >= budget->burst * TRACE_RESERVE;
}

uint64_t pta_budget_wait_ns(const struct pta_budget *budget)
{
    return budget->tokens >= 0 ? 0 : (uint64_t)(-budget->tokens / budget->share);
}
