/* Program headers are parsed here, not by libelf, because they may come from memory. */
#include <errno.h>
#include <string.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "decode/symbols/file.h"

enum {
    MAX_HEADERS = 256,
    MAX_NOTES = 64,
    PERF_ID_SIZE = 20
};

static void read_build_id(struct pta_file *file, const Elf64_Phdr *notes, struct pta_build_id *id)
{
    uint64_t mask = notes->p_align == 8 ? 7 : 3, at = 0;
    struct {
        Elf64_Nhdr header;
        char name[4];
    } note;

    for (int i = 0; i < MAX_NOTES && at + sizeof note <= notes->p_filesz; i++) {
        if (pta_file_read(file, notes->p_offset + at, &note, sizeof note) != sizeof note)
            return;
        at = (at + sizeof note.header + note.header.n_namesz + mask) & ~mask;
        if (note.header.n_type == NT_GNU_BUILD_ID && !memcmp(note.name, "GNU", 4))
            id->size = (uint8_t)pta_file_read(file, notes->p_offset + at, id->bytes,
                                              pta_min(note.header.n_descsz, sizeof id->bytes));
        at = (at + note.header.n_descsz + mask) & ~mask;
    }
}

static void add_header(struct pta_file *file, const Elf64_Phdr *header, struct pta_layout *layout)
{
    struct pta_span span = { header->p_vaddr, header->p_filesz };

    if (header->p_type == PT_LOAD && layout->segment_count < PTA_COUNT(layout->segments))
        layout->segments[layout->segment_count++] =
            (struct pta_segment){ span.start, header->p_offset, span.size, header->p_flags };
    else if (header->p_type == PT_GNU_EH_FRAME)
        layout->eh_frame_hdr = span;
    else if (header->p_type == PT_DYNAMIC)
        layout->dynamic = span;
    else if (header->p_type == PT_NOTE && !layout->build_id.size)
        read_build_id(file, header, &layout->build_id);
}

int pta_layout_read(struct pta_file *file)
{
    union {
        Elf64_Ehdr elf;
        char bytes[PTA_FINGERPRINT_BYTES];
    } first;
    size_t size = pta_file_read_bulk(file, 0, &first, sizeof first);

    if (size < sizeof first.elf || memcmp(first.elf.e_ident, ELFMAG, SELFMAG) != 0 ||
        first.elf.e_ident[EI_CLASS] != ELFCLASS64 || first.elf.e_machine != EM_X86_64 ||
        (first.elf.e_phnum && first.elf.e_phentsize != sizeof(Elf64_Phdr)) ||
        first.elf.e_phnum > MAX_HEADERS)
        return -ENOEXEC;

    struct pta_layout layout = { .entry = first.elf.e_entry,
                                 .fingerprint = pta_layout_fingerprint(&first, size) };
    for (size_t i = 0; i < first.elf.e_phnum; i++) {
        Elf64_Phdr header;
        if (pta_file_read(file, first.elf.e_phoff + i * sizeof header, &header, sizeof header) !=
            sizeof header)
            return -ENOEXEC;
        add_header(file, &header, &layout);
    }
    file->layout = layout;
    return layout.segment_count || first.elf.e_type == ET_REL ? 0 : -ENOEXEC;
}

uint64_t pta_layout_fingerprint(const void *first_bytes, size_t size)
{
    return XXH64(first_bytes, size, 0) | 1;
}

const struct pta_segment *pta_layout_segment(const struct pta_layout *layout, uint64_t address)
{
    for (size_t i = 0; i < layout->segment_count; i++)
        if (address - layout->segments[i].address < layout->segments[i].size)
            return &layout->segments[i];
    return NULL;
}

uint64_t pta_layout_offset(const struct pta_layout *layout, uint64_t address)
{
    const struct pta_segment *segment = pta_layout_segment(layout, address);
    return segment ? address - segment->address + segment->offset : UINT64_MAX;
}

uint64_t pta_layout_bias(const struct pta_layout *layout, uint64_t start, uint64_t file_offset)
{
    const struct pta_segment *best = NULL;

    /* Segments may share a page of the file, and it is the code that was mapped. */
    for (size_t i = 0; i < layout->segment_count; i++) {
        const struct pta_segment *segment = &layout->segments[i];
        if (file_offset >= (segment->offset & -PTA_PAGE) &&
            file_offset < segment->offset + segment->size && (!best || !(best->flags & PF_X)))
            best = segment;
    }
    return start - file_offset - (best ? best->address - best->offset : 0);
}

bool pta_build_id_matches(const struct pta_build_id *a, const struct pta_build_id *b)
{
    return a->size && b->size && !memcmp(a->bytes, b->bytes, PERF_ID_SIZE);
}

const char *pta_build_id_text(const struct pta_build_id *id, char text[PTA_BUILD_ID_TEXT])
{
    for (size_t i = 0; i < (size_t)id->size * 2; i++)
        text[i] = "0123456789abcdef"[id->bytes[i / 2] >> (i % 2 ? 0 : 4) & 15];
    text[id->size * 2] = '\0';
    return text;
}
