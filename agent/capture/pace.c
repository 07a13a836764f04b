/* Lowers the sampling rate. A new period would reach none of the events that threads inherited, so
 * perf samples at the full rate for a part of each cycle; timers simply slow down. */
#include "agent/capture/capture.h"
#include "agent/timer/timer.h"
#include "decode/base/now.h"

/* Not a round number, to stay out of step with the host's own cycles. */
#define SHORTEST_CYCLE_NS (317 * PTA_MILLISECOND)
/* Switching takes at most one part in this many of a core. */
#define SWITCH_THRIFT 1000

static bool is_any_wanted(const struct pta_threads *threads)
{
    if (threads->plan.choice != PTA_NOT_CHOSEN)
        return true;
    pta_array_each (thread, &threads->all)
        if ((*thread)->selected)
            return true;
    return false;
}

static void switch_sampler(struct pta_capture *capture, bool on)
{
    if (!pta_sampler_is_open(&capture->sampler) || capture->sampler.attr.disabled == !on)
        return;
    uint64_t cpu = pta_clock_ns(CLOCK_THREAD_CPUTIME_ID);
    /* Trace can't be decoded without the records of what is mapped meanwhile. */
    if (!on)
        pta_windows_end_all(capture);
    pta_sampler_switch(&capture->sampler, on);
    capture->switch_cost_ns = pta_clock_ns(CLOCK_THREAD_CPUTIME_ID) - cpu;
    if (on) {
        pta_batch_miss_mappings(&capture->batch, capture->off_tsc);
        capture->needs_scan = true;
        pta_array_each (thread, &capture->threads.all)
            (*thread)->name_read_tsc = 0;
    }
}

uint64_t pta_capture_pace(struct pta_capture *capture)
{
    uint64_t now = pta_now_ns(), next = UINT64_MAX;
    bool wanted = is_any_wanted(&capture->threads), resting = !wanted;
    if (wanted && capture->duty < 1) {
        uint64_t cycle = pta_max(SHORTEST_CYCLE_NS, capture->switch_cost_ns * SWITCH_THRIFT);
        if (now - capture->cycle_start_ns >= cycle)
            capture->cycle_start_ns = now;
        uint64_t rest_at = capture->cycle_start_ns + (uint64_t)((double)cycle * capture->duty);
        resting = now >= rest_at;
        next = resting ? capture->cycle_start_ns + cycle : rest_at;
    }
    if (resting != capture->resting) {
        pta_capture_drain_records(capture);
        capture->off_tsc = resting ? capture->drained_tsc : capture->off_tsc;
        capture->resting = resting;
    }
    switch_sampler(capture, !resting || pta_windows_any_continuous(capture));

    uint32_t rate = (uint32_t)pta_max(1, (uint64_t)(capture->link->settings.rate * capture->duty));
    rate = wanted ? rate : 0;
    if (capture->timer && rate != capture->timer_rate)
        pta_timer_set_rate(capture->timer, rate);
    capture->timer_rate = rate;
    return pta_sampler_is_open(&capture->sampler) ? next : UINT64_MAX;
}

uint64_t pta_capture_steer(struct pta_capture *capture, const struct pta_allowance *allowance)
{
    pthread_mutex_lock(&capture->lock);
    /* A sample's weight must match the cycle it was taken in, and each change has a cost. */
    double change = allowance->sampling / capture->duty;
    bool between_cycles =
        capture->duty >= 1 || capture->resting || !pta_sampler_is_open(&capture->sampler);
    if (between_cycles && (change < 0.9 || change > 1.1 || allowance->sampling >= 1)) {
        if (capture->duty >= 1)
            capture->cycle_start_ns = pta_now_ns();
        capture->duty = allowance->sampling;
    }
    uint64_t next = pta_capture_pace(capture);
    capture->windows.credit = allowance->trace_bytes;
    capture->windows.affordable_rate = allowance->trace_bytes_second;
    pta_windows_deal(capture);
    pthread_mutex_unlock(&capture->lock);
    return next;
}
