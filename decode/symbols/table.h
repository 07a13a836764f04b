/* A module's function symbols in address order. Names stay in the file until they are needed.
 * Threads: as the module. */
#pragma once

#include "decode/symbols/sections.h"

#define PTA_NAME_CAPACITY 4096

struct pta_table_entry {
    uint32_t start; /* from the table's base */
    uint32_t size, name;
    uint8_t info; /* as st_info */
    bool is_hidden_version;
};

typedef PTA_ARRAY(struct pta_table_entry) pta_table_entries;

struct pta_shelf;

struct pta_table {
    pta_table_entries entries;
    struct pta_shelved *lender; /* of the entries; NULL if they are its own */
    uint64_t base;
    struct pta_file *file;
    struct pta_span names;
    char *kept_names;
    bool is_read;
    bool is_full; /* it also has the functions that aren't exported */
};

/* Symbols of `file` that lie in the code of `layout`. -ENOEXEC for a damaged table. `shelf` may
 * be NULL. */
int pta_table_read(struct pta_table *table, struct pta_shelf *shelf, struct pta_file *file,
                   const struct pta_symbol_section *section, const struct pta_layout *layout);
/* Reads all names now, for a file that will be out of reach later. */
void pta_table_keep_names(struct pta_table *table);
void pta_table_drop_names(struct pta_table *table);
void pta_table_free(struct pta_table *table);

/* How many entries start at or before an ELF address. */
size_t pta_table_rank(const struct pta_table *table, uint64_t address);
/* As the linker saw it, less any version. */
bool pta_table_name(const struct pta_table *table, size_t index, char name[PTA_NAME_CAPACITY]);
/* Whether it is a version kept for programs that were linked long ago. */
bool pta_table_is_old(const struct pta_table *table, size_t index);
/* Among the symbols at the address of entry `index`, the name that a programmer would write. */
bool pta_table_best_name(const struct pta_table *table, size_t index, char name[PTA_NAME_CAPACITY]);

static inline uint64_t pta_table_start(const struct pta_table *table, size_t index)
{
    return table->base + table->entries.items[index].start;
}
