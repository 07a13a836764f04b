#include "decode/pt/loop.h"

#include <string.h>

#define TNT_BITS 6
#define TIP_MASK 0x1f
#define TIP_OPCODE 0x0d
#define CYC_MASK 7
#define SHORT_CYC 3
#define LONGER_CYC 7

enum style {
    COARSE,
    FINE,
    LISTED
};

/* What is worth a register. The rest is used in place. */
struct run {
    struct pta_loop *loop;
    const uint8_t *at;
    const char *nodes;
    struct pta_call *top;
    uint64_t node, instructions, tsc;
    uint32_t bits;
    uint64_t now, next; /* the time of the last packet used, and of the one in hand */
    enum style style;
};

void pta_loop_init(struct pta_loop *loop)
{
    /* Forms without an address give 0, where there is no code. */
    static const uint64_t masks[] = { 0, 0xffff,     0xffffffff, 0xffffffffffff, 0xffffffffffff,
                                      0, UINT64_MAX, 0 };
    static const uint64_t kept[] = {
        0, UINT64_MAX << 16, UINT64_MAX << 32, 0, UINT64_MAX << 48, 0, 0, 0
    };
    static const uint64_t sizes[] = { 1, 3, 5, 7, 7, 1, 9, 1 };
    for (unsigned byte = 4; byte <= UINT8_MAX; byte += 2)
        loop->tnt_bits[byte] = (uint8_t)((byte | 1) << (__builtin_clz(byte) - 23));
    memcpy(loop->tip_masks, masks, sizeof masks);
    memcpy(loop->tip_kept, kept, sizeof kept);
    memcpy(loop->tip_sizes, sizes, sizeof sizes);
}

PTA_HOT void open_top(struct run *run, uint32_t index, uint64_t tsc)
{
    struct pta_loop *loop = run->loop;
    run->top->row = index;
    run->top->flags = 0;
    if (run->style == LISTED)
        loop->listener->enter(loop->listener, loop->rows[index].function, tsc);
    else
        pta_call_open(loop->figures, &loop->rows[index], run->top, tsc, loop->spent);
}

/* The steps below return GO_ON, or why to stop. */
#define GO_ON PTA_LOOP_AT_PACKET

PTA_HOT enum pta_loop_stop close_top(struct run *run)
{
    struct pta_loop *loop = run->loop;
    uint64_t ticks = run->now - run->top->start;
    if (run->style == LISTED)
        loop->listener->leave(loop->listener, run->now, false);
    if (run->style == LISTED || (run->style == COARSE && PTA_LIKELY(!ticks)))
        return GO_ON;
    struct pta_row *row = &loop->rows[run->top->row];
    loop->spent = pta_call_account(row, run->top, run->now, loop->spent);
    if (PTA_LIKELY(pta_figures_add_whole(loop->figures, row, ticks)))
        return GO_ON;
    loop->outlier = row;
    loop->outlier_ticks = ticks;
    return PTA_LOOP_OUTLIER;
}

PTA_HOT void push(struct run *run, uint32_t row, uint32_t returns_to)
{
    (++run->top)->return_address = returns_to;
    run->loop->calls++;
    open_top(run, row, run->now);
}

PTA_HOT enum pta_loop_stop pop(struct run *run)
{
    enum pta_loop_stop stop = close_top(run);
    run->top--;
    return stop;
}

PTA_HOT enum pta_loop_stop replace_top(struct run *run, uint32_t row)
{
    enum pta_loop_stop stop = close_top(run);
    open_top(run, row, run->now);
    return stop;
}

PTA_HOT const struct pta_node *node_of(const struct run *run)
{
    return (const void *)(run->nodes + run->node);
}

PTA_HOT void use_bit(struct run *run)
{
    run->bits <<= 1;
    run->now = run->next;
}

/* A direct call or tail call, which needs no packet. */
PTA_HOT enum pta_loop_stop take_call(struct run *run, const struct pta_node *node)
{
    bool tail = node->kind != PTA_NODE_CALL;
    if (PTA_UNLIKELY(tail ? run->top->flags : run->top == run->loop->last))
        return PTA_LOOP_UNUSUAL;
    run->instructions += node->instructions;
    run->node = node->successors[true];
    if (tail)
        return replace_top(run, node->row);
    push(run, node->row, node->successors[false]);
    return GO_ON;
}

