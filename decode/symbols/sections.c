#include "decode/symbols/sections.h"

#include <elfutils/libdwelf.h>
#include <stdio.h>
#include <string.h>

static void note_symtab(Elf *elf, const GElf_Shdr *header, struct pta_sections *sections)
{
    GElf_Shdr names;
    if (gelf_getshdr(elf_getscn(elf, header->sh_link), &names) && names.sh_type == SHT_STRTAB)
        sections->symtab = (struct pta_symbol_section){ { header->sh_offset, header->sh_size },
                                                        { names.sh_offset, names.sh_size },
                                                        0 };
    else
        sections->are_damaged = true;
}

static void note_stubs(const char *name, const GElf_Shdr *header, struct pta_sections *sections)
{
    /* A static program's .plt has 8-byte stubs, and says so only by its alignment. */
    bool narrow = header->sh_entsize ? header->sh_entsize == 8 : header->sh_addralign == 8;
    if ((!strcmp(name, ".iplt") || !strcmp(name, ".plt") || !strncmp(name, ".plt.", 5)) &&
        sections->stub_count < PTA_COUNT(sections->stubs))
        sections->stubs[sections->stub_count++] =
            (struct pta_stub_section){ { header->sh_addr, header->sh_size }, narrow ? 8 : 16 };
}

bool pta_is_needed_dwarf(const char *section_name)
{
    static const char *const needed[] = { "info",   "abbrev",   "str",  "line",       "line_str",
                                          "ranges", "rnglists", "addr", "str_offsets" };
    for (size_t i = 0; i < PTA_COUNT(needed) && !strncmp(section_name, ".debug_", 7); i++)
        if (!strcmp(section_name + 7, needed[i]))
            return true;
    return false;
}

static void note_dwarf(struct pta_file *file, const char *name, const GElf_Shdr *header,
                       struct pta_sections *sections)
{
    Elf64_Chdr compressed = { 0 };
    if (header->sh_flags & SHF_COMPRESSED) {
        pta_file_read_bulk(file, header->sh_offset, &compressed, sizeof compressed);
        sections->dwarf_is_compressed = true;
    }
    sections->dwarf_size += pta_min(pta_max(header->sh_size, compressed.ch_size), UINT32_MAX);
    sections->has_dwarf |= !strcmp(name, ".debug_info");
}

bool pta_visit_sections(Elf *elf, pta_section_visitor *visit, void *context)
{
    size_t names = 0;
    bool is_sound = elf_getshdrstrndx(elf, &names) == 0;

    for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
        GElf_Shdr header;
        const char *name =
            gelf_getshdr(section, &header) ? elf_strptr(elf, names, header.sh_name) : NULL;
        if (name)
            visit(context, section, &header, name);
        else
            is_sound = false;
    }
    return is_sound;
}

struct survey {
    struct pta_file *file;
    Elf *elf;
    struct pta_sections *sections;
};

static void note_section(void *context, Elf_Scn *section, GElf_Shdr *header, const char *name)
{
    const struct survey *survey = context;
    struct pta_sections *sections = survey->sections;

    (void)section;
    if (header->sh_type == SHT_NOBITS)
        return;
    if (header->sh_type == SHT_SYMTAB)
        note_symtab(survey->elf, header, sections);
    else if (!strcmp(name, ".eh_frame"))
        sections->eh_frame = (struct pta_span){ header->sh_addr, header->sh_size };
    else if (!strcmp(name, ".gnu_debugaltlink"))
        sections->shared_link = (struct pta_span){ header->sh_offset, header->sh_size };
    else if (pta_is_needed_dwarf(name))
        note_dwarf(survey->file, name, header, sections);
    else if (header->sh_flags & SHF_EXECINSTR)
        note_stubs(name, header, sections);
}

static void note_sections(struct pta_file *file, Elf *elf, struct pta_sections *sections)
{
    if (!pta_visit_sections(elf, note_section, &(struct survey){ file, elf, sections }))
        sections->are_damaged = true;
    /* A file of shared DWARF has no program headers to lead to its build ID. */
    const void *id;
    ssize_t id_size = file->layout.segment_count ? 0 : dwelf_elf_gnu_build_id(elf, &id);
    if (id_size > 0) {
        file->layout.build_id.size =
            (uint8_t)pta_min((size_t)id_size, sizeof file->layout.build_id.bytes);
        memcpy(file->layout.build_id.bytes, id, file->layout.build_id.size);
    }
    const char *link = dwelf_elf_gnu_debuglink(elf, &sections->debuglink_crc);
    if (link && !strchr(link, '/'))
        snprintf(sections->debuglink, sizeof sections->debuglink, "%s", link);
}

