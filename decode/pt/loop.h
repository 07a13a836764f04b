/* The inner loop: TNT, TIP, MTC and CYC packets, through cached edges. Nearly all of a trace passes
 * here, so it parses by itself and calls no function, which lets its state stay in registers. For
 * anything out of the ordinary it returns, to be resumed. Private to this folder. */
#pragma once

#include "decode/pt/clock.h"
#include "decode/pt/edges.h"

#define PTA_MTC_OPCODE 0x59
/* Must be readable from any byte before the end: a CYC of two bytes, and the longest TIP. */
#define PTA_LONGEST_STEP 11

enum pta_loop_stop {
    PTA_LOOP_AT_PACKET, /* at the end, or at a packet that it doesn't take */
    PTA_LOOP_NO_EDGE,   /* for `symbol` and `target` */
    PTA_LOOP_UNUSUAL,   /* the edge for `symbol` is, or the stack can't take it in the plain way */
};

struct pta_outlier {
    struct pta_row *row;
    uint64_t ticks;
};

struct pta_loop {
    const uint8_t *at, *end;
    uint32_t
        symbol; /* what is left of the TNT before `at`, PTA_TIP_SYMBOL for the TIP there, or 0 */
    uint32_t home_mask;
    const uint64_t *slots;
    uint64_t ip, last_ip, target;
    uint64_t now; /* of the last packet used */
    uint64_t era_end, spent;
    uint64_t instructions, calls;
    /* The calls above the floor are plain, and stand in for the top of the CPU's return stack. */
    struct pta_call *top, *floor, *last;
    bool returned_by_tip;
    uint8_t short_cyc; /* the low bits of a one-byte CYC; none while the clock isn't steady */
    struct pta_row *rows;
    struct pta_figures *figures;
    struct pta_listener *listener;
    struct pta_pt_clock clock;
    /* Calls that its owner must add to their histograms. Until then, no edge is found. */
    struct pta_outlier outliers[2];
    uint32_t outlier_count;
    /* By the high bits of a TIP: which bits of the last address it replaces, and its size. */
    uint64_t tip_masks[8], tip_kept[8], tip_sizes[8];
};

void pta_loop_init(struct pta_loop *loop);
/* Without CYC packets, most calls begin and end at one time. */
enum pta_loop_stop pta_loop_run_coarse(struct pta_loop *loop);
enum pta_loop_stop pta_loop_run_fine(struct pta_loop *loop);
/* Either kind of trace, for a listener. */
enum pta_loop_stop pta_loop_run_listed(struct pta_loop *loop);
