/* The inner loop's steps through the graph, and what they do to the call stack. Part of loop.c,
 * which reads the packets that drive them. */
#pragma once

#include "decode/pt/loop.h"

/* Keeps the compiler from rearranging the arithmetic around a value. */
#define OPAQUE(value) __asm__("" : "+r"(value))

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
    uint64_t node, instructions;
    uint64_t now, tsc; /* the time of the last packet used, and the clock's */
    enum style style;
    bool batched; /* takes long TNTs and deferred TIPs too */
};

PTA_HOT void open_top(struct run *run, uint32_t index)
{
    struct pta_loop *loop = run->loop;
    if (run->style == LISTED)
        loop->listener->enter(loop->listener, loop->rows[index].function, run->now);
    else
        pta_call_open(loop->figures, &loop->rows[index], run->top, run->now, loop->spent);
    run->top->row = index;
    run->top->flags = 0;
}

/* The steps below return GO_ON, or why to stop. */
#define GO_ON PTA_LOOP_AT_PACKET

PTA_HOT enum pta_loop_stop close_top(struct run *run)
{
    struct pta_loop *loop = run->loop;
    if (run->style == LISTED)
        loop->listener->leave(loop->listener, run->now, false);
    if (run->style == LISTED || (run->style == COARSE && PTA_LIKELY(run->now == run->top->start)))
        return GO_ON;
    uint64_t ticks = run->now - run->top->start;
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
    open_top(run, row);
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
    open_top(run, row);
    return stop;
}

PTA_HOT bool is_at(const struct run *run, enum pta_node_kind kind)
{
    return pta_node_kind(run->node) == kind;
}

PTA_HOT const struct pta_node *node_of(const struct run *run, enum pta_node_kind kind)
{
    return (const void *)(run->nodes + run->node - kind);
}

/* A step that uses the packet in hand takes its time. Without CYCs, the clock's copy never goes
 * back. */
PTA_HOT void use_packet(struct run *run)
{
    run->now = run->style == COARSE ? run->tsc : pta_max(run->now, run->tsc);
}

/* A direct call or tail call, which needs no packet. */
PTA_HOT enum pta_loop_stop take_call(struct run *run, enum pta_node_kind kind)
{
    const struct pta_node *node = node_of(run, kind);
    bool tail = kind != PTA_NODE_CALL;
    if (PTA_UNLIKELY(tail ? run->top->flags : run->top == run->loop->last))
        return PTA_LOOP_AT_NODE;
    run->node = node->successors[true];
    run->instructions += node->instructions;
    if (tail)
        return replace_top(run, node->row);
    push(run, node->row, node->successors[false]);
    return GO_ON;
}

/* One branch of a TNT. Only the first can bring a new time. */
struct bit {
    const int8_t *at;
    int64_t side;
    bool first, paired;
};

/* Unless all goes on, the branches from `rest` on are left waiting. */
PTA_HOT enum pta_loop_stop keep(struct run *run, const int8_t *rest, enum pta_loop_stop stop)
{
    if (PTA_UNLIKELY(stop != GO_ON))
        run->loop->sides = rest;
    return stop;
}

PTA_HOT void use_bit(struct run *run, struct bit bit, uint64_t instructions)
{
    if (bit.first)
        use_packet(run);
    run->instructions += instructions;
}

PTA_HOT enum pta_loop_stop take_return(struct run *run, struct bit bit)
{
    if (PTA_UNLIKELY(run->top == run->loop->compressible) || PTA_UNLIKELY(!bit.side))
        return keep(run, bit.at, PTA_LOOP_AT_NODE);
    use_bit(run, bit, node_of(run, PTA_NODE_RETURN)->instructions);
    run->node = run->top->return_address;
    return keep(run, bit.at + 1, pop(run));
}

PTA_HOT enum pta_loop_stop take_branch_tail(struct run *run, struct bit bit)
{
    const struct pta_node *node = node_of(run, PTA_NODE_BRANCH_TAIL);
    use_bit(run, bit, node->instructions);
    run->node = node->successors[bit.side != 0];
    return keep(run, bit.at + 1, bit.side && node->row ? replace_top(run, node->row) : GO_ON);
}

/* `end` is the link's offset in a node. That is known before the node is, which keeps the chain
 * to one load. */
PTA_HOT void follow(struct run *run, size_t end)
{
    const char *ends = run->nodes + end;
    OPAQUE(ends);
    run->node = *(const uint32_t *)(ends + run->node);
    OPAQUE(run->node);
}

PTA_HOT enum pta_loop_stop take_branch(struct run *run, struct bit bit)
{
    use_bit(run, bit, node_of(run, PTA_NODE_BRANCH)->path_instructions[PTA_PATH_OF_ONE]);
    follow(run, offsetof(struct pta_node, successors) + (size_t)bit.side);
    return GO_ON;
}

