#include "decode/pt/blocks.h"

#include <Zydis/Zydis.h>
#include <string.h>

#define MAX_INSTRUCTIONS 255

_Static_assert(sizeof(struct pta_block) == sizeof(uint64_t), "a block is the value of a map");

static enum pta_branch one_byte_branch(const ZydisDecodedInstruction *instruction)
{
    static const uint8_t group_five[8] = { [2] = PTA_BRANCH_INDIRECT_CALL,
                                           [3] = PTA_BRANCH_ODD,
                                           [4] = PTA_BRANCH_INDIRECT_JUMP,
                                           [5] = PTA_BRANCH_ODD };
    switch (instruction->opcode) {
    case 0x70 ... 0x7f:
    case 0xe0 ... 0xe3: /* loop, jrcxz */
        return PTA_BRANCH_CONDITIONAL;
    case 0xe8:
        return PTA_BRANCH_CALL;
    case 0xe9:
    case 0xeb:
        return PTA_BRANCH_JUMP;
    case 0xc2:
    case 0xc3:
        return PTA_BRANCH_RETURN;
    case 0xff:
        return group_five[instruction->raw.modrm.reg];
    case 0xca ... 0xcf: /* far returns, software interrupts */
    case 0xf1:
        return PTA_BRANCH_ODD;
    default:
        return PTA_BRANCH_NONE;
    }
}

static enum pta_branch branch_of(const ZydisDecodedInstruction *instruction)
{
    if (instruction->encoding != ZYDIS_INSTRUCTION_ENCODING_LEGACY)
        return PTA_BRANCH_NONE;
    if (instruction->opcode_map == ZYDIS_OPCODE_MAP_DEFAULT)
        return one_byte_branch(instruction);
    if (instruction->opcode_map == ZYDIS_OPCODE_MAP_0F && instruction->opcode >> 4 == 0x8)
        return PTA_BRANCH_CONDITIONAL;
    switch (instruction->mnemonic) {
    case ZYDIS_MNEMONIC_SYSCALL:
        return PTA_BRANCH_SYSCALL;
    case ZYDIS_MNEMONIC_SYSRET:
    case ZYDIS_MNEMONIC_SYSENTER:
    case ZYDIS_MNEMONIC_SYSEXIT:
    case ZYDIS_MNEMONIC_VMCALL:
    case ZYDIS_MNEMONIC_VMLAUNCH:
    case ZYDIS_MNEMONIC_VMRESUME:
    case ZYDIS_MNEMONIC_UIRET:
        return PTA_BRANCH_ODD;
    default:
        return PTA_BRANCH_NONE;
    }
}

static bool may_leave(struct pta_code *code, uint64_t address, struct pta_block block)
{
    uint64_t target = pta_block_target(address, block);
    struct pta_place place = pta_code_place(code, address + block.size - block.last_size);
    return target < place.start || target >= place.end;
}

/* False unless the block is whole, and so worth keeping. */
static bool decode(struct pta_code *code, uint64_t address, struct pta_block *block)
{
    ZydisDecoder decoder;
    ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
    ZydisDecoderEnableMode(&decoder, ZYDIS_DECODER_MODE_MINIMAL, ZYAN_TRUE);
    ZydisDecodedInstruction instruction;
    uint8_t bytes[4 * PTA_MAX_INSTRUCTION_SIZE];
    size_t size = 0, count = 0, at = 0, available = 0;
    enum pta_branch branch = PTA_BRANCH_NONE;
    while (branch == PTA_BRANCH_NONE && count < MAX_INSTRUCTIONS) {
        if (available - at < PTA_MAX_INSTRUCTION_SIZE) {
            available = pta_code_read(code, address + size, bytes, sizeof bytes);
            at = 0;
        }
        if (!ZYAN_SUCCESS(ZydisDecoderDecodeInstruction(&decoder, NULL, bytes + at, available - at,
                                                        &instruction)))
            break;
        branch = branch_of(&instruction);
        *block = (struct pta_block){ .size = (size += instruction.length) & 0x3fff,
                                     .instructions = ++count & 0x1ff,
                                     .last_size = instruction.length & 0xfU,
                                     .branch = branch & 0xf };
        at += instruction.length;
    }
    if (!count)
        *block = (struct pta_block){ .branch = available ? PTA_BRANCH_ODD : PTA_BRANCH_NONE };
    if (branch >= PTA_BRANCH_JUMP && branch <= PTA_BRANCH_CONDITIONAL) {
        block->displacement = (int32_t)instruction.raw.imm[0].value.s;
        block->leaves = branch == PTA_BRANCH_CALL || may_leave(code, address, *block);
    }
    return count > 0;
}

bool pta_block_at(struct pta_code *code, uint64_t address, struct pta_block *block)
{
    uint64_t value = pta_map_get(&code->blocks, address);
    memcpy(block, &value, sizeof value);
    if (value)
        return true;
    if (!decode(code, address, block))
        return block->branch == PTA_BRANCH_ODD;
    /* The map doubles when it is half full. */
    if (code->blocks.count * 4 * sizeof *code->blocks.slots > code->limit)
        pta_map_free(&code->blocks);
    memcpy(&value, block, sizeof value);
    pta_map_put(&code->blocks, address, value);
    return true;
}

void pta_block_move(struct pta_code *code, uint64_t address, struct pta_block block, uint64_t to,
                    struct pta_move *move)
{
    uint64_t next = address + block.size;
    bool stays = block.branch <= PTA_BRANCH_CONDITIONAL && (!block.leaves || to == next);
    move->kind = PTA_MOVE_NONE;
    if (!stays)
        pta_code_move(code, block.branch, next - block.last_size, next, to, move);
}

bool pta_block_ahead(struct pta_code *code, uint64_t address, struct pta_block *block)
{
    for (unsigned i = 0; i < PTA_MAX_DIRECT_BRANCHES && pta_block_at(code, address, block); i++) {
        if (pta_block_needs_packet(*block))
            return true;
        address = pta_block_target(address, *block);
    }
    return false;
}

size_t pta_disassemble(struct pta_code *code, uint64_t address, char *text, size_t capacity)
{
    uint8_t bytes[PTA_MAX_INSTRUCTION_SIZE];
    size_t size = pta_code_read(code, address, bytes, sizeof bytes);
    ZydisDecoder decoder;
    ZydisDecodedInstruction instruction;
    ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
    ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
    if (!ZYAN_SUCCESS(ZydisDecoderDecodeFull(&decoder, bytes, size, &instruction, operands)))
        return 0;
    if (text) {
        ZydisFormatter formatter;
        ZydisFormatterInit(&formatter, ZYDIS_FORMATTER_STYLE_ATT);
        ZydisFormatterSetProperty(&formatter, ZYDIS_FORMATTER_PROP_HEX_UPPERCASE, ZYAN_FALSE);
        ZydisFormatterSetProperty(&formatter, ZYDIS_FORMATTER_PROP_ADDR_PADDING_ABSOLUTE,
                                  (ZyanUPointer)ZYDIS_PADDING_DISABLED);
        ZydisFormatterFormatInstruction(&formatter, &instruction, operands,
                                        instruction.operand_count_visible, text, capacity, address,
                                        NULL);
    }
    return instruction.length;
}
