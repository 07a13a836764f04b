#include "decode/symbols/table.h"

#include <errno.h>
#include <string.h>

#include "decode/symbols/shelf.h"

enum {
    RADIX_BITS = 11,
    MAX_ALIASES = 32
};

static bool is_code(const Elf64_Sym *symbol, const struct pta_layout *layout)
{
    int type = ELF64_ST_TYPE(symbol->st_info);
    if ((type != STT_FUNC && type != STT_GNU_IFUNC && type != STT_NOTYPE) || !symbol->st_name ||
        symbol->st_shndx == SHN_UNDEF || symbol->st_shndx == SHN_ABS)
        return false;
    const struct pta_segment *segment = pta_layout_segment(layout, symbol->st_value);
    return segment && segment->flags & PF_X &&
           symbol->st_size <= segment->address + segment->size - symbol->st_value;
}

static bool sort_by_start(struct pta_table *table)
{
    size_t count = table->entries.count;
    struct pta_table_entry *from = table->entries.items, *to = malloc(count * sizeof *to);
    uint32_t used_bits = 0, mask = (1 << RADIX_BITS) - 1;

    if (!to)
        return false;
    for (size_t i = 0; i < count; i++)
        used_bits |= from[i].start;
    for (unsigned shift = 0; shift < 32 && used_bits >> shift; shift += RADIX_BITS) {
        uint32_t places[(1 << RADIX_BITS) + 1] = { 0 };
        for (size_t i = 0; i < count; i++)
            places[(from[i].start >> shift & mask) + 1]++;
        for (size_t i = 1; i <= mask; i++)
            places[i] += places[i - 1];
        for (size_t i = 0; i < count; i++)
            to[places[from[i].start >> shift & mask]++] = from[i];
        struct pta_table_entry *sorted = to;
        to = from;
        from = sorted;
    }
    free(to);
    table->entries.items = from;
    table->entries.capacity = count;
    return true;
}

static int collect(struct pta_table *table, const struct pta_symbol_section *section,
                   const struct pta_layout *layout)
{
    struct pta_span span = section->symbols;
    Elf64_Sym chunk[1024];
    Elf64_Versym versions[PTA_COUNT(chunk)] = { 0 };

    for (uint64_t at = 0; at + sizeof *chunk <= span.size;) {
        size_t count = pta_file_read_bulk(table->file, span.start + at, chunk,
                                          pta_min(span.size - at, sizeof chunk)) /
                       sizeof *chunk;
        if (!count)
            return -ENOEXEC;
        if (!pta_array_reserve(&table->entries, table->entries.count + count))
            return -ENOMEM;
        if (section->versions)
            pta_file_read_bulk(table->file,
                               section->versions + at / sizeof *chunk * sizeof *versions, versions,
                               count * sizeof *versions);
        for (const Elf64_Sym *symbol = chunk; symbol < chunk + count; symbol++) {
            uint64_t start = symbol->st_value - table->base;
            if (is_code(symbol, layout) && (start | symbol->st_size) <= UINT32_MAX &&
                symbol->st_name < table->names.size)
                table->entries.items[table->entries.count++] =
                    (struct pta_table_entry){ (uint32_t)start, (uint32_t)symbol->st_size,
                                              symbol->st_name, symbol->st_info,
                                              versions[symbol - chunk] >> 15 };
        }
        at += count * sizeof *chunk;
    }
    return 0;
}

static int read_entries(struct pta_table *table, const struct pta_symbol_section *section,
                        const struct pta_layout *layout)
{
    int result = collect(table, section, layout);
    return !result && table->entries.count && !sort_by_start(table) ? -ENOMEM : result;
}