PTA_HOT enum pta_loop_stop take_pair(struct run *run, struct bit bit)
{
    size_t path = (uint8_t)bit.at[offsetof(struct pta_tnt, paths)];
    const char *instructions = run->nodes + path;
    OPAQUE(instructions);
    use_bit(run, bit, (uint8_t)instructions[run->node]);
    follow(run, path * sizeof(uint32_t));
    if (PTA_LIKELY(!(run->node & PTA_STOPS_EARLY)))
        return PTA_LOOP_TOOK_TWO;
    run->node -= PTA_STOPS_EARLY;
    return GO_ON;
}

/* Takes the direct calls that come before the branch, and then the branch. */
PTA_HOT enum pta_loop_stop take_bit(struct run *run, struct bit bit)
{
    while (PTA_UNLIKELY(!is_at(run, PTA_NODE_BRANCH))) {
        OPAQUE(run->node);
        enum pta_loop_stop stop = PTA_LOOP_AT_NODE;
        if (is_at(run, PTA_NODE_CALL))
            stop = take_call(run, PTA_NODE_CALL);
        else if (PTA_LIKELY(is_at(run, PTA_NODE_RETURN)))
            return take_return(run, bit);
        else if (run->batched && pta_node_kind(run->node) >= PTA_NODE_INDIRECT_JUMP)
            stop = PTA_LOOP_AT_DEFERRED_TIP;
        else if (is_at(run, PTA_NODE_TAIL))
            stop = take_call(run, PTA_NODE_TAIL);
        else if (is_at(run, PTA_NODE_BRANCH_TAIL) && !run->top->flags)
            return take_branch_tail(run, bit);
        if (PTA_UNLIKELY(stop != GO_ON))
            return keep(run, bit.at, stop);
    }
    return bit.paired ? take_pair(run, bit) : take_branch(run, bit);
}

struct tip {
    uint64_t address;
    const uint8_t *end;
    const struct pta_target *target;
};

PTA_HOT void use_tip(struct run *run, const struct pta_node *node, const struct tip *tip)
{
    use_packet(run);
    run->instructions += node->instructions;
    run->at = tip->end;
    run->node = tip->target->node;
    run->loop->last_ip = tip->address;
}

PTA_HOT enum pta_loop_stop take_indirect_jump(struct run *run, const struct tip *tip)
{
    const struct pta_node *node = node_of(run, PTA_NODE_INDIRECT_JUMP);
    if (PTA_LIKELY(node->owner == tip->target->owner)) {
        use_tip(run, node, tip);
        return GO_ON;
    }
    if (PTA_UNLIKELY(tip->target->last_caller != PTA_NODE_STUB_CALL) ||
        PTA_UNLIKELY(run->top->flags))
        return PTA_LOOP_AT_NODE;
    use_tip(run, node, tip);
    return replace_top(run, tip->target->row);
}

PTA_HOT enum pta_loop_stop take_uncompressed_return(struct run *run, const struct tip *tip)
{
    struct pta_loop *loop = run->loop;
    bool at_floor = run->top == loop->floor;
    if (run->top->flags ||
        run->top->return_address != (at_floor ? tip->address : tip->target->node))
        return PTA_LOOP_AT_NODE;
    use_tip(run, node_of(run, PTA_NODE_RETURN), tip);
    loop->floor -= at_floor;
    loop->compressible = run->top - 1;
    loop->returned_by_tip = true;
    return pop(run);
}

PTA_HOT enum pta_loop_stop take_target(struct run *run, const struct tip *tip)
{
    OPAQUE(run->node);
    enum pta_node_kind kind = pta_node_kind(run->node);
    if (kind >= PTA_NODE_INDIRECT_CALL) {
        if (PTA_UNLIKELY(kind > tip->target->last_caller) ||
            PTA_UNLIKELY(run->top == run->loop->last))
            return PTA_LOOP_AT_NODE;
        const struct pta_node *node = node_of(run, kind);
        use_tip(run, node, tip);
        push(run, tip->target->row, node->successors[false]);
        return GO_ON;
    }
    if (PTA_LIKELY(kind == PTA_NODE_INDIRECT_JUMP))
        return take_indirect_jump(run, tip);
    if (kind == PTA_NODE_CALL)
        return take_call(run, PTA_NODE_CALL);
    if (kind == PTA_NODE_TAIL)
        return take_call(run, PTA_NODE_TAIL);
    return kind == PTA_NODE_RETURN ? take_uncompressed_return(run, tip) : PTA_LOOP_AT_NODE;
}
