/* The time that timing packets give, to the tick as libipt computes it from one PSB on.
 * Plain data. */
#pragma once

#include "decode/pt/packets.h"

/* Fraction bits of ticks_per_cycle. */
#define PTA_CYCLE_SHIFT 8

struct pta_pt_clock {
    uint64_t tsc;
    uint64_t base, fine;      /* the TSC at the last MTC, and the ticks counted from CYC since */
    uint64_t ticks_per_cycle; /* 0 while unknown */
    uint64_t cycles;          /* since calibration_ctc */
    uint64_t mtc_ticks;       /* of one MTC period; 0 if unknown */
    uint32_t ctc, cyc_ctc, calibration_ctc; /* crystal counts: now, at the last CYC, and so on */
    uint32_t numerator, denominator;
    uint8_t period;
    bool has_tsc, has_tma, has_mtc, calibrating, lost_cyc;
};

struct pta_pt_clock pta_pt_clock_start(const struct pta_pt_config *config);
/* Takes any packet. False if libipt would refuse it, or if it is too odd to follow. */
bool pta_pt_clock_update(struct pta_pt_clock *clock, const struct pta_pt_config *config,
                         const struct pt_packet *packet, bool in_header);
void pta_pt_clock_mtc(struct pta_pt_clock *clock, uint8_t payload);
void pta_pt_clock_cyc(struct pta_pt_clock *clock, uint64_t cycles);

/* Whether a CYC just adds its cycles times ticks_per_cycle. */
static inline bool pta_pt_clock_is_steady(const struct pta_pt_clock *clock)
{
    return clock->ticks_per_cycle && (clock->fine || clock->ctc == clock->cyc_ctc);
}
