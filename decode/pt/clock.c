#include "decode/pt/clock.h"

#include "decode/base/util.h"

#define NO_PAYLOAD UINT32_MAX
#define MTC_BITS 8
#define TMA_BITS 16
#define TMA_MASK ((1U << TMA_BITS) - 1)

struct pta_pt_clock pta_pt_clock_start(const struct pta_pt_config *config)
{
    struct pta_pt_clock clock = { .period = config->mtc_period & 0xf, .regular_mtc = NO_PAYLOAD };
    if (config->tsc && config->tsc_art_numerator && config->tsc_art_denominator) {
        clock.numerator = config->tsc_art_numerator;
        clock.denominator = config->tsc_art_denominator;
        clock.mtc_ticks = ((uint64_t)clock.numerator << clock.period) / clock.denominator;
    }
    if (clock.mtc_ticks << PTA_CYCLE_SHIFT <= UINT32_MAX)
        clock.scaled_mtc_ticks = (uint32_t)(clock.mtc_ticks << PTA_CYCLE_SHIFT);
    clock.ctc_step = 1U << clock.period;
    clock.ctc_mask = (clock.ctc_step << MTC_BITS) - 1;
    return clock;
}

static uint64_t ticks_between(const struct pta_pt_clock *clock, uint32_t from_ctc, uint32_t to_ctc)
{
    uint64_t crystal = (to_ctc - from_ctc) & clock->ctc_mask;
    return crystal == clock->ctc_step ? clock->mtc_ticks
                                      : crystal * clock->numerator / clock->denominator;
}

static void calibrate(struct pta_pt_clock *clock, uint32_t ctc)
{
    if (clock->calibrating && !clock->cycles)
        return;
    if (clock->calibrating && clock->numerator)
        clock->ticks_per_cycle =
            (ticks_between(clock, clock->calibration_ctc, ctc) << PTA_CYCLE_SHIFT) / clock->cycles;
    clock->calibrating = true;
    clock->calibration_ctc = ctc;
    clock->cycles = 0;
}

static bool is_steady(const struct pta_pt_clock *clock)
{
    return pta_pt_clock_fine(clock) || clock->ctc == clock->cyc_ctc;
}

void pta_pt_clock_mtc(struct pta_pt_clock *clock, uint8_t payload)
{
    uint32_t ctc = (uint32_t)payload << clock->period, last = clock->ctc;
    calibrate(clock, ctc);
    clock->steady_rate = 0;
    clock->regular_mtc = NO_PAYLOAD;
    if (!clock->has_tma)
        return;
    if (pta_pt_clock_fine(clock) || clock->lost_cyc || !clock->has_mtc)
        clock->cyc_ctc = ctc;
    if (!clock->has_mtc) {
        /* The TMA lacked the high bits: take the nearest earlier count that fits it. */
        uint32_t high = (ctc & ~TMA_MASK) - ((ctc & TMA_MASK) < last ? TMA_MASK + 1 : 0);
        last |= high & clock->ctc_mask;
    }
    clock->has_mtc = true;
    clock->lost_cyc = false;
    clock->ctc = ctc;
    clock->rewinds = !clock->numerator;
    if (clock->rewinds)
        return;
    clock->tsc = clock->base += ticks_between(clock, last, ctc);
    clock->regular_mtc = (uint8_t)(payload + 1);
    clock->steady_rate = is_steady(clock) ? clock->ticks_per_cycle : 0;
}

void pta_pt_clock_cyc(struct pta_pt_clock *clock, uint64_t cycles)
{
    clock->cycles += cycles;
    if (!clock->ticks_per_cycle) {
        clock->lost_cyc = true;
        clock->regular_mtc = NO_PAYLOAD;
        return;
    }
    if (!is_steady(clock)) {
        if (!clock->numerator)
            return;
        /* Some of these cycles belong to earlier MTC periods. */
        uint64_t earlier = ticks_between(clock, clock->cyc_ctc, clock->ctc) << PTA_CYCLE_SHIFT;
        cycles = pta_since(cycles, earlier / clock->ticks_per_cycle);
    }
    clock->tsc = (clock->rewinds ? clock->base : clock->tsc) +
                 (cycles * clock->ticks_per_cycle >> PTA_CYCLE_SHIFT);
    clock->rewinds = false;
    clock->steady_rate = is_steady(clock) ? clock->ticks_per_cycle : 0;
}

static bool apply_tma(struct pta_pt_clock *clock, const struct pt_packet_tma *tma)
{
    if (!clock->has_tsc || clock->has_tma)
        return false;
    clock->has_tma = true;
    clock->has_mtc = clock->period + MTC_BITS <= TMA_BITS;
    clock->base -= tma->fc;

    clock->ctc = clock->cyc_ctc = tma->ctc & clock->ctc_mask;
    return true;
}

void pta_pt_clock_forget_rate(struct pta_pt_clock *clock)
{
    clock->calibrating = false;
    clock->steady_rate = clock->ticks_per_cycle = clock->cycles = 0;
    clock->regular_mtc = NO_PAYLOAD;
}

static bool apply_cbr(struct pta_pt_clock *clock, const struct pta_pt_config *config, uint8_t ratio,
                      bool in_header)
{
    if (!in_header)
        pta_pt_clock_forget_rate(clock);
    if (ratio && config->nominal_ratio)
        clock->ticks_per_cycle = ((uint64_t)config->nominal_ratio << PTA_CYCLE_SHIFT) / ratio;
    return ratio != 0;
}

bool pta_pt_clock_update(struct pta_pt_clock *clock, const struct pta_pt_config *config,
                         const struct pt_packet *packet, bool in_header)
{
    if (!config->tsc)
        return packet->type != ppt_tsc && packet->type != ppt_tma;
    if (packet->type == ppt_tsc || packet->type == ppt_tma || packet->type == ppt_cbr) {
        clock->steady_rate = 0;
        clock->regular_mtc = NO_PAYLOAD;
    }
    switch (packet->type) {
    case ppt_tsc:
        if (in_header && clock->has_tsc)
            return false;
        clock->tsc = clock->base = pta_full_tsc(config, packet->payload.tsc.tsc);
        clock->ctc = 0;
        clock->has_tsc = true;
        clock->has_tma = clock->has_mtc = clock->lost_cyc = clock->rewinds = false;
        return true;
    case ppt_tma:
        return apply_tma(clock, &packet->payload.tma);
    case ppt_cbr:
        return apply_cbr(clock, config, packet->payload.cbr.ratio, in_header);
    case ppt_mtc:
        pta_pt_clock_mtc(clock, packet->payload.mtc.ctc);
        return true;
    case ppt_cyc:
        pta_pt_clock_cyc(clock, packet->payload.cyc.value);
        return true;
    default:
        return true;
    }
}
