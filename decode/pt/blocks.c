#include "decode/pt/blocks.h"

#include <Zydis/Zydis.h>

#define READ_SIZE 64
#define MAX_BLOCK_SIZE (UINT8_MAX - PTA_MAX_INSTRUCTION_SIZE)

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

static void decode(struct pta_code *code, struct pta_block *block)
{
    ZydisDecoder decoder;
    ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
    ZydisDecoderEnableMode(&decoder, ZYDIS_DECODER_MODE_MINIMAL, ZYAN_TRUE);
    uint8_t bytes[MAX_BLOCK_SIZE + PTA_MAX_INSTRUCTION_SIZE];
    size_t available = 0;
    size_t limit = pta_min(MAX_BLOCK_SIZE, block->place->end - block->address);
    while (block->branch == PTA_BRANCH_NONE && block->size < limit) {
        ZydisDecodedInstruction instruction;
        if (available - block->size < PTA_MAX_INSTRUCTION_SIZE)
            available += pta_code_read(code, block->address + available, bytes + available,
                                       pta_min(sizeof bytes - available, READ_SIZE));
        if (!ZYAN_SUCCESS(ZydisDecoderDecodeInstruction(&decoder, NULL, bytes + block->size,
                                                        available - block->size, &instruction)))
            return;
        block->branch = branch_of(&instruction) & 0x7f;
        block->size = (uint8_t)(block->size + instruction.length);
        block->last_size = instruction.length;
        block->instructions++;
        if (block->branch >= PTA_BRANCH_JUMP && block->branch <= PTA_BRANCH_CONDITIONAL)
            block->displacement = (int32_t)instruction.raw.imm[0].value.s;
    }
    block->leads_to_packet = pta_block_needs_packet(block);
}

bool pta_block_decode(struct pta_code *code, uint64_t address, struct pta_block *block)
{
    *block = (struct pta_block){ .address = address, .place = code->last_place };
    if (!block->place || !pta_place_holds(block->place, address))
        block->place = code->last_place = pta_code_known_place(code, address);
    if (block->place)
        decode(code, block);
    return block->instructions;
}

struct pta_block *pta_block_at(struct pta_code *code, uint64_t address)
{
    struct pta_block fresh, *block = (void *)pta_map_get(&code->blocks, address);
    if (block)
        return block;
    if (!pta_block_decode(code, address, &fresh) ||
        !(block = pta_code_allocate(code, sizeof *block)) ||
        !pta_map_put(&code->blocks, address, (uintptr_t)block))
        return NULL;
    *block = fresh;
    return block;
}

bool pta_block_find_packet(struct pta_code *code, struct pta_block *block)
{
    struct pta_block *ahead = block;
    for (unsigned i = 0; ahead && !ahead->leads_to_packet && i < PTA_MAX_DIRECT_BRANCHES; i++)
        ahead = pta_block_after(code, ahead, true);
    if (!ahead || !ahead->leads_to_packet)
        return false;
    for (; block != ahead; block = block->successors[true])
        block->leads_to_packet = true;
    return true;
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
