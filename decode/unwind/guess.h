/* Steps through code that has no unwind entry. Threads: as the unwinder. */
#pragma once

#include "decode/unwind/cfi.h"

struct pta_walk {
    struct pta_space *space;
    uint64_t tsc;
    struct pta_stack stack;
    uint64_t registers[PTA_REGISTER_COUNT];
    bool is_interrupted; /* the instruction pointer is not a return address */
};

/* Turns the registers into the caller's; false where no caller is plausible. */
bool pta_guess_step(struct pta_walk *walk, enum pta_rule_kind kind);
