/* What each move does to the stack. */
#include "decode/calls/frames.h"
#include "decode/calls/relay.h"

/* A restarted system call runs its instruction again. */
#define SYSCALL_SIZE 2

static bool at_entry(const struct pta_move *move)
{
    return move->address == move->place.entry && !move->place.hidden;
}

static uint32_t flags_of(const struct pta_place *place)
{
    return place->hidden ? PTA_CALL_HIDDEN : 0;
}

static void begin(struct pta_callstack *stack, const struct pta_move *move, bool entry_seen)
{
    if (!pta_frames_reserve(stack))
        return;
    pta_frames_begin_epoch(stack);
    if (entry_seen)
        pta_frames_push(stack, move->place.row, 0, PTA_UNKNOWN_ADDRESS);
    else
        pta_frames_reveal(stack, move->place.row, flags_of(&move->place));
}

/* The thread is now on a stack that this one knows nothing of. */
static void switch_stacks(struct pta_callstack *stack, const struct pta_move *move)
{
    pta_frames_end_epoch(stack, PTA_GAP_STACK_SWITCH);
    begin(stack, move, at_entry(move));
}

static void enter(struct pta_callstack *stack, const struct pta_move *move, uint32_t flags,
                  uint64_t return_address)
{
    if (!pta_frames_reserve(stack)) {
        switch_stacks(stack, move);
        return;
    }
    if (move->place.saves_context && stack->calls.count)
        pta_stack_top(stack)->flags |= PTA_CALL_SETJMP;
    pta_frames_push(stack, move->place.row, flags, return_address);
}

static void pop(struct pta_callstack *stack)
{
    pta_frames_unwind(stack, stack->calls.count - 1);
}

/* A hidden call thus becomes the call of the function that it led to. */
static void tail_call(struct pta_callstack *stack, const struct pta_move *move)
{
    const struct pta_call *top = pta_stack_top(stack);
    if (top->flags & PTA_CALL_SIGNAL)
        return;
    uint64_t return_address = top->return_address;
    pop(stack);
    enter(stack, move, 0, return_address);
}

/* The depth of the call that longjmp or an exception goes on in, or 0. Among recursive calls that
 * is the innermost one that called setjmp, or else the innermost. */
static size_t landing_depth(const struct pta_callstack *stack, const struct pta_place *place)
{
    size_t innermost = 0;
    uint64_t site = PTA_UNKNOWN_ADDRESS;
    for (size_t depth = stack->calls.count; depth > 0; depth--) {
        const struct pta_call *call = &stack->calls.items[depth - 1];
        bool same = call->row == place->row || (site > place->start && site <= place->end);
        site = call->return_address;
        if (!same || call->flags & PTA_CALL_HIDDEN)
            continue;
        if (call->flags & PTA_CALL_SETJMP)
            return depth;
        innermost = innermost ? innermost : depth;
    }
    return innermost;
}

static void land(struct pta_callstack *stack, const struct pta_move *move, bool by_jump)
{
    size_t depth = at_entry(move) ? 0 : landing_depth(stack, &move->place);
    if (depth)
        pta_frames_unwind(stack, depth);
    else if (!by_jump || !move->place.vague)
        switch_stacks(stack, move);
}

static void jump(struct pta_callstack *stack, const struct pta_move *move)
{
    uint32_t flags = pta_stack_top(stack)->flags;
    if (move->place.hidden)
        return;
    if (at_entry(move) || (flags & PTA_CALL_HIDDEN && !(flags & PTA_CALL_LOCAL)))
        tail_call(stack, move);
    else
        land(stack, move, true);
}

/* The depth of the innermost call with these flags or this return address, or 0. */
static size_t find(const struct pta_callstack *stack, uint32_t flags, uint64_t return_address)
{
    size_t depth = stack->calls.count;
    for (; depth > 0; depth--) {
        const struct pta_call *call = &stack->calls.items[depth - 1];
        if (flags ? call->flags & flags : call->return_address == return_address)
            break;
    }
    return depth;
}

/* The outermost call that is known ends, which shows its caller. */
static void reveal_caller(struct pta_callstack *stack, const struct pta_move *move)
{
    pta_frames_unwind(stack, 0);
    pta_frames_reveal(stack, move->place.row, move->flags | flags_of(&move->place));
}

/* A handler returns to a restorer of its own. A function that code outside an address filter has
 * jumped to returns in that code's place. */
static void return_to_untraced_caller(struct pta_callstack *stack, const struct pta_move *move)
{
    pop(stack);
    const struct pta_call *top = pta_stack_top(stack);
    if (top->flags & PTA_CALL_SIGNAL && top->return_address == move->address &&
        stack->calls.count > 1)
        pop(stack);
}

static void return_astray(struct pta_callstack *stack, const struct pta_move *move)
{
    size_t count = stack->calls.count;
    bool to_restorer = move->flags & PTA_CALL_SIGNAL;
    size_t depth = find(stack, move->flags & PTA_CALL_SIGNAL, move->address);
    bool caller_unknown = pta_stack_top(stack)->return_address == PTA_UNKNOWN_ADDRESS;
    if (to_restorer && depth)
        pta_frames_unwind(stack, depth);
    else if (caller_unknown && count > 1)
        return_to_untraced_caller(stack, move);
    else if (caller_unknown && !stack->anchored && (to_restorer || !at_entry(move)))
        reveal_caller(stack, move);
    else if (!to_restorer && depth > 1)
        pta_frames_unwind(stack, depth - 1);
    else
        land(stack, move, false);
}