int pta_table_read(struct pta_table *table, struct pta_shelf *shelf, struct pta_file *file,
                   const struct pta_symbol_section *section, const struct pta_layout *layout)
{
    *table = (struct pta_table){ .file = file, .names = section->names };
    for (size_t i = layout->segment_count; i--;)
        if (layout->segments[i].flags & PF_X)
            table->base = layout->segments[i].address;
    int result = shelf ? pta_shelf_lend(shelf, read_entries, table, section, layout)
                       : read_entries(table, section, layout);
    if (result || !table->entries.count)
        pta_table_free(table);
    return result;
}

void pta_table_keep_names(struct pta_table *table)
{
    size_t size = table->names.size;
    if (table->kept_names || !table->file || size > (uint64_t)table->file->status.st_size)
        return;
    char *names = malloc(size + 1);
    if (names && pta_file_read_bulk(table->file, table->names.start, names, size) == size) {
        names[size] = '\0';
        table->kept_names = names;
    } else {
        free(names);
    }
}

void pta_table_drop_names(struct pta_table *table)
{
    free(table->kept_names);
    table->kept_names = NULL;
}

void pta_table_free(struct pta_table *table)
{
    pta_shelf_take_back(table);
    pta_array_free(&table->entries);
    free(table->kept_names);
    *table = (struct pta_table){ 0 };
}

size_t pta_table_rank(const struct pta_table *table, uint64_t address)
{
    if (!table->entries.count || address < table->base)
        return 0;
    const struct pta_table_entry *first = table->entries.items;
    uint64_t start = address - table->base;
    /* Without a branch, which would be mispredicted at every other step. */
    for (size_t count = table->entries.count; count > 1; count -= count / 2)
        first += first[count / 2].start <= start ? count / 2 : 0;
    return (size_t)(first - table->entries.items) + (first->start <= start);
}

static bool read_name(const struct pta_table *table, size_t index, char name[PTA_NAME_CAPACITY])
{
    uint32_t offset = table->entries.items[index].name;
    name[PTA_NAME_CAPACITY - 1] = '\0';
    if (table->kept_names)
        memccpy(name, table->kept_names + offset, '\0', PTA_NAME_CAPACITY - 1);
    else if (!pta_file_read_text(table->file, table->names.start + offset, name, PTA_NAME_CAPACITY))
        return false;
    return true;
}

bool pta_table_name(const struct pta_table *table, size_t index, char name[PTA_NAME_CAPACITY])
{
    if (!read_name(table, index, name))
        return false;
    *strchrnul(name, '@') = '\0';
    return name[0];
}

bool pta_table_is_old(const struct pta_table *table, size_t index)
{
    char name[PTA_NAME_CAPACITY];
    return table->entries.items[index].is_hidden_version ||
           (read_name(table, index, name) && strchr(name, '@') && !strstr(name, "@@"));
}

/* Lower is better. Each test outweighs those after it. */
static uint64_t awkwardness(const struct pta_table_entry *entry, const char *name)
{
    uint64_t score = !entry->size;
    score = score << 1 | (ELF64_ST_TYPE(entry->info) == STT_NOTYPE);
    score = score << 1 | (ELF64_ST_BIND(entry->info) == STB_LOCAL);
    score = score << 1 | !strncmp(name, "__GI_", 5);
    score = score << 16 | strspn(name, "_");
    return score << 16 | strlen(name);
}

bool pta_table_best_name(const struct pta_table *table, size_t index, char name[PTA_NAME_CAPACITY])
{
    uint64_t start = pta_table_start(table, index), best = UINT64_MAX;
    size_t end = index + 1;
    char alias[PTA_NAME_CAPACITY];

    if (end < table->entries.count && pta_table_start(table, end) == start)
        end = pta_table_rank(table, start);
    for (size_t i = end; i-- && end - i <= MAX_ALIASES && pta_table_start(table, i) == start;) {
        if (!pta_table_name(table, i, alias))
            continue;
        uint64_t score = awkwardness(&table->entries.items[i], alias);
        if (score < best || (score == best && strcmp(alias, name) < 0)) {
            best = score;
            memcpy(name, alias, strlen(alias) + 1);
        }
    }
    return best != UINT64_MAX;
}
