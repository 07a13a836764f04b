#include "decode/calls/frames.h"

#include <string.h>

/* A sleeping stack gives back its room once this much is unused. */
#define SPARE_CALLS 256

static struct pta_row *row_of(const struct pta_callstack *stack, const struct pta_call *call)
{
    return &stack->figures->rows[call->row];
}

static bool is_visible(const struct pta_call *call)
{
    return !(call->flags & PTA_CALL_HIDDEN);
}

bool pta_frames_reserve(struct pta_callstack *stack)
{
    if (stack->calls.count >= PTA_MAX_CALL_DEPTH)
        return false;
    if (pta_array_reserve(&stack->calls, stack->calls.count + 1))
        return true;
    stack->figures->totals[PTA_TOTAL_FAILED_ALLOCATIONS]++;
    return false;
}

void pta_frames_push(struct pta_callstack *stack, uint32_t row, uint32_t flags,
                     uint64_t return_address)
{
    struct pta_call *call = &stack->calls.items[stack->calls.count++];
    *call = (struct pta_call){ .return_address = return_address,
                               .start = stack->now,
                               .spent_before = stack->spent,
                               .row = row,
                               .flags = flags };
    if (!is_visible(call))
        return;
    if (!stack->listener)
        pta_call_open(stack->figures, row_of(stack, call), call, stack->now, stack->spent);
    else if (stack->listener->enter)
        stack->listener->enter(stack->listener, row_of(stack, call)->function, stack->now);
}

void pta_frames_reveal(struct pta_callstack *stack, uint32_t row, uint32_t flags)
{
    struct pta_call *call = stack->calls.items;
    /* All its time so far went to the calls inside it. */
    uint64_t own_clock =
        stack->calls.count ? call->start - call->spent_before : stack->now - stack->spent;
    memmove(call + 1, call, stack->calls.count++ * sizeof *call);
    *call = (struct pta_call){
        .return_address = PTA_UNKNOWN_ADDRESS,
        .start = stack->epoch_start,
        /* Inner calls of the same function may have been counted already. */
        .total_before = -pta_map_get(&stack->totals, row),
        .spent_before = stack->epoch_start - own_clock,
        .row = row,
        .flags = flags | PTA_CALL_CUT,
    };
    if (!is_visible(call))
        return;
    if (!stack->listener)
        pta_figures_touch(stack->figures, row_of(stack, call));
    else if (stack->listener->reveal)
        stack->listener->reveal(stack->listener, row_of(stack, call)->function);
}

static void pop(struct pta_callstack *stack, bool cut_end)
{
    const struct pta_call *call = &stack->calls.items[--stack->calls.count];
    if (!is_visible(call))
        return;
    struct pta_row *row = row_of(stack, call);
    if (stack->listener) {
        if (stack->listener->leave)
            stack->listener->leave(stack->listener, stack->now, cut_end);
    } else if (!cut_end && !(call->flags & PTA_CALL_CUT)) {
        uint64_t ticks = stack->now - call->start;
        stack->spent = pta_call_account(row, call, stack->now, stack->spent);
        if (ticks && !pta_figures_add_whole(stack->figures, row, ticks))
            pta_figures_add_outlier(stack->figures, row, ticks);
    } else {
        stack->spent = pta_call_account(row, call, stack->now, stack->spent);
        row->unfinished += !(call->flags & PTA_CALL_CUT);
        pta_figures_add_cut(stack->figures, row, stack->now - call->start);
    }
}

void pta_frames_unwind(struct pta_callstack *stack, size_t depth)
{
    while (stack->calls.count > depth)
        pop(stack, false);
}

void pta_frames_resume(struct pta_callstack *stack, struct pta_call *call)
{
    call->spent_before = stack->spent - (stack->now - call->start);
    if (!is_visible(call))
        return;
    struct pta_row *row = row_of(stack, call);
    pta_figures_touch(stack->figures, row);
    row->unfinished -= !(call->flags & PTA_CALL_CUT);
    call->total_before = row->total - (stack->now - call->start);
}

void pta_frames_suspend(struct pta_callstack *stack)
{
    for (size_t i = stack->calls.count; i-- > 0;) {
        const struct pta_call *call = &stack->calls.items[i];
        if (!is_visible(call))
            continue;
        struct pta_row *row = row_of(stack, call);
        stack->spent = pta_call_account(row, call, stack->now, stack->spent);
        row->unfinished += !(call->flags & PTA_CALL_CUT);
    }
}

static void settle(struct pta_callstack *stack, bool remember)
{
    struct pta_figures *figures = stack->figures;
    uint64_t total;
    for (uint32_t row; (row = pta_figures_settle_next(figures, &total)) != PTA_ROW_OUTER;)
        if (remember && total &&
            !pta_map_put(&stack->totals, row, pta_map_get(&stack->totals, row) + total))
            figures->totals[PTA_TOTAL_FAILED_ALLOCATIONS]++;
    if (!stack->time_is_told)
        figures->covered += stack->now - stack->covered_since;
}

void pta_frames_begin_epoch(struct pta_callstack *stack)
{
    stack->epoch_start = stack->covered_since = stack->now;
    if (stack->listener && stack->listener->begin)
        stack->listener->begin(stack->listener, stack->now);
}

void pta_frames_end_epoch(struct pta_callstack *stack, enum pta_gap_reason reason)
{
    while (stack->calls.count)
        pop(stack, true);
    if (stack->listener)
        stack->listener->end(stack->listener, stack->now, stack->anchored, reason);
    else
        settle(stack, false);
    stack->anchored = false;
    pta_map_free(&stack->totals);
}

struct pta_row *pta_frames_visible_row(const struct pta_callstack *stack)
{
    for (size_t i = stack->calls.count; i-- > 0;)
        if (is_visible(&stack->calls.items[i]))
            return row_of(stack, &stack->calls.items[i]);
    return NULL;
}

void pta_stack_wake(struct pta_callstack *stack)
{
    stack->covered_since = stack->now;
    if (stack->listener)
        return;
    pta_array_each (call, &stack->calls)
        pta_frames_resume(stack, call);
}

void pta_stack_sleep(struct pta_callstack *stack)
{
    if (stack->listener || !stack->calls.count)
        return;
    pta_frames_suspend(stack);
    settle(stack, !stack->anchored);
    size_t wanted = stack->calls.count * 2;
    if (stack->calls.capacity < wanted + SPARE_CALLS)
        return;
    struct pta_call *fewer = realloc(stack->calls.items, wanted * sizeof *fewer);
    if (fewer) {
        stack->calls.items = fewer;
        stack->calls.capacity = wanted;
    }
}

void pta_stack_wait(struct pta_callstack *stack, uint64_t tsc, uint64_t asleep)
{
    uint64_t ticks = pta_since(tsc, stack->now);
    struct pta_row *row = stack->listener ? NULL : pta_frames_visible_row(stack);
    if (row)
        row->kernel += ticks;
    stack->now += ticks;
    stack->spent += ticks;
    stack->covered_since += asleep;
}

void pta_stack_set_anchored(struct pta_callstack *stack)
{
    stack->anchored = stack->ever_anchored = true;
    pta_map_free(&stack->totals);
}

void pta_stack_free(struct pta_callstack *stack)
{
    pta_array_free(&stack->calls);
    pta_map_free(&stack->totals);
}
