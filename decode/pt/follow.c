/* The inner loop: TNT, TIP, MTC and CYC packets, through cached edges. Nearly all of a trace passes
 * here, so it parses by itself and keeps its state in registers. It stops before anything else. */
#include <string.h>

#include "decode/pt/stream.h"

#define INLINE static inline __attribute__((always_inline))
#define LIKELY(condition) __builtin_expect(!!(condition), true)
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

/* The kinds of loop, each compiled on its own. */
enum style {
    COARSE, /* most calls begin and end between two timing packets */
    FINE,   /* a CYC comes before most packets */
    LISTED, /* either, for a listener */
};

struct loop {
    struct pta_stream *stream;
    struct pta_decoder *decoder;
    const char *slots;
    size_t offset_mask;
    uint64_t ip, instructions, calls;
    uint64_t now, next; /* the time of the last packet used, and of the one in hand */
    uint64_t spent;
    /* The calls above the floor are plain, and stand in for the top of the CPU's return stack. */
    struct pta_call *top, *floor, *last;
    enum style style;
};

INLINE void see_edges(struct loop *loop)
{
    loop->slots = (const char *)loop->decoder->edges.slots;
    loop->offset_mask = pta_edges_offset_mask(&loop->decoder->edges);
}

INLINE const struct pta_edge *find_edge(struct loop *loop, uint32_t symbol, uint64_t target,
                                        bool tip)
{
    const struct pta_edge *edge =
        (const void *)(loop->slots +
                       pta_edge_home(loop->ip, tip ? target : symbol, loop->offset_mask));
    if (UNLIKELY(!pta_edge_is(edge, loop->ip, symbol, target, tip))) {
        edge =
            pta_edges_find(&loop->decoder->edges, &loop->decoder->code, loop->ip, symbol, target);
        see_edges(loop);
    }
    return edge;
}

INLINE void open_top(struct loop *loop, uint32_t index, uint64_t tsc)
{
    struct pta_figures *figures = &loop->decoder->figures;
    struct pta_listener *listener = loop->stream->stack.listener;
    loop->top->row = index;
    loop->top->flags = 0;
    if (loop->style == LISTED)
        listener->enter(listener, figures->rows[index].function, tsc);
    else
        pta_call_open(figures, &figures->rows[index], loop->top, tsc, loop->spent);
}

INLINE void close_top(struct loop *loop, uint64_t tsc)
{
    struct pta_figures *figures = &loop->decoder->figures;
    struct pta_listener *listener = loop->stream->stack.listener;
    if (loop->style == LISTED)
        listener->leave(listener, tsc, false);
    else if (loop->style == FINE || UNLIKELY(tsc != loop->top->start))
        loop->spent =
            pta_call_close(figures, &figures->rows[loop->top->row], loop->top, tsc, loop->spent);
}

INLINE void push(struct loop *loop, const struct pta_edge *edge, uint64_t tsc)
{
    (++loop->top)->return_address = loop->ip + (uint64_t)(int64_t)edge->return_offset;
    loop->calls++;
    open_top(loop, edge->row, tsc);
}

INLINE uint64_t pop(struct loop *loop)
{
    close_top(loop, loop->next);
    return loop->top--->return_address;
}

INLINE bool returns_plainly(const struct loop *loop, uint64_t target, bool tip)
{
    return tip ? loop->top->return_address == target && !loop->top->flags
               : loop->top != loop->floor;
}

/* Applies an edge's call and return, and gives where it leads; false, with nothing done, unless
 * the stack takes them in the plain way. */
INLINE bool take_effects(struct loop *loop, const struct pta_edge *edge, bool tip, uint64_t *to)
{
    uint32_t effects = edge->effects;
    if (!tip && effects == PTA_EDGE_RETURN) {
        if (UNLIKELY(!returns_plainly(loop, 0, false)))
            return false;
        *to = pop(loop);
        loop->now = loop->next;
        return true;
    }
    if (effects == PTA_EDGE_CALL) {
        if (UNLIKELY(loop->top == loop->last))
            return false;
        push(loop, edge, loop->now = loop->next);
        return true;
    }
    uint64_t start = effects & PTA_EDGE_EARLY ? loop->now : loop->next;
    if (effects & PTA_EDGE_CALL) {
        if (UNLIKELY(loop->top == loop->last ||
                     (tip && effects & PTA_EDGE_RETURN &&
                      loop->ip + (uint64_t)(int64_t)edge->return_offset != *to)))
            return false;
        push(loop, edge, start);
    } else if (UNLIKELY(effects & PTA_EDGE_UNUSUAL || loop->top->flags ||
                        (effects & PTA_EDGE_RETURN && !returns_plainly(loop, *to, tip)))) {
        return false;
    } else if (effects & PTA_EDGE_TAIL) {
        close_top(loop, start);
        open_top(loop, edge->row, start);
    }
    if (effects & PTA_EDGE_RETURN)
        *to = pop(loop);
    /* libipt keeps the address of a return that was not compressed. Should a compressed one ever
     * get to it, libipt will tell where that leads. */
    if (tip && effects & PTA_EDGE_RETURN) {
        loop->floor = loop->top;
        loop->stream->walk.return_count = 0;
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
        else if (UNLIKELY(!take_effects(loop, edge, false, &to)))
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
        else if (UNLIKELY(!take_effects(loop, edge, true, &to)))
            return false;
        loop->instructions += edge->instructions;
        if (LIKELY(!(edge->effects & PTA_EDGE_IDLE))) {
            loop->ip = target;
            return true;
        }
        loop->ip += (uint64_t)(int64_t)edge->detour;
    }
}

