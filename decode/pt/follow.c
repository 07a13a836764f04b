/* Runs the inner loop on a stream, and does for it what takes a function call. */

#include "decode/pt/stream.h"

/* Takes an MTC, a CYC of up to two bytes, or a PAD; returns its size, or 0 for any other packet. */
static size_t take_timing(struct pta_pt_clock *clock, const uint8_t *at)
{
    if (at[0] == PTA_MTC_OPCODE) {
        pta_pt_clock_mtc(clock, at[1]);
        return 2;
    }
    bool longer = at[0] & 4;
    if ((at[0] & 3) != 3 || at[0] == PTA_OVF_AS_CYC || (longer && at[1] & 1))
        return at[0] == 0;
    pta_pt_clock_cyc(clock, (uint64_t)(at[0] >> 3 | (longer ? at[1] << 4 : 0)));
    return 1U + longer;
}

/* Outside traced code. A server's trace is mostly the MTCs of its system calls. */
static const uint8_t *pass_time(struct pta_pt_clock *clock, const uint8_t *at, const uint8_t *end)
{
    for (size_t size = 1; size && at + 2 <= end; at += size) {
        if (at[0] == PTA_MTC_OPCODE && pta_pt_clock_regular_mtc(clock, clock->tsc, at[1], false)) {
            clock->tsc = clock->base;
            size = 2;
        } else {
            size = take_timing(clock, at);
        }
    }
    return at;
}

/* The loop stops at an unseen node, and at a TIP that returns to one. False if it met neither. */
static bool link_unseen(struct pta_decoder *decoder, struct pta_loop *loop)
{
    bool returns = pta_node_kind(loop->node) == PTA_NODE_RETURN && loop->top > loop->floor;
    uint32_t unseen = returns ? (uint32_t)loop->top->return_address : loop->node;
    uint32_t link =
        pta_node_is_unseen(unseen) ? pta_graph_link(&decoder->graph, &decoder->code, unseen) : 0;
    if (!link)
        return false;
    if (returns)
        loop->top->return_address = link;
    else
        loop->node = link;
    if (!returns && *loop->sides != PTA_NO_SIDE)
        pta_graph_pair(&decoder->graph, &decoder->code, unseen, *loop->sides);
    return true;
}

/* The loop stops at a compressed return from a call that was made before it began. This moves the
 * return addresses of such calls, if they are plain, out of the CPU's return stack. */
static bool lower_floor(struct pta_stream *stream, struct pta_loop *loop)
{
    struct pta_decoder *decoder = stream->decoder;
    struct pta_returns *returns = &stream->walk.returns;
    struct pta_call *call = loop->floor;
    if (pta_node_kind(loop->node) != PTA_NODE_RETURN || loop->top != call ||
        loop->returned_by_tip || *loop->sides <= 0)
        return false;
    while (returns->count && !call->flags && call->return_address == pta_returns_peek(returns)) {
        uint32_t node = pta_graph_node(&decoder->graph, &decoder->code, call->return_address);
        if (!node)
            break;
        pta_returns_pop(returns);
        call--->return_address = node;
    }
    loop->floor = loop->compressible = call;
    return call < loop->top;
}

/* Does what the loop stopped for; false if that is the general engine's job. */
static bool attend(struct pta_stream *stream, struct pta_loop *loop, enum pta_loop_stop stop)
{
    struct pta_decoder *decoder = stream->decoder;
    struct pta_graph *graph = &decoder->graph;
    if (stop == PTA_LOOP_OUTLIER) {
        pta_figures_add_outlier(loop->figures, loop->outlier, loop->outlier_ticks);
        return true;
    }
    if (stop == PTA_LOOP_AT_CUT_PACKET || pta_graph_is_full(graph))
        return false;
    pta_code_trim(&decoder->code);
    if (stop == PTA_LOOP_NO_TARGET)
        return pta_graph_fetch_target(graph, &decoder->code, loop->target);
    if (stop != PTA_LOOP_AT_PACKET)
        return link_unseen(decoder, loop) || lower_floor(stream, loop);
    if (loop->at + 2 > loop->end)
        return false;
    size_t size = take_timing(&loop->clock, loop->at);
    loop->at += size;
    return size && loop->clock.tsc < loop->era_end;
}

