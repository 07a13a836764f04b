/* Runs of instructions, each decoded once with Zydis and linked to where it has led.
 * Threads: as their code. */
#pragma once

#include "decode/pt/code.h"

/* Direct branches in a row that are followed before giving up. */
#define PTA_MAX_DIRECT_BRANCHES 4096

/* Instructions up to and including the first branch, or the end of a function. */
struct pta_block {
    uint64_t address;
    const struct pta_place *place;
    struct pta_block *successors[2]; /* by whether the branch is taken; NULL until needed */
    int32_t displacement;
    uint8_t size, last_size, instructions;
    uint8_t branch : 7;       /* enum pta_branch */
    bool leads_to_packet : 1; /* known to, by direct branches at most */
};

/* False if there is no instruction there or memory is short. */
bool pta_block_decode(struct pta_code *code, uint64_t address, struct pta_block *block);
/* The same, remembered; or NULL. Blocks last until their code is
 * forgotten. */
struct pta_block *pta_block_at(struct pta_code *code, uint64_t address);
/* Whether direct branches lead from here to a block that needs a packet, unlike `jmp .`. */
bool pta_block_find_packet(struct pta_code *code, struct pta_block *block);
/* Writes an instruction's text, unless that is NULL, and returns its size; 0 if it can't be
 * decoded. */
size_t pta_disassemble(struct pta_code *code, uint64_t address, char *text, size_t capacity);

static inline bool pta_block_needs_packet(const struct pta_block *block)
{
    return block->branch >= PTA_BRANCH_CONDITIONAL;
}

static inline uint64_t pta_block_target(const struct pta_block *block, bool taken)
{
    return block->address + block->size + (uint64_t)((int64_t)block->displacement * taken);
}

static inline struct pta_block *pta_block_after(struct pta_code *code, struct pta_block *block,
                                                bool taken)
{
    if (!block->successors[taken])
        block->successors[taken] = pta_block_at(code, pta_block_target(block, taken));
    return block->successors[taken];
}
