/* The inner loop: TNT, TIP, MTC and CYC packets, through the graph. Nearly all of a trace passes
 * here, so it parses by itself and calls no function, which lets its state stay in registers. For
 * anything out of the ordinary it returns, to be resumed. Private to this folder. */
#pragma once

#include "decode/pt/clock.h"
#include "decode/pt/graph.h"

#define PTA_MTC_OPCODE 0x59
#define PTA_TNT_BITS 6
#define PTA_LONG_TNT_BITS 47
#define PTA_NO_SIDE (-1)

/* The branches of a short TNT, the oldest first. */
struct pta_tnt {
    int8_t sides[8];  /* the offset of a successor among a node's; PTA_NO_SIDE ends them */
    uint8_t paths[8]; /* that branch and the next, if there is one */
};

enum pta_loop_stop {
    PTA_LOOP_AT_PACKET, /* at the end, or at a packet that it doesn't take */
    PTA_LOOP_AT_CUT_PACKET,
    PTA_LOOP_AT_NODE,   /* which is unseen, or can't be taken in the plain way */
    PTA_LOOP_NO_TARGET, /* at `target` */
    PTA_LOOP_OUTLIER,   /* a call lies outside its histogram; all else is done */
    /* Within the loop only. */
    PTA_LOOP_AT_DEFERRED_TIP,
    PTA_LOOP_TOOK_TWO,
};

/* By the high bits of a TIP: which bits of the address it gives, and which it keeps. */
struct pta_tip_forms {
    uint64_t given[8], kept[8];
};

struct pta_loop {
    /* Only a PSB or zeroes may lie at `end`: packets of one byte are taken without a check. */
    const uint8_t *at, *end;
    const int8_t *sides; /* what is left of the last TNT */
    uint32_t node, target_mask;
    const char *nodes, *targets;
    uint64_t last_ip, target;
    uint64_t now; /* of the last packet used */
    uint64_t era_end, spent;
    uint64_t instructions, calls;
    /* The calls above the floor are plain, and have a node in place of their return address. Those
     * above `compressible` stand in for the top of the CPU's return stack. */
    struct pta_call *top, *last, *floor, *compressible;
    bool returned_by_tip;
    uint32_t short_cyc; /* the low bits of a one-byte CYC; none while the clock isn't steady */
    struct pta_row *rows;
    struct pta_figures *figures;
    struct pta_listener *listener;
    struct pta_pt_clock clock;
    struct pta_row *outlier;
    uint64_t outlier_ticks;
    struct pta_tip_forms tips;
    int8_t long_sides[PTA_LONG_TNT_BITS + 9]; /* filled eight at a time */
    struct pta_tnt tnts[2 << PTA_TNT_BITS];   /* by the high seven bits of a TNT */
};

typedef enum pta_loop_stop pta_loop_run(struct pta_loop *loop);

void pta_loop_init(struct pta_loop *loop);
/* The loop is compiled for each kind of trace, so that none pays for another's packets. Batched
 * traces have long TNTs or deferred TIPs. */
pta_loop_run *pta_loop_for(bool listed, bool cyc, bool batched);