PTA_HOT enum pta_loop_stop take_other_node(struct run *run, const struct pta_node *node)
{
    bool taken = run->bits >> 31;
    if (node->kind == PTA_NODE_RETURN) {
        if (PTA_UNLIKELY(run->top == run->loop->compressible || !taken))
            return PTA_LOOP_UNUSUAL;
        use_bit(run);
        run->instructions += node->instructions;
        run->node = run->top->return_address;
        return pop(run);
    }
    if (PTA_LIKELY(node->kind <= PTA_NODE_TAIL))
        return take_call(run, node);
    if (node->kind != PTA_NODE_BRANCH_TAIL || run->top->flags)
        return PTA_LOOP_AT_NODE;
    use_bit(run);
    run->instructions += node->instructions;
    run->node = node->successors[taken];
    return taken ? replace_top(run, node->row) : GO_ON;
}

/* Takes plain branches; true if the TNT has more, which is then for another kind of node. */
PTA_HOT bool take_branches(struct run *run)
{
    if (node_of(run)->kind != PTA_NODE_BRANCH)
        return true;
    run->now = run->next;
#pragma GCC unroll 6
    for (unsigned i = 0; i < TNT_BITS; i++) {
        /* Where the bit points is known before the node is, which keeps the chain to one load.
         * The compiler must not add them up in another order. */
        const char *side = run->nodes + (size_t)(run->bits >> 31) * sizeof(uint32_t);
        __asm__("" : "+r"(side));
        run->instructions += node_of(run)->instructions;
        run->node = *(const uint32_t *)(side + run->node);
        run->bits <<= 1;
        if (i == TNT_BITS - 1 || PTA_UNLIKELY(run->bits == PTA_NO_BITS))
            break;
        if (PTA_UNLIKELY(node_of(run)->kind != PTA_NODE_BRANCH))
            return true;
    }
    return false;
}

PTA_HOT enum pta_loop_stop take_bits(struct run *run)
{
    while (take_branches(run)) {
        enum pta_loop_stop stop = take_other_node(run, node_of(run));
        if (PTA_UNLIKELY(stop != GO_ON))
            return stop;
        if (run->bits == PTA_NO_BITS)
            break;
    }
    return GO_ON;
}

PTA_HOT void use_tip(struct run *run, const struct pta_node *node, const struct pta_target *target,
                     uint64_t address, size_t form)
{
    run->now = run->next;
    run->instructions += node->instructions;
    run->at += run->loop->tip_sizes[form];
    run->node = target->node;
    run->loop->last_ip = address;
}

PTA_HOT enum pta_loop_stop take_tip(struct run *run, size_t form)
{
    struct pta_loop *loop = run->loop;
    const struct pta_node *node = node_of(run);
    unsigned kind = node->kind;
    if (kind == PTA_NODE_CALL || kind == PTA_NODE_TAIL)
        return take_call(run, node);
    uint64_t address;
    memcpy(&address, run->at + 1, sizeof address);
    address = (address & loop->tip_masks[form]) | (loop->last_ip & loop->tip_kept[form]);
    const struct pta_target *target = &loop->targets[pta_target_home(address, loop->target_mask)];
    if (PTA_UNLIKELY(target->address != address)) {
        loop->target = address;
        return PTA_LOOP_NO_TARGET;
    }

    if (kind >= PTA_NODE_INDIRECT_CALL) {
        if (PTA_UNLIKELY(kind > target->last_caller) || PTA_UNLIKELY(run->top == loop->last))
            return PTA_LOOP_UNUSUAL;
        use_tip(run, node, target, address, form);
        push(run, target->row, node->successors[false]);
        return GO_ON;
    }
    if (PTA_LIKELY(kind == PTA_NODE_INDIRECT_JUMP)) {
        if (node->owner == target->owner) {
            use_tip(run, node, target, address, form);
            return GO_ON;
        }
        if (PTA_UNLIKELY(target->last_caller != PTA_NODE_STUB_CALL) ||
            PTA_UNLIKELY(run->top->flags))
            return PTA_LOOP_UNUSUAL;
        use_tip(run, node, target, address, form);
        return replace_top(run, target->row);
    }
    if (kind != PTA_NODE_RETURN)
        return PTA_LOOP_AT_NODE;
    bool at_floor = run->top == loop->floor;
    if (run->top->flags || run->top->return_address != (at_floor ? address : target->node))
        return PTA_LOOP_UNUSUAL;
    use_tip(run, node, target, address, form);
    loop->floor -= at_floor;
    loop->compressible = run->top - 1;
    loop->returned_by_tip = true;
    return pop(run);
}

