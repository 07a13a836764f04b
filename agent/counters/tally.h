/* A count that is scaled for the time in which its event waited for the PMU. Any thread. */
#pragma once

#include "decode/base/util.h"

/* A shorter run is too little to stand for a long wait. */
#define PTA_TELLING_RUN_NS (10 * PTA_MILLISECOND)

/* What an event gained between two readings. */
struct pta_gain {
    uint64_t value, enabled_ns, running_ns;
};

/* Zero is empty. */
struct pta_tally {
    uint64_t count;
    uint64_t running_ns;      /* 0: it was never measured */
    struct pta_gain unscaled; /* in `count` as it was read */
};

/* Each stretch is scaled by its own share, as the rate and the share both change. */
static inline void pta_tally_add(struct pta_tally *tally, const struct pta_gain *gain)
{
    struct pta_gain *stretch = &tally->unscaled;
    tally->count += gain->value;
    tally->running_ns += gain->running_ns;
    stretch->value += gain->value;
    stretch->enabled_ns += gain->enabled_ns;
    stretch->running_ns += gain->running_ns;
    if (stretch->running_ns < pta_min(stretch->enabled_ns / 4, PTA_TELLING_RUN_NS))
        return;
    uint64_t waited_ns = pta_since(stretch->enabled_ns, stretch->running_ns);
    tally->count += pta_scale(stretch->value, waited_ns, stretch->running_ns);
    *stretch = (struct pta_gain){ 0 };
}
