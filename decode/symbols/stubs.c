/* The procedure linkage table. */
#include <string.h>

#include "decode/symbols/module.h"

/* The slot that `[endbr64] [bnd] jmp *slot(%rip)` at `start` jumps through, or 0. */
static uint64_t slot_of(struct pta_module *module, uint64_t start)
{
    uint8_t code[11] = { 0 }, *at = code;
    int32_t distance;

    pta_file_read_at(&module->file, start, code, sizeof code);
    at += memcmp(at, "\xf3\x0f\x1e\xfa", 4) ? 0 : 4;
    at += *at == 0xf2;
    if (at[0] != 0xff || at[1] != 0x25)
        return 0;
    memcpy(&distance, at + 2, sizeof distance);
    return start + (uint64_t)(at + 6 - code + distance);
}

/* Without section headers, a table of stubs shows as one unwind entry full of such jumps. */
static bool find_by_shape(struct pta_module *module, uint64_t address,
                          struct pta_stub_section *section)
{
    struct pta_fde fde;
    if (!pta_fde_find(module, address, &fde))
        return false;
    *section = (struct pta_stub_section){ { fde.start, fde.end - fde.start }, 16 };
    if (fde.inherited_frame == 16)
        return slot_of(module, fde.start + 6); /* after the push that starts lazy binding */
    if (section->span.size % 8 || !slot_of(module, fde.start))
        return false;
    if (section->span.size == 8 || slot_of(module, fde.start + 8))
        section->stub_size = 8;
    return true;
}

bool pta_stub_find(struct pta_module *module, uint64_t address, struct pta_span *stub)
{
    const struct pta_sections *sections = pta_module_sections(module);
    struct pta_stub_section section = { 0 };

    for (size_t i = 0; i < sections->stub_count; i++)
        if (pta_span_has(sections->stubs[i].span, address))
            section = sections->stubs[i];
    if (!section.stub_size &&
        (sections->eh_frame.size || !find_by_shape(module, address, &section)))
        return false;
    *stub = (struct pta_span){ address - (address - section.span.start) % section.stub_size,
                               section.stub_size };
    return true;
}

static void read_slots(struct pta_module *module, struct pta_span relocations)
{
    Elf64_Rela entry;
    for (uint64_t at = 0; at < relocations.size; at += sizeof entry) {
        if (pta_file_read(&module->file, relocations.start + at, &entry, sizeof entry) !=
            sizeof entry)
            return;
        uint64_t type = ELF64_R_TYPE(entry.r_info), symbol = ELF64_R_SYM(entry.r_info);
        if (symbol && (type == R_X86_64_JUMP_SLOT || type == R_X86_64_GLOB_DAT) &&
            !pta_map_put(&module->slots, entry.r_offset, symbol))
            return;
    }
}

bool pta_stub_name(struct pta_module *module, uint64_t start, char name[PTA_NAME_CAPACITY])
{
    if (!module->slots_are_read) {
        struct pta_dynamic dynamic;
        pta_dynamic_read(&module->file, &dynamic);
        for (size_t i = 0; i < PTA_COUNT(dynamic.relocations); i++)
            read_slots(module, dynamic.relocations[i]);
        module->dynsym = dynamic.dynsym;
        module->slots_are_read = true;
    }
    uint64_t index = pta_map_get(&module->slots, slot_of(module, start));
    Elf64_Sym symbol;
    return index &&
           pta_file_read(&module->file, module->dynsym.symbols.start + index * sizeof symbol,
                         &symbol, sizeof symbol) == sizeof symbol &&
           pta_file_read_text(&module->file, module->dynsym.names.start + symbol.st_name, name,
                              PTA_NAME_CAPACITY);
}
