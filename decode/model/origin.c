#include "decode/model/origin.h"

#include "decode/base/util.h"

uint64_t pta_ticks_to_ns(const struct pta_timebase *timebase, uint64_t ticks)
{
    return pta_scale(ticks, PTA_SECOND, timebase->tsc_hz);
}

uint64_t pta_ns_to_ticks(const struct pta_timebase *timebase, uint64_t ns)
{
    return pta_scale(ns, timebase->tsc_hz, PTA_SECOND);
}

int64_t pta_time_ns(const struct pta_timebase *timebase, uint64_t tsc)
{
    if (tsc < timebase->tsc_start)
        return -(int64_t)pta_ticks_to_ns(timebase, timebase->tsc_start - tsc);
    return (int64_t)pta_ticks_to_ns(timebase, tsc - timebase->tsc_start);
}

void pta_origin_merge(struct pta_origin *to, const struct pta_origin *from)
{
    struct pta_origin other = *from;
    if (!to->program[0] && (from->program[0] || !to->source)) {
        other = *to;
        *to = *from;
    }
    if (other.source && (!to->source || other.source < to->source))
        to->source = other.source;
    if (!to->timebase.tsc_hz)
        to->timebase = other.timebase;
    to->has_calls |= other.has_calls;
    to->has_samples |= other.has_samples;
    to->has_call_time |= other.has_call_time;
    to->resolution_ns = pta_max(to->resolution_ns, other.resolution_ns);
    to->sample_period_ns = pta_max(to->sample_period_ns, other.sample_period_ns);
}

/* The sum wraps on purpose: `zero` may stand for a negative number. */
uint64_t pta_perf_time_from_tsc(const struct pta_perf_time *time, uint64_t tsc)
{
    return time->zero + (uint64_t)((unsigned __int128)tsc * time->mult >> time->shift);
}

uint64_t pta_perf_time_to_tsc(const struct pta_perf_time *time, uint64_t ns)
{
    return pta_scale(ns - time->zero, UINT64_C(1) << time->shift, time->mult);
}

uint64_t pta_perf_time_hz(const struct pta_perf_time *time)
{
    return pta_scale(PTA_SECOND, UINT64_C(1) << time->shift, time->mult);
}
