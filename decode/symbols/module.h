/* The inside of a set of modules, for decode/symbols and decode/unwind. Addresses are the ELF
 * file's. Threads: as in space.h. */
#pragma once

#include "decode/symbols/eh_frame.h"
#include "decode/symbols/table.h"

#define PTA_VDSO "[vdso]"

struct pta_module {
    struct pta_modules *modules;
    char *path;       /* as it was mapped */
    const char *name; /* its last part */
    uint64_t inode;
    struct pta_build_id build_id; /* the one asked for, else the file's */
    size_t users;
    bool was_sought, is_outdated, debug_was_sought, has_problem, slots_are_read;
    bool lacked_memory; /* for its table, which is read again after a trim */

    struct pta_file file, debug;
    struct pta_sections sections, debug_sections;
    struct pta_fde_index fdes;
    struct pta_table table;
    struct pta_symbol_section dynsym;
    struct pta_map slots; /* a slot of the global offset table to its dynamic symbol */
    struct pta_map known; /* a function's start to its place in `functions`, from 1 */
    PTA_ARRAY(struct pta_symbol) functions;
    uint32_t *hints; /* more such places, by any address; or NULL */
    struct pta_dwarf *dwarf;
    bool dwarf_was_sought;
};

struct pta_modules {
    struct pta_catalog *catalog;
    char *debug_dirs, *symfs, *perf_cache; /* never NULL */
    size_t cache_limit, dwarf_size;
    bool live;
    struct pta_shelf *shelf;
    struct pta_files files;
    PTA_ARRAY(struct pta_module *) all;
    PTA_ARRAY(struct pta_error) problems;
};

/* The module of a mapping, with one more user; NULL if memory is short. */
struct pta_module *pta_module_get(struct pta_modules *modules, const struct pta_mapping *mapping);
/* Whether the mapping is of this module's file, and the file still holds the same bytes. */
bool pta_module_is(struct pta_module *module, const struct pta_mapping *mapping);
void pta_module_put(struct pta_module *module);
void pta_modules_add_problem(struct pta_modules *modules, const struct pta_error *problem);
/* Records the first problem of a module, whose path goes before the cause. */
void pta_module_problem(struct pta_module *module, int code, const char *remedy,
                        const char *cause_format, ...) __attribute__((format(printf, 4, 5)));

/* Each opens its file on first use, or records why it can't. */
void pta_module_open_live(struct pta_module *module, const struct pta_mapping *mapping);
void pta_module_open_recorded(struct pta_module *module);
bool pta_module_open_debug(struct pta_module *module);
/* Opens the file with this build ID from the debug folders or perf's cache. */
bool pta_open_by_build_id(struct pta_modules *modules, const struct pta_build_id *id,
                          struct pta_file *file);

const struct pta_sections *pta_module_sections(struct pta_module *module);
struct pta_table *pta_module_table(struct pta_module *module);
void pta_module_symbol(struct pta_module *module, uint64_t address, struct pta_symbol *symbol);
/* The catalog's function for a linker's name. */
uint32_t pta_module_function(struct pta_module *module, const char *linker_name);
bool pta_is_mangled(const char *name);
/* The readable form of a C++ or Rust name, to be freed; NULL for any other. */
char *pta_demangle(const char *name);
/* Where a linker's name has .cold or .cold.N at its end, or NULL. */
char *pta_cold_suffix(const char *name);
/* Where the likes of .constprop.0 or .part.1 begin in a linker's name, or NULL. */
char *pta_compiler_suffix(const char *name);

/* The bounds of the linker's stub at an address, if it is in one. */
bool pta_stub_find(struct pta_module *module, uint64_t address, struct pta_span *stub);
/* The symbol that a stub leads to, if any. */
bool pta_stub_name(struct pta_module *module, uint64_t start, char name[PTA_NAME_CAPACITY]);
