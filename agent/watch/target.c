#include "agent/watch/target.h"

#include <Zydis/Zydis.h>

#include "decode/base/util.h"

#define LONGEST_FUNCTION (256 * PTA_KIB)

struct survey {
    const struct pta_match *match;
    struct pta_watch_target *target;
    unsigned returns;
    bool has_tail_call;
};

static bool is_inside(const struct pta_match *match, uint64_t address)
{
    for (size_t i = 0; i < match->range_count; i++)
        if (address >= match->ranges[i].start && address < match->ranges[i].end)
            return true;
    return false;
}

/* A switch adds its table's base just before, or indexes an absolute table. A tail call that is
 * taken for a switch only leaves its calls untimed. */
static bool is_switch(const ZydisDecodedInstruction *jump, const ZydisDecodedOperand *operand,
                      bool after_add)
{
    if (operand->type == ZYDIS_OPERAND_TYPE_MEMORY)
        return operand->mem.base == ZYDIS_REGISTER_NONE && operand->mem.scale == 8;
    return after_add || jump->attributes & ZYDIS_ATTRIB_HAS_NOTRACK;
}

static void note(struct survey *survey, uint64_t address,
                 const ZydisDecodedInstruction *instruction, const ZydisDecodedOperand *operand,
                 bool after_add)
{
    ZydisInstructionCategory category = instruction->meta.category;
    if (category == ZYDIS_CATEGORY_RET && survey->returns++ < PTA_COUNT(survey->target->exits))
        survey->target->exits[survey->returns - 1] = address;
    if (category != ZYDIS_CATEGORY_UNCOND_BR && category != ZYDIS_CATEGORY_COND_BR)
        return;
    if (operand->type != ZYDIS_OPERAND_TYPE_IMMEDIATE) {
        survey->has_tail_call |= !is_switch(instruction, operand, after_add);
        return;
    }
    uint64_t to = address + instruction->length + operand->imm.value.u;
    survey->target->loops_to_entry |= to == survey->target->entry;
    /* A conditional jump out leads to a cold part that has no name. */
    survey->has_tail_call |= category == ZYDIS_CATEGORY_UNCOND_BR && !is_inside(survey->match, to);
}

/* False if the range is not all known instructions. */
static bool read_range(struct survey *survey, struct pta_space *space,
                       const struct pta_code_range *range)
{
    ZydisDecoder decoder;
    ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
    ZydisDecodedInstruction instruction = { 0 };
    ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
    for (uint64_t at = range->start; at < range->end; at += instruction.length) {
        uint8_t bytes[ZYDIS_MAX_INSTRUCTION_LENGTH];
        size_t size =
            pta_space_read(space, at, UINT64_MAX, bytes, pta_min(sizeof bytes, range->end - at));
        bool after_add = instruction.mnemonic == ZYDIS_MNEMONIC_ADD;
        if (at - range->start > LONGEST_FUNCTION ||
            !ZYAN_SUCCESS(ZydisDecoderDecodeFull(&decoder, bytes, size, &instruction, operands)))
            return false;
        note(survey, at, &instruction, operands, after_add);
    }
    return true;
}

void pta_watch_target_of(struct pta_space *space, const struct pta_match *match,
                         unsigned breakpoints, struct pta_watch_target *target)
{
    *target =
        (struct pta_watch_target){ .function = match->function, .entry = match->ranges[0].start };
    struct survey survey = { .match = match, .target = target };
    bool is_known = true;
    for (size_t i = 0; is_known && i < match->range_count; i++)
        is_known = read_range(&survey, space, &match->ranges[i]);
    target->by_return_address =
        !is_known || survey.has_tail_call || !survey.returns || survey.returns >= breakpoints;
    target->exit_count = target->by_return_address ? breakpoints - 1 : survey.returns;
}
