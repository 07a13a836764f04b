/* The inner loop: TNT, TIP, MTC and CYC packets, through cached edges. Nearly all of a trace passes
 * here, so it parses by itself and keeps its state in registers. It stops before anything else. */
#include <string.h>

#include "decode/pt/stream.h"

#define INLINE static inline __attribute__((always_inline))
#define UNLIKELY(condition) __builtin_expect(!!(condition), false)

#define TIP_MASK 0x1f
#define TIP_OPCODE 0x0d
#define MTC_OPCODE 0x59
/* A CYC of two bytes and a TIP with a whole address. */
#define LONGEST_STEP 11

/* By the three high bits of a TIP. Forms without an address give 0, where there is no code. */
static const struct {
    uint64_t taken[8], kept[8];
    uint8_t size[8];
} tip_forms = {
    .taken = { 0, 0xffff, 0xffffffff, 0xffffffffffff, 0xffffffffffff, 0, UINT64_MAX, 0 },
    .kept = { 0, UINT64_MAX << 16, UINT64_MAX << 32, 0, UINT64_MAX << 48, 0, 0, 0 },
    .size = { 1, 3, 5, 7, 7, 1, 9, 1 },
};

struct loop {
    struct pta_stream *stream;
    const struct pta_edge *slots;
    size_t mask;
    uint64_t ip, instructions;
    uint64_t now, next; /* the time of the last packet used, and of the one in hand */
    uint64_t spent;
    struct pta_call *top, *last;
    bool listed;
};

INLINE const struct pta_edge *find_edge(struct loop *loop, uint32_t symbol, uint64_t target,
                                        bool tip)
{
    const struct pta_edge *edge =
        &loop->slots[pta_edge_home(loop->ip, tip ? target : symbol, loop->mask)];
    if (UNLIKELY(edge->key != pta_edge_key(loop->ip, symbol) || (tip && edge->address != target))) {
        struct pta_decoder *decoder = loop->stream->decoder;
        edge = pta_edges_find(&decoder->edges, &decoder->code, loop->ip, symbol, target);
        loop->slots = decoder->edges.slots;
        loop->mask = decoder->edges.mask;
    }
    return edge;
}

INLINE uint64_t *return_slot(struct pta_walk *walk)
{
    return &walk->returns[walk->return_top % PTA_RETURN_SLOTS];
}

INLINE void close_top(struct loop *loop, uint64_t tsc)
{
    loop->spent = pta_call_close(&loop->stream->stack, loop->listed, loop->top, tsc, loop->spent);
}

/* Applies an edge's call and return, and gives where it leads; false, with nothing done, unless
 * the stack takes them in the plain way. */
INLINE bool take_effects(struct loop *loop, const struct pta_edge *edge, bool tip, uint64_t *to)
{
    struct pta_stream *stream = loop->stream;
    struct pta_walk *walk = &stream->walk;
    uint32_t effects = edge->effects;
    uint64_t start = effects & PTA_EDGE_EARLY ? loop->now : loop->next;
    if (effects & PTA_EDGE_CALL) {
        uint64_t return_address = loop->ip + (uint64_t)(int64_t)edge->return_offset;
        if (UNLIKELY(loop->top == loop->last ||
                     (tip && effects & PTA_EDGE_RETURN && return_address != *to)))
            return false;
        walk->return_top++;
        *return_slot(walk) = (++loop->top)->return_address = return_address;
        stream->totals[PTA_TOTAL_CALL_INSTRUCTIONS]++;
        pta_call_open(&stream->stack, loop->listed, loop->top, edge->row, start, loop->spent);
    } else {
        if (UNLIKELY(loop->top->flags | (effects & PTA_EDGE_UNUSUAL)) ||
            UNLIKELY(effects & PTA_EDGE_RETURN &&
                     loop->top->return_address != (tip ? *to : *return_slot(walk))))
            return false;
        if (effects & PTA_EDGE_TAIL) {
            close_top(loop, start);
            pta_call_open(&stream->stack, loop->listed, loop->top, edge->row, start, loop->spent);
        }
    }
    if (effects & PTA_EDGE_RETURN) {
        close_top(loop, loop->next);
        *to = loop->top--->return_address;
        stream->totals[PTA_TOTAL_RETURN_INSTRUCTIONS]++;
        if (!tip) {
            *return_slot(walk) = 0;
            walk->return_top--;
        }
    }
    loop->now = effects & PTA_EDGE_IDLE ? loop->now : loop->next;
    return true;
}

/* Returns what is left of the packet, or 0. */
INLINE uint32_t follow_tnt(struct loop *loop, uint32_t symbol)
{
    do {
        const struct pta_edge *edge = find_edge(loop, symbol, 0, false);
        uint64_t to = edge->address;
        if (!edge->effects)
            loop->now = loop->next;
        else if (!take_effects(loop, edge, false, &to))
            break;
        loop->ip = to;
        loop->instructions += edge->instructions;
        symbol = edge->rest;
    } while (symbol);
    return symbol;
}

