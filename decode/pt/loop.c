#include "decode/pt/loop.h"

#include <string.h>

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
    const uint64_t *slots;
    struct pta_call *top;
    uint64_t ip, instructions, tsc;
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
    memcpy(loop->tip_masks, masks, sizeof masks);
    memcpy(loop->tip_kept, kept, sizeof kept);
    memcpy(loop->tip_sizes, sizes, sizeof sizes);
}

PTA_HOT const struct pta_edge *home_edge(const struct run *run, uint64_t input)
{
    return (const void *)&run->slots[pta_edge_home(run->ip, input, run->loop->home_mask)];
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

PTA_HOT void close_top(struct run *run, uint64_t tsc)
{
    static const struct pta_edge no_edges;
    struct pta_loop *loop = run->loop;
    uint64_t ticks = tsc - run->top->start;
    if (run->style == LISTED)
        loop->listener->leave(loop->listener, tsc, false);
    if (run->style == LISTED || (run->style == COARSE && PTA_LIKELY(!ticks)))
        return;
    struct pta_row *row = &loop->rows[run->top->row];
    loop->spent = pta_call_account(row, run->top, tsc, loop->spent);
    if (PTA_UNLIKELY(!pta_figures_add_whole(loop->figures, row, ticks))) {
        loop->outliers[loop->outlier_count++] = (struct pta_outlier){ row, ticks };
        run->slots = (const uint64_t *)&no_edges;
        loop->home_mask = 0;
    }
}

PTA_HOT uint64_t return_address_of(const struct run *run, const struct pta_edge *edge)
{
    return run->ip + (uint64_t)(int64_t)edge->return_offset;
}

PTA_HOT void push(struct run *run, const struct pta_edge *edge, uint64_t tsc)
{
    (++run->top)->return_address = return_address_of(run, edge);
    run->loop->calls++;
    open_top(run, edge->row, tsc);
}

PTA_HOT void pop(struct run *run)
{
    close_top(run, run->next);
    run->ip = run->top--->return_address;
}

PTA_HOT bool can_return(const struct run *run, const struct pta_edge *edge, bool tip)
{
    if (edge->effects & PTA_EDGE_CALL)
        return !tip || return_address_of(run, edge) == edge->address;
    return tip ? run->top->return_address == edge->address : run->top != run->loop->floor;
}

/* Any mix of effects. False, with nothing done, unless the stack takes them in the plain way. */
PTA_HOT bool take_effects(struct run *run, const struct pta_edge *edge, bool tip)
{
    uint32_t effects = edge->effects;
    uint64_t start = effects & PTA_EDGE_EARLY ? run->now : run->next;
    if (effects & PTA_EDGE_CALL) {
        if (PTA_UNLIKELY(run->top == run->loop->last ||
                         (tip && effects & PTA_EDGE_RETURN && !can_return(run, edge, tip))))
            return false;
        push(run, edge, start);
    } else if (PTA_UNLIKELY(effects & PTA_EDGE_UNUSUAL || run->top->flags ||
                            (effects & PTA_EDGE_RETURN && !can_return(run, edge, tip)))) {
        return false;
    } else if (effects & PTA_EDGE_TAIL) {
        close_top(run, start);
        open_top(run, edge->row, start);
    }
    if (effects & PTA_EDGE_RETURN)
        pop(run);
    else if (tip && PTA_UNLIKELY(effects & PTA_EDGE_IDLE))
        run->ip += (uint64_t)(int64_t)edge->detour;
    else
        run->ip = edge->address;
    if (tip && effects & PTA_EDGE_RETURN) {
        run->loop->floor = run->top;
        run->loop->returned_by_tip = true;
    }
    run->now = effects & PTA_EDGE_IDLE ? run->now : run->next;
    return true;
}

PTA_HOT bool stop(struct run *run, uint32_t symbol, enum pta_loop_stop why,
                  enum pta_loop_stop *result)
{
    run->loop->symbol = symbol;
    *result = why;
    return false;
}

PTA_HOT bool take_tnt(struct run *run, uint32_t symbol, enum pta_loop_stop *result)
{
    for (;;) {
        const struct pta_edge *edge = home_edge(run, symbol);
        if (PTA_UNLIKELY(!pta_edge_is(edge, run->ip, symbol, 0, false)))
            return stop(run, symbol, PTA_LOOP_NO_EDGE, result);
        if (PTA_LIKELY(!edge->effects)) {
            run->ip = edge->address;
            run->now = run->next;
            run->instructions += edge->instructions;
            return true;
        }
        if (edge->effects == PTA_EDGE_RETURN && PTA_LIKELY(run->top != run->loop->floor)) {
            pop(run);
            run->now = run->next;
        } else if (PTA_UNLIKELY(!take_effects(run, edge, false))) {
            return stop(run, symbol, PTA_LOOP_UNUSUAL, result);
        }
        run->instructions += edge->instructions;
        if (!(symbol = edge->rest))
            return true;
    }
}

PTA_HOT bool take_tip(struct run *run, size_t form, enum pta_loop_stop *result)
{
    struct pta_loop *loop = run->loop;
    uint64_t target;
    memcpy(&target, run->at + 1, sizeof target);
    target = (target & loop->tip_masks[form]) | (loop->last_ip & loop->tip_kept[form]);
    const struct pta_edge *edge = home_edge(run, target);
    if (PTA_UNLIKELY(!pta_edge_is(edge, run->ip, PTA_TIP_SYMBOL, target, true))) {
        loop->target = target;
        return stop(run, PTA_TIP_SYMBOL, PTA_LOOP_NO_EDGE, result);
    }
    if (edge->effects == PTA_EDGE_CALL && PTA_LIKELY(run->top != loop->last)) {
        push(run, edge, run->next);
    } else if (edge->effects) {
        if (PTA_UNLIKELY(!take_effects(run, edge, true)))
            return stop(run, PTA_TIP_SYMBOL, PTA_LOOP_UNUSUAL, result);
        run->instructions += edge->instructions;
        if (!(edge->effects & PTA_EDGE_IDLE)) {
            loop->last_ip = run->ip;
            run->at += loop->tip_sizes[*run->at >> 5];
        }
        return true;
    }
    run->now = run->next;
    run->instructions += edge->instructions;
    run->at += loop->tip_sizes[form];
    run->ip = loop->last_ip = target;
    return true;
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
    enum pta_loop_stop result = PTA_LOOP_AT_PACKET;
    uint32_t rest = run->loop->symbol;
    run->loop->symbol = 0;
    if (rest > PTA_TIP_SYMBOL && !take_tnt(run, rest, &result))
        return result;
    while (PTA_LIKELY(run->at < run->loop->end)) {
        uint32_t byte = run->style == COARSE ? *run->at : take_cyc(run, *run->at);
        if (PTA_LIKELY(!(byte & 1)) && PTA_LIKELY(byte > 2)) {
            run->at++;
            if (PTA_UNLIKELY(!take_tnt(run, byte, &result)))
                return result;
        } else if ((byte & TIP_MASK) == TIP_OPCODE) {
            if (PTA_UNLIKELY(!take_tip(run, byte >> 5, &result)))
                return result;
        } else if (PTA_UNLIKELY(byte == 0)) {
            run->at++;
        } else if (PTA_UNLIKELY(byte != PTA_MTC_OPCODE || !take_mtc(run))) {
            break;
        }
    }
    return PTA_LOOP_AT_PACKET;
}

PTA_HOT enum pta_loop_stop run_as(struct pta_loop *loop, enum style style)
{
    struct run run = { .loop = loop,
                       .at = loop->at,
                       .slots = loop->slots,
                       .top = loop->top,
                       .ip = loop->ip,
                       .instructions = loop->instructions,
                       .tsc = loop->clock.tsc,
                       .now = loop->now,
                       .next = pta_max(loop->now, loop->clock.tsc),
                       .style = style };
    loop->short_cyc = loop->clock.steady_rate ? SHORT_CYC : UINT8_MAX;
    enum pta_loop_stop result = take_packets(&run);
    loop->at = run.at;
    loop->top = run.top;
    loop->ip = run.ip;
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