void pta_sections_read(struct pta_file *file, struct pta_sections *sections)
{
    int fd = sections->are_read ? -1 : pta_file_descriptor(file);
    if (fd < 0)
        return;
    elf_version(EV_CURRENT);
    Elf *elf = elf_begin(fd, ELF_C_READ, NULL);
    GElf_Ehdr header;
    if (gelf_getehdr(elf, &header)) {
        sections->are_read = true;
        sections->are_damaged = header.e_shoff >= (uint64_t)file->status.st_size;
        note_sections(file, elf, sections);
    }
    elf_end(elf);
}

static uint32_t word_at(struct pta_file *file, uint64_t offset, uint32_t otherwise)
{
    pta_file_read(file, offset, &otherwise, sizeof otherwise);
    return otherwise;
}

/* The table ends with the chain of its highest bucket. */
static uint64_t count_hashed_symbols(struct pta_file *file, uint64_t table)
{
    enum {
        MAX_SYMBOLS = 1 << 24
    };
    uint32_t bucket_count = word_at(file, table, 0), first = word_at(file, table + 4, 0), last = 0;
    uint64_t buckets = table + 16 + 8 * (uint64_t)word_at(file, table + 8, 0);

    for (uint64_t i = 0; i < pta_min(bucket_count, MAX_SYMBOLS);) {
        uint32_t chunk[1024];
        size_t count = pta_file_read_bulk(file, buckets + 4 * i, chunk,
                                          4 * pta_min(bucket_count - i, PTA_COUNT(chunk))) /
                       4;
        if (!count)
            return 0;
        for (size_t j = 0; j < count; j++)
            last = chunk[j] > last ? chunk[j] : last;
        i += count;
    }
    if (last < first)
        return first;
    uint64_t chains = buckets + 4 * (uint64_t)bucket_count;
    while (last < MAX_SYMBOLS && !(word_at(file, chains + 4 * (uint64_t)(last - first), 1) & 1))
        last++;
    return (uint64_t)last + 1;
}

/* In memory, the loader may have added the bias. */
static uint64_t offset_of(const struct pta_file *file, uint64_t pointer)
{
    uint64_t offset = pta_layout_offset(&file->layout, pointer);
    return offset != UINT64_MAX ? offset
                                : pta_layout_offset(&file->layout, pointer - file->load_bias);
}

void pta_dynamic_read(struct pta_file *file, struct pta_dynamic *dynamic)
{
    uint64_t values[DT_NUM] = { 0 }, gnu_hash = 0, versions = 0, relative_size = 0;
    struct pta_span span = file->layout.dynamic;
    Elf64_Dyn entry;

    *dynamic = (struct pta_dynamic){ 0 };
    for (uint64_t at = 0; at < pta_min(span.size, 64 * PTA_KIB); at += sizeof entry) {
        if (pta_file_read_at(file, span.start + at, &entry, sizeof entry) != sizeof entry ||
            entry.d_tag == DT_NULL)
            break;
        if (entry.d_tag > 0 && entry.d_tag < DT_NUM)
            values[entry.d_tag] = entry.d_un.d_val;
        else if (entry.d_tag == DT_GNU_HASH)
            gnu_hash = entry.d_un.d_ptr;
        else if (entry.d_tag == DT_VERSYM)
            versions = offset_of(file, entry.d_un.d_ptr);
        else if (entry.d_tag == DT_RELACOUNT)
            relative_size = entry.d_un.d_val * sizeof(Elf64_Rela);
    }
    if (!values[DT_SYMTAB] || !values[DT_STRTAB])
        return;
    uint64_t count = values[DT_HASH] ? word_at(file, offset_of(file, values[DT_HASH]) + 4, 0)
                     : gnu_hash      ? count_hashed_symbols(file, offset_of(file, gnu_hash))
                                     : 0;
    *dynamic = (struct pta_dynamic){
        .dynsym = { { offset_of(file, values[DT_SYMTAB]), count * sizeof(Elf64_Sym) },
                    { offset_of(file, values[DT_STRTAB]), values[DT_STRSZ] },
                    versions },
        .relocations = { { offset_of(file, values[DT_JMPREL]), values[DT_PLTRELSZ] },
                         { offset_of(file, values[DT_RELA]) + relative_size,
                           pta_since(values[DT_RELASZ], relative_size) } },
    };
}
