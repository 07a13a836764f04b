/* The inner loop: TNT, TIP, MTC and CYC packets, through the graph. Nearly all of a trace passes
 * here, so it parses by itself and calls no function, which lets its state stay in registers. For
 * anything out of the ordinary it returns, to be resumed. Private to this folder. */
#pragma once

#include "decode/pt/clock.h"
#include "decode/pt/graph.h"

#define PTA_MTC_OPCODE 0x59
/* Must be readable from any byte before the end: a CYC of two bytes, and the longest TIP. */
#define PTA_LONGEST_STEP 11

/* The bit that ends a TNT's branches, once they are all shifted out before it. */
#define PTA_NO_BITS (1U << 31)

enum pta_loop_stop {
    PTA_LOOP_AT_PACKET, /* at the end, or at a packet that it doesn't take */
    PTA_LOOP_AT_NODE,   /* which is new, or is for the general engine */
    PTA_LOOP_NO_TARGET, /* at `target` */
    PTA_LOOP_OUTLIER,   /* a call lies outside its histogram; all else is done */
    PTA_LOOP_UNUSUAL,   /* the stack can't take the next step in the plain way */
};

struct pta_loop {
    const uint8_t *at, *end;
    uint32_t bits; /* what is left of the TNT before `at`, the oldest branch highest */
    uint32_t node, target_mask;
    const char *nodes;
    const struct pta_target *targets;
    uint64_t last_ip, target;
    uint64_t now; /* of the last packet used */
    uint64_t era_end, spent;
    uint64_t instructions, calls;
    /* The calls above the floor are plain, and have a node in place of their return address. Those
     * above `compressible` stand in for the top of the CPU's return stack. */
    struct pta_call *top, *last, *floor, *compressible;
    bool returned_by_tip;
    uint8_t short_cyc; /* the low bits of a one-byte CYC; none while the clock isn't steady */
    struct pta_row *rows;
    struct pta_figures *figures;
    struct pta_listener *listener;
    struct pta_pt_clock clock;
    struct pta_row *outlier;
    uint64_t outlier_ticks;
    uint8_t tnt_bits[UINT8_MAX + 1]; /* by a TNT's byte: the top byte of `bits` */
    /* By the high bits of a TIP: which bits of the last address it replaces, and its size. */
    uint64_t tip_masks[8], tip_kept[8], tip_sizes[8];
};

void pta_loop_init(struct pta_loop *loop);
/* Without CYC packets, most calls begin and end at one time. */
enum pta_loop_stop pta_loop_run_coarse(struct pta_loop *loop);
enum pta_loop_stop pta_loop_run_fine(struct pta_loop *loop);
/* Either kind of trace, for a listener. */
enum pta_loop_stop pta_loop_run_listed(struct pta_loop *loop);
