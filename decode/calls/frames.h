/* The single steps on a stack that its rules are made of. Private to this folder. */
#pragma once

#include "decode/calls/stack.h"

/* False if the stack can't take one more call. */
bool pta_frames_reserve(struct pta_callstack *stack);
/* Needs reserved room. */
void pta_frames_push(struct pta_callstack *stack, uint32_t row, uint32_t flags,
                     uint64_t return_address);
/* Puts a call that has run since the epoch began under all others. Needs reserved room. */
void pta_frames_reveal(struct pta_callstack *stack, uint32_t row, uint32_t flags);
/* Ends the innermost calls now, until `depth` are left. */
void pta_frames_unwind(struct pta_callstack *stack, size_t depth);
/* Starts or restarts the accounts of a call that is already open. */
void pta_frames_resume(struct pta_callstack *stack, struct pta_call *call);
/* Adds the time of all open calls to their rows. */
void pta_frames_suspend(struct pta_callstack *stack);
void pta_frames_begin_epoch(struct pta_callstack *stack);
void pta_frames_end_epoch(struct pta_callstack *stack, enum pta_gap_reason reason);
/* The row that the thread's time goes to; NULL if every open call is hidden. */
struct pta_row *pta_frames_visible_row(const struct pta_callstack *stack);