/* Whether a thunk's `ret`, its own call dropped, stands for a jump rather than for a return. */
static bool thunk_jumps(const struct pta_callstack *stack, const struct pta_move *move)
{
    const struct pta_call *top = pta_stack_top(stack);
    if (top->return_address == move->address || move->flags & PTA_CALL_SIGNAL)
        return false;
    return top->return_address != PTA_UNKNOWN_ADDRESS || move->address == move->place.entry ||
           move->place.row == top->row;
}

static void return_to(struct pta_callstack *stack, const struct pta_move *move)
{
    const struct pta_call *top = pta_stack_top(stack);
    bool in_thunk = top->flags & PTA_CALL_LOCAL && top->return_address != move->address;
    bool began_in_thunk = stack->calls.count == 1 && top->flags & PTA_CALL_HIDDEN && at_entry(move);
    if (in_thunk && stack->calls.count > 1)
        pop(stack);
    if ((in_thunk || began_in_thunk) && thunk_jumps(stack, move))
        jump(stack, move);
    else if (pta_stack_top(stack)->return_address == move->address && stack->calls.count > 1)
        pop(stack);
    else
        return_astray(stack, move);
}

static bool goes_on_at(uint64_t address, uint64_t expected)
{
    return address == expected || address == expected - SYSCALL_SIZE;
}

/* Untraced code may also call a PLT stub, or a function whose entry is not known. */
static bool is_called(const struct pta_move *move)
{
    return at_entry(move) ||
           (move->kind == PTA_MOVE_ARRIVE && (move->place.hidden || move->place.vague));
}

static void divert(struct pta_callstack *stack, const struct pta_move *move)
{
    uint64_t expected = move->return_address;
    if (goes_on_at(move->address, expected))
        return;
    if (pta_stack_top(stack)->flags & PTA_CALL_SIGNAL) {
        expected = pta_stack_top(stack)->return_address;
        if (is_called(move) && !goes_on_at(move->address, expected)) {
            /* The next signal, at once. */
            enter(stack, move, flags_of(&move->place), PTA_UNKNOWN_ADDRESS);
            return;
        }
        if (stack->calls.count == 1) {
            reveal_caller(stack, move);
            return;
        }
        pop(stack);
        if (goes_on_at(move->address, expected))
            return;
    }
    if (!is_called(move) || !pta_frames_reserve(stack)) {
        land(stack, move, false);
        return;
    }
    pta_frames_push(stack, PTA_ROW_UNKNOWN, PTA_CALL_HIDDEN | PTA_CALL_SIGNAL, expected);
    enter(stack, move, flags_of(&move->place), PTA_UNKNOWN_ADDRESS);
}

/* Whether the move's outcome is the same whatever the callers that a relay can't see. */
static bool is_local(const struct pta_callstack *stack, const struct pta_move *move)
{
    const struct pta_call *top = pta_stack_top(stack);
    if (move->kind == PTA_MOVE_RETURN)
        return stack->calls.count > 1 && top->return_address == move->address;
    if (move->place.saves_context)
        return false;
    return move->kind == PTA_MOVE_CALL || (move->kind == PTA_MOVE_TAIL && stack->calls.count > 1);
}

void pta_stack_move(struct pta_callstack *stack, const struct pta_move *move)
{
    if (move->kind == PTA_MOVE_NONE)
        return;
    if (stack->relay && (!is_local(stack, move) || !pta_frames_reserve(stack))) {
        pta_relay_hand_over(stack, move);
        return;
    }
    if (!stack->calls.count) {
        /* Any other move comes here only after memory ran short. */
        if (move->kind != PTA_MOVE_CUT)
            begin(stack, move, move->kind == PTA_MOVE_ARRIVE && at_entry(move));
        else if (stack->listener)
            stack->listener->end(stack->listener, stack->now, false, move->reason);
        return;
    }
    switch (move->kind) {
    case PTA_MOVE_CALL:
        enter(stack, move, move->flags, move->return_address);
        break;
    case PTA_MOVE_RETURN:
        return_to(stack, move);
        break;
    case PTA_MOVE_TAIL:
    case PTA_MOVE_LAND:
        jump(stack, move);
        break;
    case PTA_MOVE_LEAVE:
        pop(stack);
        if (!stack->calls.count)
            pta_frames_end_epoch(stack, PTA_GAP_UNTRACED);
        break;
    case PTA_MOVE_DIVERT:
    case PTA_MOVE_ARRIVE:
        divert(stack, move);
        break;
    default:
        pta_frames_end_epoch(stack, move->reason);
    }
}

/* An unwinder gives a caller's address less 1, and an interrupted one as it is. */
static uint64_t return_address_of(const struct pta_call *call, uint64_t unwound)
{
    return call->flags & PTA_CALL_SIGNAL ? unwound : unwound + 1;
}

bool pta_stack_fits(const struct pta_callstack *stack, const uint64_t *addresses, size_t count)
{
    size_t depth = stack->calls.count;
    if (!depth || count < depth)
        return false;
    for (size_t i = 1; i < depth; i++) {
        const struct pta_call *call = &stack->calls.items[depth - i];
        if (call->return_address != PTA_UNKNOWN_ADDRESS &&
            !(call->flags & PTA_CALL_SIGNAL ? goes_on_at(addresses[i], call->return_address)
                                            : addresses[i] + 1 == call->return_address))
            return false;
    }
    return true;
}

bool pta_stack_add_caller(struct pta_callstack *stack, uint64_t address,
                          const struct pta_place *place, bool is_restorer)
{
    if (!pta_frames_reserve(stack))
        return false;
    struct pta_call *callee = stack->calls.items;
    if (!is_restorer)
        callee->return_address = return_address_of(callee, address);
    pta_frames_reveal(stack, place->row,
                      is_restorer ? PTA_CALL_HIDDEN | PTA_CALL_SIGNAL : flags_of(place));
    return true;
}
