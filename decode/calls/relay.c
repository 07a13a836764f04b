#include "decode/calls/relay.h"

#include "decode/calls/frames.h"

#define MAX_LEGS 16384
#define MAX_TOTALS (1U << 18)

bool pta_relay_start(struct pta_relay *relay, struct pta_callstack *stack)
{
    pta_figures_discard(stack->figures);
    stack->calls.count = 0;
    if (!pta_frames_reserve(stack))
        return false;
    stack->calls.items[stack->calls.count++] =
        (struct pta_call){ .return_address = PTA_UNKNOWN_ADDRESS, .flags = PTA_CALL_CUT };
    stack->relay = relay;
    stack->epoch_start = stack->now;
    return true;
}

static bool add_leg(struct pta_relay *relay, struct pta_callstack *stack,
                    const struct pta_move *move, uint64_t start)
{
    const struct pta_row *outer = &stack->figures->rows[PTA_ROW_OUTER];
    for (size_t i = 1; i < stack->calls.count; i++) {
        struct pta_call *call = pta_array_push(&relay->calls);
        if (!call)
            return false;
        *call = stack->calls.items[i];
    }
    struct pta_relay_leg *leg = relay->legs.count < MAX_LEGS ? pta_array_push(&relay->legs) : NULL;
    if (!leg)
        return false;
    *leg = (struct pta_relay_leg){ .end = stack->now,
                                   .asleep = stack->covered_since - start,
                                   .outer_self = outer->self,
                                   .outer_kernel = outer->kernel,
                                   .totals_end = relay->totals.count,
                                   .calls_end = relay->calls.count,
                                   .move = *move };
    return true;
}

void pta_relay_hand_over(struct pta_callstack *stack, const struct pta_move *move)
{
    struct pta_relay *relay = stack->relay;
    struct pta_figures *figures = stack->figures;
    pta_frames_suspend(stack);
    struct pta_relay_total total;
    while ((total.row = pta_figures_settle_next(figures, &total.ticks)) != PTA_ROW_OUTER) {
        if (!total.ticks || relay->failed)
            continue;
        relay->failed = relay->totals.count == MAX_TOTALS ||
                        !pta_array_reserve(&relay->totals, relay->totals.count + 1);
        if (!relay->failed)
            relay->totals.items[relay->totals.count++] = total;
    }
    relay->deepest = pta_max(relay->deepest, stack->calls.capacity);
    relay->failed = relay->failed || !add_leg(relay, stack, move, stack->epoch_start);

    figures->rows[PTA_ROW_OUTER] = (struct pta_row){ .touched = true };
    stack->calls.count = 1;
    stack->epoch_start = stack->now;
    pta_stack_wake(stack);
}

static uint32_t import_row(struct pta_figures *to, const struct pta_figures *from, uint32_t row)
{
    return pta_figures_row(to, from->rows[row].function);
}

static void pass_time(struct pta_callstack *stack, const struct pta_relay_leg *leg)
{
    struct pta_row *row = pta_frames_visible_row(stack);
    if (row)
        row->kernel += leg->outer_kernel;
    stack->spent += leg->end - stack->now - leg->outer_self;
    stack->covered_since += leg->asleep;
    stack->now = leg->end;
}

bool pta_relay_replay(const struct pta_relay *relay, struct pta_figures *figures,
                      struct pta_callstack *stack)
{
    /* A move adds at most two calls. */
    size_t depth = stack->calls.count + relay->calls.count + 2 * relay->legs.count;
    if (relay->failed || depth + relay->deepest >= PTA_MAX_CALL_DEPTH ||
        !pta_array_reserve(&stack->calls, depth))
        return false;
    struct pta_figures *to = stack->figures;
    size_t total = 0, handed = 0;
    pta_array_each (leg, &relay->legs) {
        pass_time(stack, leg);
        /* For a function that is also among the callers, its outer call overwrites this. */
        for (; total < leg->totals_end; total++) {
            uint32_t row = import_row(to, figures, relay->totals.items[total].row);
            pta_figures_touch(to, &to->rows[row]);
            to->rows[row].total += relay->totals.items[total].ticks;
        }
        for (; handed < leg->calls_end; handed++) {
            struct pta_call *call = &stack->calls.items[stack->calls.count++];
            *call = relay->calls.items[handed];
            call->row = import_row(to, figures, call->row);
            pta_frames_resume(stack, call);
        }
        struct pta_move move = leg->move;
        move.place.row = import_row(to, figures, move.place.row);
        pta_stack_move(stack, &move);
    }
    pta_figures_absorb(to, figures);
    return true;
}

void pta_relay_free(struct pta_relay *relay)
{
    pta_array_free(&relay->legs);
    pta_array_free(&relay->totals);
    pta_array_free(&relay->calls);
}
