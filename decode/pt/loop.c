#include "decode/pt/loop.h"

#include <string.h>

#include "decode/pt/loop_steps.h"

#define TIP_MASK 0x1f
#define TIP_OPCODE 0x0d
#define TIP_SIZES 0x19177531U /* a digit for each form, which is quicker than a table */
#define CYC_MASK 7
#define SHORT_CYC 3
#define LONGER_CYC 7
#define LONG_TNT_OPCODE 0xa302
#define LONG_TNT_SIZE 8

/* The branches follow a leading 1. */
static struct pta_tnt tnt_of(unsigned bits)
{
    struct pta_tnt tnt = { 0 };
    memset(tnt.sides, PTA_NO_SIDE, sizeof tnt.sides);
    for (int left = 31 - __builtin_clz(bits | 1), i = 0; left--; i++) {
        tnt.sides[i] = (int8_t)((bits >> left & 1) * sizeof(uint32_t));
        tnt.paths[i] = (uint8_t)(left ? PTA_PATH_OF_TWO | (bits >> (left - 1) & 3)
                                      : PTA_PATH_OF_ONE | (bits & 1));
    }
    return tnt;
}

void pta_loop_init(struct pta_loop *loop)
{
    /* Forms without an address give 0, where there is no code. */
    static const struct pta_tip_forms forms = {
        .given = { 0, 0xffff, 0xffffffff, 0xffffffffffff, 0xffffffffffff, 0, UINT64_MAX, 0 },
        .kept = { 0, UINT64_MAX << 16, UINT64_MAX << 32, 0, UINT64_MAX << 48, 0, 0, 0 },
    };
    loop->tips = forms;
    for (unsigned bits = 0; bits < PTA_COUNT(loop->tnts); bits++)
        loop->tnts[bits] = tnt_of(bits);
}

PTA_HOT uint64_t word_at(const uint8_t *at)
{
    uint64_t word;
    memcpy(&word, at, sizeof word);
    return word;
}

/* Each place in a TNT has code of its own, which helps the CPU to predict the TNT's end.
 * Branches are taken in pairs if `sides` is the start of a struct pta_tnt. */
PTA_HOT enum pta_loop_stop take_bits(struct run *run, const int8_t *sides, bool paired)
{
    do {
        bool is_taken_already = false;
#pragma GCC unroll 6
        for (unsigned i = 0; i < PTA_TNT_BITS; i++) {
            if (is_taken_already) {
                is_taken_already = false;
                continue;
            }
            struct bit bit = { sides + i, sides[i], i == 0, paired && i + 1 < PTA_TNT_BITS };
            if (i && PTA_UNLIKELY(bit.side < 0))
                return GO_ON;
            enum pta_loop_stop stop = take_bit(run, bit);
            is_taken_already = stop == PTA_LOOP_TOOK_TWO;
            if (!is_taken_already && PTA_UNLIKELY(stop != GO_ON))
                return stop == PTA_LOOP_AT_DEFERRED_TIP ? GO_ON : stop;
        }
        sides += PTA_TNT_BITS;
    } while (run->batched && *sides >= 0);
    return GO_ON;
}

PTA_HOT bool bits_wait(const struct run *run)
{
    return *run->loop->sides >= 0;
}

PTA_HOT enum pta_loop_stop take_waiting_bits(struct run *run)
{
    if (!bits_wait(run))
        return GO_ON;
    const int8_t *sides = run->loop->sides;
    run->loop->sides = run->loop->tnts[0].sides;
    return take_bits(run, sides, false);
}

/* Leaves the branches of a long TNT waiting, if that is the next packet. */
PTA_HOT bool take_long_tnt(struct run *run)
{
    struct pta_loop *loop = run->loop;
    uint64_t packet = word_at(run->at), bits = packet >> 16;
    if ((uint16_t)packet != LONG_TNT_OPCODE || bits < 2 || run->at + LONG_TNT_SIZE > loop->end ||
        bits_wait(run))
        return false;
    int count = 63 - __builtin_clzll(bits);
    bits <<= 64 - count;
#pragma GCC unroll 8
    for (unsigned i = 0; i < PTA_LONG_TNT_BITS; i += PTA_TNT_BITS, bits <<= PTA_TNT_BITS)
        memcpy(loop->long_sides + i,
               loop->tnts[1 << PTA_TNT_BITS | bits >> (64 - PTA_TNT_BITS)].sides,
               sizeof loop->tnts->sides);
    loop->long_sides[count] = PTA_NO_SIDE;
    loop->sides = loop->long_sides;
    run->at += LONG_TNT_SIZE;
    return true;
}

PTA_HOT enum pta_loop_stop take_tip(struct run *run, size_t form)
{
    struct pta_loop *loop = run->loop;
    struct tip tip = { .end = run->at + (TIP_SIZES >> form * 4 & 0xf) };
    if (PTA_UNLIKELY(tip.end > loop->end))
        return PTA_LOOP_AT_CUT_PACKET;
    tip.address =
        (word_at(run->at + 1) & loop->tips.given[form]) | (loop->last_ip & loop->tips.kept[form]);
    tip.target = (const void *)(loop->targets + pta_target_home(tip.address, loop->target_mask));
    if (PTA_UNLIKELY(tip.target->address != tip.address)) {
        loop->target = tip.address;
        return PTA_LOOP_NO_TARGET;
    }
    return take_target(run, &tip);
}

