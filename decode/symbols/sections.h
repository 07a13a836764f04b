/* Where an ELF file keeps its tables. Threads: as its file. */
#pragma once

#include <gelf.h>

#include "decode/symbols/file.h"

/* Spans are offsets in the file. */
struct pta_symbol_section {
    struct pta_span symbols, names;
    uint64_t versions; /* 0 for none */
};

struct pta_stub_section {
    struct pta_span span;
    uint64_t stub_size;
};

/* From the section headers, which a loaded file lacks. Spans are ELF addresses. */
struct pta_sections {
    bool are_read, are_damaged;
    struct pta_symbol_section symtab;
    struct pta_span eh_frame;
    struct pta_stub_section stubs[4];
    size_t stub_count;
    bool has_dwarf, dwarf_is_compressed;
    uint64_t dwarf_size;         /* what libdw would hold in memory */
    struct pta_span shared_link; /* offsets of .gnu_debugaltlink */
    char debuglink[256];
    uint32_t debuglink_crc;
};

void pta_sections_read(struct pta_file *file, struct pta_sections *sections);
typedef void pta_section_visitor(void *context, Elf_Scn *section, GElf_Shdr *header,
                                 const char *name);
/* False if a header or a name was unreadable. */
bool pta_visit_sections(Elf *elf, pta_section_visitor *visit, void *context);
/* Whether names, inlining or lines need a section. */
bool pta_is_needed_dwarf(const char *section_name);

/* From the dynamic segment. Spans are offsets in the file. */
struct pta_dynamic {
    struct pta_symbol_section dynsym;
    struct pta_span relocations[2]; /* that may name a symbol */
};

void pta_dynamic_read(struct pta_file *file, struct pta_dynamic *dynamic);