INLINE bool follow_tip(struct loop *loop, uint64_t target)
{
    for (;;) {
        const struct pta_edge *edge = find_edge(loop, PTA_TIP_SYMBOL, target, true);
        uint64_t to = target;
        if (!edge->effects)
            loop->now = loop->next;
        else if (!take_effects(loop, edge, true, &to))
            return false;
        loop->instructions += edge->instructions;
        if (!edge->rest) {
            loop->ip = target;
            return true;
        }
        loop->ip += (uint64_t)(int64_t)edge->detour;
    }
}

/* Takes a CYC of one or two bytes, without a branch on which. */
INLINE const uint8_t *take_cyc(struct pta_pt_clock *clock, const uint8_t *at)
{
    uint32_t longer = at[0] >> 2 & 1, second = at[1] & -longer;
    /* A CYC after a CYC may be erratum SKD007. */
    if (UNLIKELY((second & 1) | ((at[1 + longer] & 3) == 3)))
        return at;
    uint64_t cycles = at[0] >> 3 | second << 4;
    if (UNLIKELY(!pta_pt_clock_is_steady(clock))) {
        pta_pt_clock_cyc(clock, cycles);
    } else {
        clock->cycles += cycles;
        clock->fine += cycles * clock->ticks_per_cycle >> PTA_CYCLE_SHIFT;
        clock->tsc = clock->base + clock->fine;
    }
    return at + 1 + longer;
}

INLINE const uint8_t *follow(struct loop *loop, const uint8_t *at, const uint8_t *end, bool cyc)
{
    struct pta_walk *walk = &loop->stream->walk;
    while (at < end) {
        if (cyc && (*at & 3) == 3) {
            at = take_cyc(&walk->clock, at);
            loop->next = pta_max(loop->now, walk->clock.tsc);
        }
        uint32_t byte = *at;
        if (!(byte & 1) && byte > 2) {
            at++;
            uint32_t rest = follow_tnt(loop, byte);
            if (UNLIKELY(rest)) {
                walk->bits = rest >> 1;
                walk->bit_count = (uint32_t)(30 - __builtin_clz(rest));
                break;
            }
        } else if ((byte & TIP_MASK) == TIP_OPCODE) {
            uint64_t payload;
            memcpy(&payload, at + 1, sizeof payload);
            uint64_t target = (payload & tip_forms.taken[byte >> 5]) |
                              (walk->last_ip & tip_forms.kept[byte >> 5]);
            if (UNLIKELY(!follow_tip(loop, target)))
                break;
            walk->last_ip = target;
            at += tip_forms.size[byte >> 5];
        } else if (byte == MTC_OPCODE) {
            pta_pt_clock_mtc(&walk->clock, at[1]);
            loop->next = pta_max(loop->now, walk->clock.tsc);
            at += 2;
            if (UNLIKELY(loop->next >= loop->stream->decoder->code.era_end))
                break;
        } else if (byte == 0) {
            at++;
        } else {
            break;
        }
    }
    return at;
}

INLINE const uint8_t *follow_as(struct pta_stream *stream, const uint8_t *at, const uint8_t *end,
                                bool cyc, bool listed)
{
    struct pta_callstack *stack = &stream->stack;
    struct loop loop = {
        .stream = stream,
        .slots = stream->decoder->edges.slots,
        .mask = stream->decoder->edges.mask,
        .ip = stream->at.ip,
        .now = stack->now,
        .next = pta_max(stack->now, stream->walk.clock.tsc),
        .spent = stack->spent,
        .top = pta_stack_top(stack),
        .last = &stack->calls.items[pta_min(stack->calls.capacity, PTA_MAX_CALL_DEPTH) - 1],
        .listed = listed,
    };
    at = follow(&loop, at, end, cyc);
    stream->at.ip = loop.ip;
    stream->at.steps += loop.instructions;
    stream->totals[PTA_TOTAL_INSTRUCTIONS] += loop.instructions;
    stack->now = loop.now;
    stack->spent = loop.spent;
    stack->calls.count = (size_t)(loop.top - stack->calls.items) + 1;
    return at;
}

/* The timing packets that go on while the thread is in the kernel. */
static const uint8_t *pass_time(struct pta_pt_clock *clock, const uint8_t *at, const uint8_t *end)
{
    while (at < end) {
        if ((*at & 3) == 3)
            at = take_cyc(clock, at);
        if (*at == MTC_OPCODE) {
            pta_pt_clock_mtc(clock, at[1]);
            at += 2;
        } else if (*at == 0) {
            at++;
        } else {
            break;
        }
    }
    return at;
}

void pta_follow_edges(struct pta_stream *stream, uint64_t limit)
{
    if (stream->walk.offset + LONGEST_STEP > limit)
        return;
    const uint8_t *start = pta_stream_bytes(stream, stream->walk.offset), *at = start;
    const uint8_t *end = pta_stream_bytes(stream, limit - LONGEST_STEP);
    if (stream->at.flow != PTA_FLOW_RUNNING)
        at = pass_time(&stream->walk.clock, at, end);
    else if (!stream->stack.calls.count || stream->at.ip >> 56 ||
             stream->walk.clock.tsc >= stream->decoder->code.era_end)
        return;
    else if (stream->stack.listener)
        at = follow_as(stream, at, end, true, true);
    else if (stream->config.cyc)
        at = follow_as(stream, at, end, true, false);
    else
        at = follow_as(stream, at, end, false, false);
    stream->walk.offset += (uint64_t)(at - start);
}
