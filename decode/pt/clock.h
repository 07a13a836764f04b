/* The time that timing packets give, to the tick as libipt computes it from one PSB on.
 * Plain data. */
#pragma once

#include "decode/calls/hints.h"
#include "decode/pt/packets.h"

/* Fraction bits of ticks_per_cycle. */
#define PTA_CYCLE_SHIFT 8

struct pta_pt_clock {
    uint64_t tsc;
    uint64_t base;            /* the TSC at the last MTC */
    uint64_t ticks_per_cycle; /* 0 while unknown */
    uint64_t steady_rate;     /* the same, while a CYC does nothing but add its ticks; else 0 */
    uint64_t cycles;          /* since calibration_ctc */
    uint64_t mtc_ticks;       /* of one MTC period; 0 if unknown */
    uint32_t ctc, cyc_ctc, calibration_ctc; /* crystal counts: now, at the last CYC, and so on */
    uint32_t ctc_step, ctc_mask;
    uint32_t scaled_mtc_ticks; /* with the fraction bits of ticks_per_cycle; 0 if too large */
    uint32_t numerator, denominator;
    uint32_t regular_mtc; /* the payload of a next MTC that needs no special care; else none */
    uint8_t period;
    bool has_tsc, has_tma, has_mtc, calibrating, lost_cyc;
    bool rewinds; /* an MTC of unknown length has dropped the cycles counted since `base` */
};

struct pta_pt_clock pta_pt_clock_start(const struct pta_pt_config *config);
/* Takes any packet. False if libipt would refuse it, or if it is too odd to follow. */
bool pta_pt_clock_update(struct pta_pt_clock *clock, const struct pta_pt_config *config,
                         const struct pt_packet *packet, bool in_header);

/* The ticks counted from CYC packets since the last MTC. */
static inline uint64_t pta_pt_clock_fine(const struct pta_pt_clock *clock)
{
    return clock->rewinds ? 0 : clock->tsc - clock->base;
}

/* After an overflow, the length of a cycle must be learnt anew. */
void pta_pt_clock_forget_rate(struct pta_pt_clock *clock);
void pta_pt_clock_mtc(struct pta_pt_clock *clock, uint8_t payload);
void pta_pt_clock_cyc(struct pta_pt_clock *clock, uint64_t cycles);

/* The usual cases of those two, for a caller that keeps clock->tsc in a register. */

/* Needs a steady_rate. Returns the new time. */
static inline uint64_t pta_pt_clock_steady_cyc(struct pta_pt_clock *clock, uint64_t tsc,
                                               uint64_t cycles)
{
    clock->cycles += cycles;
    return tsc + (cycles * clock->steady_rate >> PTA_CYCLE_SHIFT);
}

/* The next MTC in a run of them, either with or without CYCs in between. False, with nothing done,
 * for any other; the new time is clock->base. */
PTA_HOT bool pta_pt_clock_regular_mtc(struct pta_pt_clock *clock, uint64_t tsc, uint8_t payload,
                                      bool with_cyc)
{
    uint32_t ctc = clock->ctc + clock->ctc_step;
    if (PTA_UNLIKELY(payload != clock->regular_mtc))
        return false;
    if (with_cyc) {
        if (PTA_UNLIKELY(tsc == clock->base || clock->calibration_ctc != clock->ctc ||
                         clock->cycles - 1 >= clock->scaled_mtc_ticks))
            return false;
        clock->steady_rate = clock->ticks_per_cycle =
            clock->scaled_mtc_ticks / (uint32_t)clock->cycles;
        clock->cycles = 0;
        clock->cyc_ctc = clock->calibration_ctc = ctc & clock->ctc_mask;
    } else if (PTA_UNLIKELY(tsc != clock->base || clock->cycles)) {
        return false;
    } else {
        clock->steady_rate = 0;
    }
    clock->base += clock->mtc_ticks;
    clock->ctc = ctc & clock->ctc_mask;
    clock->regular_mtc = (uint8_t)(payload + 1);
    return true;
}