/* Takes a CYC of one or two bytes, if there is one. */
INLINE const uint8_t *take_cyc(struct pta_pt_clock *clock, const uint8_t *at)
{
    if (LIKELY((at[0] & 7) == 3)) {
        pta_pt_clock_cyc(clock, at[0] >> 3);
        return at + 1;
    }
    if ((at[0] & 7) != 7 || at[1] & 1)
        return at;
    pta_pt_clock_cyc(clock, (uint64_t)(at[0] >> 3 | at[1] << 4));
    return at + 2;
}

INLINE const uint8_t *follow(struct loop *loop, const uint8_t *at, const uint8_t *end)
{
    struct pta_walk *walk = &loop->stream->walk;
    while (at < end) {
        if (loop->style != COARSE) {
            at = take_cyc(&walk->clock, at);
            loop->next = pta_max(loop->now, walk->clock.tsc);
        }
        uint32_t byte = *at;
        if (!(byte & 1) && LIKELY(byte > 2)) {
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
            walk->last_ip = loop->ip;
            at += tip_forms.size[byte >> 5];
        } else if (LIKELY(byte == MTC_OPCODE)) {
            if (loop->style == COARSE || UNLIKELY(!pta_pt_clock_regular_mtc(&walk->clock, at[1])))
                pta_pt_clock_any_mtc(&walk->clock, at[1]);
            loop->next = pta_max(loop->now, walk->clock.tsc);
            at += 2;
            if (UNLIKELY(loop->next >= loop->decoder->code.era_end))
                break;
        } else if (byte == 0) {
            at++;
        } else {
            break;
        }
    }
    return at;
}

/* Moves the return addresses that plain calls have too out of the CPU's return stack. */
static struct pta_call *lower_floor(struct pta_walk *walk, struct pta_call *top)
{
    while (walk->return_count && !top->flags &&
           top->return_address == walk->returns[walk->return_top % PTA_RETURN_SLOTS]) {
        pta_walk_pop_return(walk);
        top--;
    }
    return top;
}

INLINE const uint8_t *follow_as(struct pta_stream *stream, const uint8_t *at, const uint8_t *end,
                                enum style style)
{
    struct pta_callstack *stack = &stream->stack;
    struct loop loop = {
        .stream = stream,
        .decoder = stream->decoder,
        .ip = stream->at.ip,
        .now = stack->now,
        .next = pta_max(stack->now, stream->walk.clock.tsc),
        .spent = stack->spent,
        .top = pta_stack_top(stack),
        .floor = lower_floor(&stream->walk, pta_stack_top(stack)),
        .last = &stack->calls.items[pta_min(stack->calls.capacity, PTA_MAX_CALL_DEPTH) - 1],
        .style = style,
    };
    see_edges(&loop);
    at = follow(&loop, at, end);
    for (size_t above = pta_min((size_t)(loop.top - loop.floor), PTA_RETURN_SLOTS); above; above--)
        pta_walk_push_return(&stream->walk, (loop.top + 1 - above)->return_address);
    size_t depth = (size_t)(loop.top - stack->calls.items) + 1;
    stream->at.ip = loop.ip;
    stream->at.steps += loop.instructions;
    stream->totals[PTA_TOTAL_INSTRUCTIONS] += loop.instructions;
    stream->totals[PTA_TOTAL_CALL_INSTRUCTIONS] += loop.calls;
    stream->totals[PTA_TOTAL_RETURN_INSTRUCTIONS] += loop.calls + stack->calls.count - depth;
    stack->now = loop.now;
    stack->spent = loop.spent;
    stack->calls.count = depth;
    return at;
}

static __attribute__((noinline)) const uint8_t *follow_coarse(struct pta_stream *stream,
                                                              const uint8_t *at, const uint8_t *end)
{
    return follow_as(stream, at, end, COARSE);
}

static __attribute__((noinline)) const uint8_t *follow_fine(struct pta_stream *stream,
                                                            const uint8_t *at, const uint8_t *end)
{
    return follow_as(stream, at, end, FINE);
}

/* The timing packets that go on while the thread is in the kernel. */
static const uint8_t *pass_time(struct pta_pt_clock *clock, const uint8_t *at, const uint8_t *end)
{
    while (at < end) {
        at = take_cyc(clock, at);
        if (*at == MTC_OPCODE) {
            if (!pta_pt_clock_regular_mtc(clock, at[1]))
                pta_pt_clock_any_mtc(clock, at[1]);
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
    else if (!stream->stack.calls.count || (int64_t)stream->at.ip < 0 ||
             stream->walk.clock.tsc >= stream->decoder->code.era_end)
        return;
    else if (stream->stack.listener)
        at = follow_as(stream, at, end, LISTED);
    else if (stream->config.cyc)
        at = follow_fine(stream, at, end);
    else
        at = follow_coarse(stream, at, end);
    stream->walk.offset += (uint64_t)(at - start);
}
