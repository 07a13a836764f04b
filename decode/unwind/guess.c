#include "decode/unwind/guess.h"

#include "decode/base/util.h"

enum {
    SCAN_WORDS = 24,
    LONGEST_CALL = 7,
    NEARBY = 1 << 16,  /* how far into a function the instruction pointer may be */
    USUAL_SIZE = 4096, /* and how far it mostly is */
};

/* A call's distance counts the bytes from its target through the instruction pointer, or is one of
 * these. */
enum {
    ELSEWHERE = NEARBY,
    NO_CALL,
    UNSEEN = 0, /* the instruction doesn't show its target */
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

static bool ends_in_indirect_call(const uint8_t *end)
{
    for (size_t length = 2; length <= LONGEST_CALL; length++) {
        const uint8_t *start = end - length;
        if (start[0] == 0xff && indirect_call_length(start[1], start[2]) == length)
            return true;
    }
    return false;
}

/* The distance of the call that returns to an address. */
static uint64_t call_before(const struct pta_walk *walk, uint64_t address)
{
    uint8_t code[LONGEST_CALL + 1] = { 0 }, *end = code + LONGEST_CALL;
    int32_t displacement;
    struct pta_region region;
    struct pta_symbol callee;

    if (pta_space_read(walk->space, address - LONGEST_CALL, walk->tsc, code, LONGEST_CALL) !=
        LONGEST_CALL)
        return NO_CALL;
    memcpy(&displacement, end - 4, sizeof displacement);
    uint64_t target = address + (uint64_t)displacement;
    /* The opcode may also be a byte of the instruction before an indirect call. */
    if (end[-5] != 0xe8 || !pta_space_find(walk->space, target, walk->tsc, &region))
        return ends_in_indirect_call(end) ? UNSEEN : NO_CALL;
    if (walk->registers[PTA_RIP] - target < NEARBY - 1)
        return walk->registers[PTA_RIP] - target + 1;
    pta_space_symbol(walk->space, target, walk->tsc, &callee);
    return callee.role == PTA_ROLE_PLT ? UNSEEN : ELSEWHERE;
}

static uint64_t call_in_slot(const struct pta_walk *walk, uint64_t slot)
{
    uint64_t address;
    return pta_stack_word(&walk->stack, slot, &address) ? call_before(walk, address) : NO_CALL;
}

static bool return_through(struct pta_walk *walk, uint64_t slot)
{
    walk->registers[PTA_RSP] = slot + 8;
    return pta_stack_word(&walk->stack, slot, &walk->registers[PTA_RIP]);
}

static bool scan(struct pta_walk *walk, unsigned words, uint64_t distance_limit)
{
    for (uint64_t i = 0, slot = walk->registers[PTA_RSP]; i < words; i++, slot += 8)
        if (call_in_slot(walk, slot) < distance_limit)
            return return_through(walk, slot);
    return false;
}

/* Whether the frame pointer leads to a saved one, and to a return address in this code. */
static bool has_frame(const struct pta_walk *walk, struct pta_region *caller)
{
    uint64_t frame = walk->registers[PTA_RBP], address;
    return frame >= walk->registers[PTA_RSP] && frame % 8 == 0 &&
           pta_stack_word(&walk->stack, frame, &address) &&
           pta_stack_word(&walk->stack, frame + 8, &address) &&
           pta_space_find(walk->space, address, walk->tsc, caller);
}

static bool follow_frame_pointer(struct pta_walk *walk)
{
    uint64_t frame = walk->registers[PTA_RBP];
    return has_frame(walk, &(struct pta_region){ 0 }) &&
           pta_stack_word(&walk->stack, frame, &walk->registers[PTA_RBP]) &&
           return_through(walk, frame + 8);
}

/* Orders calls by how unlikely they are to have entered this function: those that lead into it,
 * the nearest first; then those with an unseen target; then those to other functions. */
static uint64_t doubt(uint64_t distance, const struct pta_symbol *function, uint64_t address)
{
    bool is_bounded = function->role == PTA_ROLE_FUNCTION;
    uint64_t inside = is_bounded ? pta_min(address - function->entry + 1, NEARBY) : USUAL_SIZE;
    if (distance == UNSEEN)
        return inside + 1;
    if (distance == NO_CALL)
        return UINT64_MAX;
    return is_bounded && distance > inside ? inside + 2 : distance;
}

/* The top of a frame may still hold the return address of a call that has ended. */
static bool frame_is_likelier(const struct pta_walk *walk, uint64_t distance)
{
    uint64_t address = walk->registers[PTA_RIP];
    struct pta_region caller;
    struct pta_symbol function;

    if (!has_frame(walk, &caller))
        return false;
    pta_space_symbol(walk->space, address, walk->tsc, &function);
    uint64_t framed = caller.module ? call_in_slot(walk, walk->registers[PTA_RBP] + 8) : UNSEEN;
    return doubt(framed, &function, address) < doubt(distance, &function, address);
}

/* Before `mov %rsp,%rbp` and after `pop %rbp`, the frame pointer is the caller's. */
static bool step_without_frame(struct pta_walk *walk)
{
    uint64_t slot = walk->registers[PTA_RSP], word;
    if (pta_stack_word(&walk->stack, slot, &word) && word == walk->registers[PTA_RBP])
        slot += 8;
    uint64_t distance = call_in_slot(walk, slot);
    return distance != NO_CALL && !frame_is_likelier(walk, distance) && return_through(walk, slot);
}

bool pta_guess_step(struct pta_walk *walk, enum pta_rule_kind kind)
{
    if (kind == PTA_RULE_STUB)
        return scan(walk, 3, NO_CALL); /* lazy binding pushes two words */
    return (walk->is_interrupted && step_without_frame(walk)) || follow_frame_pointer(walk) ||
           (kind == PTA_RULE_MISSING && scan(walk, SCAN_WORDS, ELSEWHERE));
}