static void set_up(struct pta_stream *stream, struct pta_loop *loop)
{
    struct pta_callstack *stack = &stream->stack;
    loop->sides = loop->tnts[0].sides;
    loop->instructions = loop->calls = 0;
    loop->returned_by_tip = false;

    loop->last_ip = stream->walk.last_ip;
    loop->now = stack->now;
    loop->era_end = stream->decoder->code.era_end;
    loop->spent = stack->spent;
    loop->top = loop->floor = loop->compressible = pta_stack_top(stack);
    loop->last = &stack->calls.items[pta_min(stack->calls.capacity, PTA_MAX_CALL_DEPTH) - 1];
    loop->figures = stack->figures;
    loop->listener = stack->listener;
    loop->clock = stream->walk.clock;
}

static void take_results(struct pta_stream *stream, const struct pta_loop *loop)
{
    struct pta_callstack *stack = &stream->stack;
    struct pta_walk *walk = &stream->walk;
    const struct pta_graph *graph = &stream->decoder->graph;
    /* libipt keeps the address of a return that was not compressed. Should a compressed one ever
     * get to it, libipt will tell where that leads. */
    if (loop->returned_by_tip)
        walk->returns.count = 0;
    for (struct pta_call *call = loop->floor + 1; call <= loop->top; call++) {
        call->return_address = pta_node_address(graph, (uint32_t)call->return_address);
        if (call > loop->compressible)
            pta_returns_push(&walk->returns, call->return_address);
    }
    for (const int8_t *side = loop->sides; *side >= 0; side++, walk->bit_count++)
        walk->bits = walk->bits << 1 | (*side != 0);
    walk->last_ip = loop->last_ip;
    walk->clock = loop->clock;
    size_t depth = (size_t)(loop->top - stack->calls.items) + 1;
    stream->at.ip = pta_node_address(graph, loop->node);
    stream->at.steps += loop->instructions;
    stream->totals[PTA_TOTAL_INSTRUCTIONS] += loop->instructions;
    stream->totals[PTA_TOTAL_CALL_INSTRUCTIONS] += loop->calls;
    stream->totals[PTA_TOTAL_RETURN_INSTRUCTIONS] += loop->calls + stack->calls.count - depth;
    stack->now = loop->now;
    stack->spent = loop->spent;
    stack->calls.count = depth;
}

static const uint8_t *run_loop(struct pta_stream *stream, const uint8_t *at, const uint8_t *end)
{
    struct pta_decoder *decoder = stream->decoder;
    pta_loop_run *run = pta_loop_for(stream->stack.listener, stream->config.cyc, stream->batched);
    struct pta_graph *graph = &decoder->graph;
    if (pta_graph_is_full(graph))
        pta_graph_clear(graph);
    struct pta_loop *loop = &decoder->loop;
    loop->at = at;
    loop->end = end;
    loop->node = pta_graph_node(graph, &decoder->code, stream->at.ip);
    if (!loop->node || !pta_graph_prepare(graph))
        return at;
    set_up(stream, loop);
    do {
        loop->nodes = (const char *)graph->nodes.items;
        loop->targets = (const char *)graph->targets;
        loop->target_mask = pta_target_mask(graph);
        loop->rows = decoder->figures.rows;
    } while (attend(stream, loop, run(loop)));
    take_results(stream, loop);
    return loop->at;
}

void pta_follow_graph(struct pta_stream *stream, uint64_t limit)
{
    const uint8_t *start = pta_stream_bytes(stream, stream->walk.offset), *at = start;
    const uint8_t *end = pta_stream_bytes(stream, limit);
    if (stream->at.flow != PTA_FLOW_RUNNING) {
        at = pass_time(&stream->walk.clock, at, end);
    } else if (stream->stack.calls.count &&
               stream->walk.clock.tsc < stream->decoder->code.era_end) {
        at = run_loop(stream, at, end);
    }
    stream->walk.offset += (uint64_t)(at - start);
}