/* Takes a CYC of one or two bytes, if there is one, and gives the byte after it. */
PTA_HOT uint32_t take_cyc(struct run *run)
{
    struct pta_loop *loop = run->loop;
    uint32_t byte = *run->at;
    if (PTA_LIKELY((byte & CYC_MASK) == loop->short_cyc)) {
        run->tsc = pta_pt_clock_steady_cyc(&loop->clock, run->tsc, byte >> 3);
        run->at++;
    } else if ((byte & CYC_MASK) == LONGER_CYC && loop->short_cyc == SHORT_CYC &&
               !(run->at[1] & 1) && run->at + 2 <= loop->end) {
        run->tsc =
            pta_pt_clock_steady_cyc(&loop->clock, run->tsc, byte >> 3 | (uint32_t)run->at[1] << 4);
        run->at += 2;
    }
    return *run->at;
}

/* Takes a one-byte CYC without a branch: after an MTC, it is hard to predict whether one comes. */
PTA_HOT void take_possible_cyc(struct run *run)
{
    uint32_t byte = *run->at, is_cyc = (byte & CYC_MASK) == run->loop->short_cyc;
    OPAQUE(is_cyc);
    run->tsc = pta_pt_clock_steady_cyc(&run->loop->clock, run->tsc, byte >> 3 & -is_cyc);
    run->at += is_cyc;
}

PTA_HOT bool take_mtc(struct run *run)
{
    struct pta_loop *loop = run->loop;
    bool with_cyc = run->style == FINE || (run->style == LISTED && loop->short_cyc == SHORT_CYC);
    uint64_t tsc = run->style == COARSE ? loop->clock.tsc : run->tsc;
    if (PTA_UNLIKELY(run->at + 2 > loop->end) ||
        PTA_UNLIKELY(!pta_pt_clock_regular_mtc(&loop->clock, tsc, run->at[1], with_cyc)))
        return false;
    run->at += 2;
    run->tsc = loop->clock.base;
    if (run->style == COARSE)
        run->tsc = pta_max(run->now, loop->clock.tsc = loop->clock.base);
    if (PTA_UNLIKELY(loop->clock.base >= loop->era_end))
        return false;
    if (run->style == FINE)
        take_possible_cyc(run);
    return true;
}

/* Takes a run of PADs at once, since its length is hard to predict. */
PTA_HOT void take_pads(struct run *run)
{
    run->at += __builtin_ctzll(word_at(run->at) | UINT64_C(1) << 63) / 8;
    run->at = run->at < run->loop->end ? run->at : run->loop->end;
}

PTA_HOT enum pta_loop_stop take_packets(struct run *run)
{
    struct pta_loop *loop = run->loop;
    enum pta_loop_stop stop = take_waiting_bits(run);
    while (PTA_LIKELY(stop == GO_ON)) {
        uint64_t byte = run->style == COARSE ? *run->at : take_cyc(run);
        if (!(byte & 1) && PTA_LIKELY(byte > 2)) {
            if (run->batched && PTA_UNLIKELY(bits_wait(run)))
                break;
            run->at++;
            stop =
                take_bits(run, (const int8_t *)loop->tnts + byte * (sizeof *loop->tnts / 2), true);
        } else if ((byte & TIP_MASK) == TIP_OPCODE) {
            stop = take_tip(run, byte >> 5);
            if (run->batched && PTA_LIKELY(stop == GO_ON))
                stop = take_waiting_bits(run);
        } else if (byte == 0 && PTA_LIKELY(run->at < loop->end)) {
            take_pads(run);
        } else if (run->batched && take_long_tnt(run)) {
            stop = take_waiting_bits(run);
        } else if (PTA_UNLIKELY(byte != PTA_MTC_OPCODE || !take_mtc(run))) {
            break;
        }
    }
    return stop;
}

PTA_HOT enum pta_loop_stop run_as(struct pta_loop *loop, enum style style, bool batched)
{
    struct run run = { .loop = loop,
                       .at = loop->at,
                       .nodes = loop->nodes,
                       .top = loop->top,
                       .node = loop->node,
                       .instructions = loop->instructions,
                       .now = loop->now,
                       .tsc = pta_max(style == COARSE ? loop->now : 0, loop->clock.tsc),
                       .style = style,
                       .batched = batched };
    loop->short_cyc = loop->clock.steady_rate ? SHORT_CYC : UINT8_MAX;
    enum pta_loop_stop result = take_packets(&run);
    loop->at = run.at;
    loop->top = run.top;
    loop->node = (uint32_t)run.node;
    loop->instructions = run.instructions;
    loop->now = run.now;
    if (style != COARSE)
        loop->clock.tsc = run.tsc;
    return result;
}

static enum pta_loop_stop run_coarse(struct pta_loop *loop)
{
    return run_as(loop, COARSE, false);
}

static enum pta_loop_stop run_fine(struct pta_loop *loop)
{
    return run_as(loop, FINE, false);
}

static enum pta_loop_stop run_coarse_batched(struct pta_loop *loop)
{
    return run_as(loop, COARSE, true);
}

static enum pta_loop_stop run_fine_batched(struct pta_loop *loop)
{
    return run_as(loop, FINE, true);
}

static enum pta_loop_stop run_listed(struct pta_loop *loop)
{
    return run_as(loop, LISTED, true);
}

pta_loop_run *pta_loop_for(bool listed, bool cyc, bool batched)
{
    if (listed)
        return run_listed;
    if (batched)
        return cyc ? run_fine_batched : run_coarse_batched;
    return cyc ? run_fine : run_coarse;
}
