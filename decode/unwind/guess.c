#include "decode/unwind/guess.h"

enum {
    SCAN_WORDS = 24,
    LONGEST_CALL = 7,
    NEARBY = 1 << 16, /* how far into a function the instruction pointer may be */
};

enum call {
    NO_CALL,
    CALL_ELSEWHERE,
    CALL_HERE, /* or to a place that the instruction doesn't show */
};

/* The length of `call *operand`, from the bytes after its opcode; 0 for another instruction. */
static size_t indirect_call_length(uint8_t modrm, uint8_t sib)
{
    unsigned mode = modrm >> 6, operand = modrm & 7;
    if ((modrm >> 3 & 7) != 2)
        return 0;
    if (mode == 3)
        return 2;
    bool has_sib = operand == 4, absolute = mode == 0 && (has_sib ? sib & 7 : operand) == 5;
    return 2 + (size_t)has_sib + (mode == 1 ? 1 : mode == 2 || absolute ? 4 : 0);
}

static enum call call_before(const struct pta_walk *walk, uint64_t address)
{
    uint8_t code[LONGEST_CALL + 1] = { 0 }, *end = code + LONGEST_CALL;

    if (pta_space_read(walk->space, address - LONGEST_CALL, walk->tsc, code, LONGEST_CALL) !=
        LONGEST_CALL)
        return NO_CALL;
    if (end[-5] == 0xe8) {
        int32_t distance;
        struct pta_symbol callee;
        memcpy(&distance, end - 4, sizeof distance);
        uint64_t target = address + (uint64_t)distance;
        if (walk->registers[PTA_RIP] - target < NEARBY)
            return CALL_HERE;
        pta_space_symbol(walk->space, target, walk->tsc, &callee);
        return callee.role == PTA_ROLE_PLT ? CALL_HERE : CALL_ELSEWHERE;
    }
    for (size_t length = 2; length <= LONGEST_CALL; length++) {
        const uint8_t *start = end - length;
        if (start[0] == 0xff && indirect_call_length(start[1], start[2]) == length)
            return CALL_HERE;
    }
    return NO_CALL;
}

static bool return_through(struct pta_walk *walk, uint64_t slot, enum call needed)
{
    uint64_t address;
    if (!pta_stack_word(&walk->stack, slot, &address) || call_before(walk, address) < needed)
        return false;
    walk->registers[PTA_RIP] = address;
    walk->registers[PTA_RSP] = slot + 8;
    return true;
}

static bool scan(struct pta_walk *walk, unsigned words, enum call needed)
{
    for (unsigned i = 0; i < words; i++)
        if (return_through(walk, walk->registers[PTA_RSP] + 8 * i, needed))
            return true;
    return false;
}

/* Before `mov %rsp,%rbp` and after `pop %rbp`, the frame pointer is the caller's. */
static bool step_without_frame(struct pta_walk *walk)
{
    uint64_t top = walk->registers[PTA_RSP], word;
    return return_through(walk, top, CALL_ELSEWHERE) ||
           (pta_stack_word(&walk->stack, top, &word) && word == walk->registers[PTA_RBP] &&
            return_through(walk, top + 8, CALL_ELSEWHERE));
}

static bool follow_frame_pointer(struct pta_walk *walk)
{
    uint64_t frame = walk->registers[PTA_RBP], saved, address;
    struct pta_region region;

    if (frame < walk->registers[PTA_RSP] || frame % 8 ||
        !pta_stack_word(&walk->stack, frame, &saved) ||
        !pta_stack_word(&walk->stack, frame + 8, &address) ||
        !pta_space_find(walk->space, address, walk->tsc, &region))
        return false;
    walk->registers[PTA_RBP] = saved;
    walk->registers[PTA_RIP] = address;
    walk->registers[PTA_RSP] = frame + 16;
    return true;
}

bool pta_guess_step(struct pta_walk *walk, enum pta_rule_kind kind)
{
    if (kind == PTA_RULE_STUB)
        return scan(walk, 3, CALL_ELSEWHERE); /* lazy binding pushes two words */
    return (walk->is_interrupted && step_without_frame(walk)) || follow_frame_pointer(walk) ||
           (kind == PTA_RULE_MISSING && scan(walk, SCAN_WORDS, CALL_HERE));
}