/* Takes a CYC of one or two bytes, if there is one, and gives the byte after it. */
PTA_HOT uint32_t take_cyc(struct run *run, uint32_t byte)
{
    struct pta_loop *loop = run->loop;
    if (PTA_LIKELY((uint8_t)(byte & CYC_MASK) == loop->short_cyc)) {
        run->tsc = pta_pt_clock_steady_cyc(&loop->clock, run->tsc, byte >> 3);
        run->at++;
    } else if ((byte & CYC_MASK) == LONGER_CYC && loop->short_cyc == SHORT_CYC &&
               !(run->at[1] & 1)) {
        run->tsc =
            pta_pt_clock_steady_cyc(&loop->clock, run->tsc, byte >> 3 | (uint32_t)run->at[1] << 4);
        run->at += 2;
    }
    run->next = pta_max(run->now, run->tsc);
    return *run->at;
}

PTA_HOT bool take_mtc(struct run *run)
{
    struct pta_loop *loop = run->loop;
    bool with_cyc = run->style == FINE || (run->style == LISTED && loop->short_cyc == SHORT_CYC);
    if (PTA_UNLIKELY(!pta_pt_clock_regular_mtc(&loop->clock, run->tsc, run->at[1], with_cyc)))
        return false;
    run->at += 2;
    run->tsc = loop->clock.base;
    run->next = pta_max(run->now, run->tsc);
    return run->tsc < loop->era_end;
}

PTA_HOT enum pta_loop_stop take_packets(struct run *run)
{
    enum pta_loop_stop stop = run->bits == PTA_NO_BITS ? GO_ON : take_bits(run);
    while (PTA_LIKELY(stop == GO_ON) && PTA_LIKELY(run->at < run->loop->end)) {
        uint32_t byte = run->style == COARSE ? *run->at : take_cyc(run, *run->at);
        if (!(byte & 1) && PTA_LIKELY(byte > 2)) {
            run->at++;
            run->bits = (uint32_t)run->loop->tnt_bits[byte] << 24;
            stop = take_bits(run);
        } else if ((byte & TIP_MASK) == TIP_OPCODE) {
            stop = take_tip(run, byte >> 5);
        } else if (PTA_UNLIKELY(byte == 0)) {
            run->at++;
        } else if (PTA_UNLIKELY(byte != PTA_MTC_OPCODE || !take_mtc(run))) {
            break;
        }
    }
    return stop;
}

PTA_HOT enum pta_loop_stop run_as(struct pta_loop *loop, enum style style)
{
    struct run run = { .loop = loop,
                       .at = loop->at,
                       .nodes = loop->nodes,
                       .top = loop->top,
                       .node = loop->node,
                       .bits = loop->bits,
                       .instructions = loop->instructions,
                       .tsc = loop->clock.tsc,
                       .now = loop->now,
                       .next = pta_max(loop->now, loop->clock.tsc),
                       .style = style };
    loop->short_cyc = loop->clock.steady_rate ? SHORT_CYC : UINT8_MAX;
    enum pta_loop_stop result = take_packets(&run);
    loop->at = run.at;
    loop->top = run.top;
    loop->node = (uint32_t)run.node;
    loop->bits = run.bits;
    loop->instructions = run.instructions;
    loop->clock.tsc = run.tsc;
    loop->now = run.now;
    return result;
}

enum pta_loop_stop pta_loop_run_coarse(struct pta_loop *loop)
{
    return run_as(loop, COARSE);
}

enum pta_loop_stop pta_loop_run_fine(struct pta_loop *loop)
{
    return run_as(loop, FINE);
}

enum pta_loop_stop pta_loop_run_listed(struct pta_loop *loop)
{
    return run_as(loop, LISTED);
}
