/* Return addresses from a copy of a thread's registers and stack, without frame pointers.
 *
 * Threads: the one that uses the space. */
#pragma once

#include "decode/symbols/space.h"

/* In the order of DWARF's numbers. */
enum pta_register {
    PTA_RAX,
    PTA_RDX,
    PTA_RCX,
    PTA_RBX,
    PTA_RSI,
    PTA_RDI,
    PTA_RBP,
    PTA_RSP,
    PTA_R8,
    PTA_R15 = PTA_R8 + 7,
    PTA_RIP,
    PTA_REGISTER_COUNT
};

struct pta_snapshot {
    uint64_t tsc;
    uint64_t registers[PTA_REGISTER_COUNT];
    const void *stack; /* from the stack pointer up */
    size_t stack_size;
};

struct pta_unwinder;

struct pta_unwinder *pta_unwinder_new(struct pta_space *space);
/* Fills `addresses` innermost first and returns how many, at least 1. The first is the instruction
 * pointer, as is one that a signal interrupted; each other is a return address less 1, so that it
 * lies inside the call. *complete tells whether the last is the thread's entry. */
size_t pta_unwind(struct pta_unwinder *unwinder, const struct pta_snapshot *snapshot,
                  uint64_t *addresses, size_t capacity, bool *complete);
/* The same, and for each frame its canonical frame address: the stack pointer before the call that
 * made the frame, so that its return address is 8 bytes below. 0 where that is unknown. */
size_t pta_unwind_frames(struct pta_unwinder *unwinder, const struct pta_snapshot *snapshot,
                         uint64_t *addresses, uint64_t *frame_addresses, size_t capacity,
                         bool *complete);
void pta_unwinder_free(struct pta_unwinder *unwinder);
