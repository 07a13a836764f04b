#include "agent/watch/matcher.h"

#include "decode/base/util.h"

void pta_matcher_arm(struct pta_matcher *matcher, uint64_t tsc)
{
    matcher->armed_tsc = tsc;
    matcher->outermost_sp = 0;
    matcher->before = matcher->last;
}

void pta_matcher_disarm(struct pta_matcher *matcher)
{
    matcher->untimed += matcher->depth;
    matcher->depth = matcher->armed_tsc = 0;
}

/* Calls below this place on the stack have been left by a longjmp or an exception. */
static void abandon_below(struct pta_matcher *matcher, uint64_t sp)
{
    for (; matcher->depth && matcher->open[matcher->depth - 1].sp < sp; matcher->depth--)
        matcher->untimed++;
}

static bool is_open_at(const struct pta_matcher *matcher, uint64_t sp)
{
    return matcher->depth && matcher->open[matcher->depth - 1].sp == sp;
}

static void note(struct pta_matcher *matcher, struct pta_hit hit)
{
    matcher->last = hit;
    matcher->outermost_sp = pta_max(matcher->outermost_sp, hit.sp);
}

bool pta_matcher_enter(struct pta_matcher *matcher, struct pta_hit hit)
{
    abandon_below(matcher, hit.sp);
    if (matcher->loops_to_entry && is_open_at(matcher, hit.sp))
        return false;
    abandon_below(matcher, hit.sp + 1);
    note(matcher, hit);
    if (matcher->depth < PTA_COUNT(matcher->open))
        matcher->open[matcher->depth++] = hit;
    else
        matcher->untimed++;
    return true;
}

bool pta_matcher_exit(struct pta_matcher *matcher, struct pta_hit hit,
                      struct pta_matched_call *call)
{
    abandon_below(matcher, hit.sp);
    bool is_timed = is_open_at(matcher, hit.sp);
    if (!is_timed && hit.tsc < matcher->armed_tsc) {
        matcher->last = matcher->before = hit;
        return false;
    }
    bool is_bounded = matcher->armed_tsc && hit.sp > matcher->outermost_sp;
    note(matcher, hit);
    if (is_timed) {
        uint64_t start = matcher->open[--matcher->depth].tsc;
        *call = (struct pta_matched_call){ start, start, pta_max(start, hit.tsc) };
    } else if (is_bounded) {
        /* A hit further down the stack may have been inside this very call. */
        uint64_t earliest = matcher->before.sp >= hit.sp ? matcher->before.tsc : 0;
        *call = (struct pta_matched_call){ matcher->armed_tsc,
                                           pta_min(earliest, matcher->armed_tsc - 1), hit.tsc };
    }
    return is_timed || is_bounded;
}
