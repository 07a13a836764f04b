#include "decode/symbols/eh_frame.h"

#include <dwarf.h>
#include <string.h>

#include "decode/base/leb128.h"
#include "decode/symbols/module.h"

#define SEARCHES_BEFORE_LOADING 64
#define LARGEST_LOADED_TABLE (4 * PTA_MIB)

/* The start of an entry, which holds all that is needed of it. */
struct entry {
    char bytes[64];
    uint64_t at, next;
    struct pta_reader reader;
};

static uint8_t take_byte(struct pta_reader *reader)
{
    uint8_t byte;
    pta_reader_copy(reader, &byte, 1);
    return byte;
}

static uint64_t position(const struct entry *entry)
{
    return entry->at + (uint64_t)(entry->reader.at - entry->bytes);
}

static uint64_t take_pointer(struct entry *entry, uint8_t encoding)
{
    uint64_t base = (encoding & 0x70) == DW_EH_PE_pcrel ? position(entry) : 0;
    switch (encoding & 0x0f) {
    case DW_EH_PE_sdata4:
        return base + (uint64_t)(int32_t)pta_reader_u32(&entry->reader);
    case DW_EH_PE_udata4:
        return base + pta_reader_u32(&entry->reader);
    case DW_EH_PE_absptr:
    case DW_EH_PE_sdata8:
    case DW_EH_PE_udata8:
        return base + pta_reader_u64(&entry->reader);
    default:
        entry->reader.failed = true;
        return 0;
    }
}

static void read_bytes(struct pta_file *file, uint64_t at, struct entry *entry)
{
    entry->at = at;
    entry->reader =
        pta_reader_of(entry->bytes, pta_file_read_at(file, at, entry->bytes, sizeof entry->bytes));
}

static bool read_entry(struct pta_file *file, uint64_t at, struct entry *entry)
{
    read_bytes(file, at, entry);
    uint64_t length = pta_reader_u32(&entry->reader);
    if (length < (uint64_t)(entry->reader.end - entry->reader.at))
        entry->reader.end = entry->reader.at + length;
    entry->next = at + 4 + length;
    return length && length != UINT32_MAX;
}

/* The frame's size after the instructions that apply before any code has run. */
static uint64_t take_frame_size(struct pta_reader *instructions, uint64_t size)
{
    for (;;) {
        uint8_t operation = take_byte(instructions);
        if (operation == DW_CFA_def_cfa || (operation & 0xc0) == DW_CFA_offset)
            pta_reader_leb128(instructions);
        else if (operation != DW_CFA_def_cfa_offset)
            return size;
        if (operation < DW_CFA_offset)
            size = pta_reader_leb128(instructions);
    }
}

/* What entries have in common. */
struct cie {
    uint64_t frame_size;
    uint8_t encoding; /* of addresses */
    bool has_augmentation;
};

static bool read_cie(struct pta_file *file, uint64_t at, struct cie *cie)
{
    struct entry entry;
    struct pta_reader *reader = &entry.reader;

    if (!read_entry(file, at, &entry) || pta_reader_u32(reader) != 0)
        return false;
    take_byte(reader); /* version */
    const char *letter = pta_reader_text(reader);
    *cie = (struct cie){ .encoding = DW_EH_PE_absptr, .has_augmentation = *letter == 'z' };
    for (int i = 0; i < 3 + cie->has_augmentation; i++)
        pta_reader_leb128(reader); /* two alignments, the return column, the augmentation's size */
    for (; *letter; letter++) {
        if (*letter == 'P')
            take_pointer(&entry, take_byte(reader));
        else if (*letter == 'L')
            take_byte(reader);
        else if (*letter == 'R')
            cie->encoding = take_byte(reader);
    }
    if (reader->failed)
        return false;
    cie->frame_size = take_frame_size(reader, 0);
    return true;
}

/* Sets ->next even for an entry that is no FDE, or to 0 at the end of the section. */
static bool read_fde(struct pta_file *file, uint64_t at, struct pta_fde *fde)
{
    struct entry entry;
    struct cie cie;

    *fde = (struct pta_fde){ .at = at };
    if (!read_entry(file, at, &entry))
        return false;
    fde->next = entry.next;
    uint32_t distance = pta_reader_u32(&entry.reader);
    if (!distance)
        return false;
    fde->cie = at + 4 - distance;
    if (!read_cie(file, fde->cie, &cie))
        return false;
    fde->start = take_pointer(&entry, cie.encoding);
    fde->end = fde->start + take_pointer(&entry, cie.encoding & 0x0f);
    if (cie.has_augmentation)
        pta_reader_take(&entry.reader, pta_reader_leb128(&entry.reader));
    if (entry.reader.failed)
        return false;
    uint64_t frame_size = take_frame_size(&entry.reader, cie.frame_size);
    fde->inherited_frame = frame_size > 8 ? frame_size : 0;
    return fde->start < fde->end;
}

