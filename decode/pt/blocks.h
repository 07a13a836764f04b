/* Runs of instructions, each decoded once with Zydis. Threads: as their code. */
#pragma once

#include "decode/pt/code.h"

/* Instructions up to and including the first branch. Fits the value of a map. */
struct pta_block {
    int32_t displacement;
    uint32_t size : 14, instructions : 9, last_size : 4;
    uint32_t branch : 4; /* enum pta_branch */
    uint32_t leaves : 1; /* a direct branch's target may lie in another function */
};

/* False if there is no code at the address. */
bool pta_block_at(struct pta_code *code, uint64_t address, struct pta_block *block);
/* What its branch means to the call stack when it goes to `to`. */
void pta_block_move(struct pta_code *code, uint64_t address, struct pta_block block, uint64_t to,
                    struct pta_move *move);
/* The first block that needs a packet, following direct branches; false if code is missing on the
 * way, or if there is none to be found, as after `jmp .`. */
bool pta_block_ahead(struct pta_code *code, uint64_t address, struct pta_block *block);
/* Writes an instruction's text, unless that is NULL, and returns its size; 0 if it can't be
 * decoded. */
size_t pta_disassemble(struct pta_code *code, uint64_t address, char *text, size_t capacity);

/* Direct branches in a row that are followed before giving up. */
#define PTA_MAX_DIRECT_BRANCHES 4096

static inline bool pta_block_needs_packet(struct pta_block block)
{
    return block.branch >= PTA_BRANCH_CONDITIONAL;
}

static inline uint64_t pta_block_target(uint64_t address, struct pta_block block)
{
    return address + block.size + (uint64_t)(int64_t)block.displacement;
}