static bool use_linker_table(struct pta_file *file, struct pta_fde_index *index)
{
    struct pta_span span = file->layout.eh_frame_hdr;
    struct entry header;
    uint8_t fields[4]; /* version, then the encodings of the section, the count and the rows */

    if (!span.size)
        return false;
    read_bytes(file, span.start, &header);
    pta_reader_copy(&header.reader, fields, sizeof fields);
    take_pointer(&header, fields[1]);
    uint64_t count = take_pointer(&header, fields[2]);
    if (header.reader.failed || fields[0] != 1 || fields[3] != (DW_EH_PE_datarel | DW_EH_PE_sdata4))
        return false;
    index->base = span.start;
    index->table = position(&header);
    index->count = pta_min(count, span.size / sizeof(struct pta_fde_row));
    return true;
}

static int compare_rows(const void *a, const void *b)
{
    const struct pta_fde_row *left = a, *right = b;
    return (left->start > right->start) - (left->start < right->start);
}

/* Static programs are often linked without a table. */
static bool build_table(struct pta_module *module, struct pta_fde_index *index)
{
    struct pta_span section = pta_module_sections(module)->eh_frame;
    struct pta_fde fde;

    index->base = section.start;
    for (uint64_t at = section.start; at && pta_span_has(section, at); at = fde.next) {
        if (!read_fde(&module->file, at, &fde))
            continue;
        struct pta_fde_row *row = pta_array_push(&index->rows);
        if (!row) {
            pta_array_free(&index->rows);
            return false;
        }
        *row =
            (struct pta_fde_row){ (int32_t)(fde.start - index->base), (int32_t)(at - index->base) };
    }
    index->count = index->rows.count;
    if (index->count)
        qsort(index->rows.items, index->count, sizeof *index->rows.items, compare_rows);
    return true;
}

static struct pta_fde_row row_at(struct pta_module *module, uint64_t number)
{
    const struct pta_fde_index *index = &module->fdes;
    struct pta_fde_row row = { 0 };
    if (index->rows.count)
        return index->rows.items[number];
    pta_file_read_at(&module->file, index->table + number * sizeof row, &row, sizeof row);
    return row;
}

/* Searching a table in memory is several times faster than through the cache of pages. */
static void load_table(struct pta_module *module, struct pta_fde_index *index)
{
    size_t size = index->count * sizeof *index->rows.items;
    if (index->rows.count ||
        size > pta_min(module->modules->cache_limit / 64, LARGEST_LOADED_TABLE) ||
        !pta_array_reserve(&index->rows, index->count))
        return;
    uint64_t offset = pta_layout_offset(&module->file.layout, index->table);
    if (pta_file_read_bulk(&module->file, offset, index->rows.items, size) == size)
        index->rows.count = index->count;
    else
        pta_array_free(&index->rows);
}

bool pta_fde_find(struct pta_module *module, uint64_t address, struct pta_fde *fde)
{
    struct pta_fde_index *index = &module->fdes;
    struct pta_fde gap = { .end = UINT64_MAX };

    if (address - index->last.start < index->last.end - index->last.start) {
        *fde = index->last;
        return true;
    }
    if (!index->is_read)
        index->is_read = use_linker_table(&module->file, index) || build_table(module, index);
    if (++index->searches == SEARCHES_BEFORE_LOADING)
        load_table(module, index);
    uint64_t low = 0, high = index->count;
    while (low < high) {
        uint64_t middle = low + (high - low) / 2;
        uint64_t start = index->base + (uint64_t)row_at(module, middle).start;
        if (start <= address) {
            low = middle + 1;
        } else {
            high = middle;
            gap.end = start;
        }
    }
    if (low && read_fde(&module->file, index->base + (uint64_t)row_at(module, low - 1).fde, fde) &&
        fde->start <= address) {
        if (address < fde->end) {
            index->last = *fde;
            return true;
        }
        gap.start = fde->end;
    }
    *fde = gap;
    return false;
}

/* Entries link only forwards, so this looks back for a length that leads here. */
bool pta_fde_before(struct pta_module *module, const struct pta_fde *fde, struct pta_fde *before)
{
    for (uint32_t length = 12; length < 32 * PTA_KIB; length += 4) {
        uint64_t at = fde->at - 4 - length;
        uint32_t words[2];
        if (at <= fde->cie ||
            pta_file_read_at(&module->file, at, words, sizeof words) != sizeof words)
            break;
        if (words[0] == length && at + 4 - words[1] == fde->cie)
            return read_fde(&module->file, at, before);
    }
    return false;
}

bool pta_fde_after(struct pta_module *module, const struct pta_fde *fde, struct pta_fde *after)
{
    return read_fde(&module->file, fde->next, after);
}
