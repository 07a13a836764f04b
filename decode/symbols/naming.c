/* From an address in a module to its function: bounds, name and role. */
#include <errno.h>
#include <inttypes.h>
#include <libiberty/demangle.h>
#include <stdio.h>
#include <string.h>

#include "decode/symbols/module.h"

#define NO_SYMBOL SIZE_MAX

enum {
    MAX_NESTED = 64, /* symbols to look past for one that encloses them */
    LAZY_BINDING_FRAME = 24,
    FUNCTIONS_WORTH_HINTS = 128,
    HINT_COUNT = 8192,
    HINT_GRAIN = 512, /* bytes of code */
};

struct extent {
    uint64_t start, end; /* where the answer holds */
    uint64_t entry;
    size_t index; /* in the table */
    bool is_stub;
};

bool pta_is_mangled(const char *name)
{
    return name[0] == '_' && (name[1] == 'Z' || name[1] == 'R');
}

char *pta_demangle(const char *name)
{
    return pta_is_mangled(name) ? cplus_demangle(name, DMGL_AUTO | DMGL_PARAMS | DMGL_ANSI) : NULL;
}

uint32_t pta_module_function(struct pta_module *module, const char *linker_name)
{
    char *readable = pta_demangle(linker_name);
    uint32_t function = pta_catalog_add_function(
        module->modules->catalog, readable ? readable : linker_name, module->name, false);
    free(readable);
    return function;
}

static void explain_unnamed(struct pta_module *module)
{
    char id[PTA_BUILD_ID_TEXT];
    if (module->has_problem || module->table.is_full || !module->file.files ||
        !strcmp(module->path, PTA_VDSO))
        return;
    pta_build_id_text(&module->file.layout.build_id, id);
    pta_module_problem(module, ENODATA,
                       "install its debug symbols (a -dbgsym or -debuginfo package), or name the "
                       "folder of its debug file in PTAGENT_DEBUG_DIR",
                       "%s, so some functions show as offsets (build ID %s)",
                       module->file.path ? "is stripped" : "is deleted, replaced or unreadable",
                       id[0] ? id : "none");
}

static uint32_t unnamed_function(struct pta_module *module, uint64_t start)
{
    char name[320];
    explain_unnamed(module);
    snprintf(name, sizeof name, "%.255s+0x%" PRIx64, module->name, start);
    return pta_catalog_add_function(module->modules->catalog, name, module->name, true);
}

static uint32_t stub_function(struct pta_module *module, uint64_t start)
{
    char target[PTA_NAME_CAPACITY], name[PTA_NAME_CAPACITY + 8] = "[plt]";
    if (pta_stub_name(module, start, target)) {
        char *readable = pta_demangle(target);
        snprintf(name, sizeof name, "%.4095s@plt", readable ? readable : target);
        free(readable);
    }
    return pta_catalog_add_function(module->modules->catalog, name, module->name, false);
}

/* Narrows the extent to between the sized symbols around the address, or to the one over it. */
static bool find_sized(const struct pta_table *table, uint64_t address, size_t rank,
                       struct extent *extent)
{
    for (size_t i = rank; i < table->entries.count && i - rank < MAX_NESTED; i++) {
        extent->end = pta_table_start(table, i);
        if (table->entries.items[i].size)
            break;
        if (i + 1 == table->entries.count)
            extent->end = UINT64_MAX;
    }
    for (size_t i = rank; i-- && rank - i <= MAX_NESTED;) {
        uint64_t start = pta_table_start(table, i), size = table->entries.items[i].size;
        if (address - start < size) {
            *extent = (struct extent){ .start = pta_max(extent->start, start),
                                       .end = pta_min(extent->end, start + size),
                                       .entry = start,
                                       .index = i };
            return true;
        }
        if (size)
            extent->start = pta_max(extent->start, start + size);
    }
    return false;
}

static bool find_extent(struct pta_module *module, uint64_t address, struct extent *extent)
{
    const struct pta_table *table = pta_module_table(module);
    size_t rank = pta_table_rank(table, address);
    struct pta_span stub;
    struct pta_fde fde;

    *extent = (struct extent){ .end = UINT64_MAX, .index = NO_SYMBOL };
    if (find_sized(table, address, rank, extent))
        return true;
    if (pta_stub_find(module, address, &stub)) {
        *extent =
            (struct extent){ stub.start, stub.start + stub.size, stub.start, NO_SYMBOL, true };
        return true;
    }
    bool has_fde = pta_fde_find(module, address, &fde);
    extent->start = extent->entry = pta_max(extent->start, fde.start);
    extent->end = pta_min(extent->end, fde.end);
    if (has_fde) {
        rank = pta_table_rank(table, extent->start);
        if (rank && pta_table_start(table, rank - 1) == extent->start)
            extent->index = rank - 1;
        return true;
    }
    /* A symbol without a size reaches to the next, but only where none is missing in between. */
    const struct pta_segment *segment = pta_layout_segment(&module->file.layout, address);
    if (!table->is_full || !segment || !rank || pta_table_start(table, rank - 1) < extent->start)
        return false;
    extent->index = rank - 1;
    extent->start = extent->entry = pta_table_start(table, rank - 1);
    extent->end = pta_min(extent->end, segment->address + segment->size);
    if (rank < table->entries.count)
        extent->end = pta_min(extent->end, pta_table_start(table, rank));
    for (size_t i = 0; i < module->sections.stub_count; i++) {
        uint64_t stubs = module->sections.stubs[i].span.start;
        if (stubs > extent->start)
            extent->end = pta_min(extent->end, stubs);
    }
    return address < extent->end;
}

static enum pta_symbol_role role_by_name(const char *name)
{
    static const struct {
        const char *prefix;
        enum pta_symbol_role role;
    } prefixes[] = {
        { "_dl_runtime_resolve", PTA_ROLE_RESOLVER }, { "_dl_runtime_profile", PTA_ROLE_RESOLVER },
        { "__x86_indirect_thunk", PTA_ROLE_THUNK },   { "__x86_return_thunk", PTA_ROLE_THUNK },
        { "__llvm_retpoline_", PTA_ROLE_THUNK },      { "__llvm_lvi_thunk_", PTA_ROLE_THUNK },
    };
    for (size_t i = 0; i < PTA_COUNT(prefixes); i++)
        if (!strncmp(name, prefixes[i].prefix, strlen(prefixes[i].prefix)))
            return prefixes[i].role;
    return PTA_ROLE_FUNCTION;
}

char *pta_cold_suffix(const char *name)
{
    char *suffix = strstr(name, ".cold");
    return suffix && !suffix[5 + strspn(suffix + 5, ".0123456789")] ? suffix : NULL;
}

char *pta_compiler_suffix(const char *name)
{
    static const char *const marks[] = { ".constprop.", ".isra.",   ".part.",       ".lto_priv.",
                                         ".llvm.",      ".__uniq.", ".specialized." };
    for (char *dot = strchr(name, '.'); dot; dot = strchr(dot + 1, '.'))
        for (size_t i = 0; i < PTA_COUNT(marks); i++)
            if (!strncmp(dot, marks[i], strlen(marks[i])))
                return dot;
    return NULL;
}

static enum pta_symbol_role role_by_code(struct pta_module *module, const struct pta_fde *fde)
{
    char code[24] = { 0 }, *at = code;
    pta_file_read_at(&module->file, fde->start, code, sizeof code);
    at += memcmp(at, "\xf3\x0f\x1e\xfa", 4) ? 0 : 4; /* endbr64 */
    /* push %rbx; mov %rsp,%rbx, below the two words that a stub pushed */
    if (fde->inherited_frame == LAZY_BINDING_FRAME && !memcmp(at, "\x53\x48\x89\xe3", 4))
        return PTA_ROLE_RESOLVER;
    /* A call over pause; lfence; jmp back */
    if (at[0] == '\xe8' && !memcmp(at + 5, "\xf3\x90\x0f\xae\xe8\xeb\xf9", 7))
        return PTA_ROLE_THUNK;
    return fde->inherited_frame ? PTA_ROLE_COLD : PTA_ROLE_FUNCTION;
}

static bool has_alias(const struct pta_table *table, size_t index, const char *wanted)
{
    uint64_t start = pta_table_start(table, index);
    char name[PTA_NAME_CAPACITY];
    for (size_t i = pta_table_rank(table, start); i-- && pta_table_start(table, i) == start;)
        if (pta_table_name(table, i, name) && !strcmp(name, wanted))
            return true;
    return false;
}

static uint32_t function_of(struct pta_module *module, const struct extent *extent)
{
    char name[PTA_NAME_CAPACITY];
    if (extent->index != NO_SYMBOL && pta_table_best_name(&module->table, extent->index, name))
        return pta_module_function(module, name);
    return unnamed_function(module, extent->entry);
}

/* `name` is the parent's, or NULL in a stripped file. */
static bool adopt_parent(struct pta_module *module, const char *name, struct pta_symbol *symbol)
{
    struct pta_fde fde, before;
    struct extent parent;

    /* Cold code is placed apart, so one that follows on directly is hand-written. */
    if (!pta_fde_find(module, symbol->entry, &fde) || !pta_fde_before(module, &fde, &before) ||
        before.inherited_frame || (!name && fde.start - before.end < 64) ||
        !find_extent(module, before.start, &parent) || parent.is_stub ||
        (name && (parent.index == NO_SYMBOL || !has_alias(&module->table, parent.index, name))))
        return false;
    symbol->entry = parent.entry;
    symbol->function = function_of(module, &parent);
    return true;
}

static void describe(struct pta_module *module, const struct extent *extent,
                     struct pta_symbol *symbol)
{
    char name[PTA_NAME_CAPACITY];
    struct pta_fde fde;

    *symbol = (struct pta_symbol){ .entry = extent->entry };
    if (extent->is_stub) {
        symbol->role = PTA_ROLE_PLT;
        symbol->function = stub_function(module, extent->entry);
    } else if (extent->index != NO_SYMBOL &&
               pta_table_best_name(&module->table, extent->index, name)) {
        char *suffix = pta_cold_suffix(name);
        if (suffix)
            *suffix = '\0';
        symbol->role = suffix ? PTA_ROLE_COLD : role_by_name(name);
        if (symbol->role == PTA_ROLE_COLD && adopt_parent(module, name, symbol))
            return;
        symbol->function = pta_module_function(module, name);
    } else {
        if (pta_fde_find(module, extent->entry, &fde))
            symbol->role = role_by_code(module, &fde);
        if (symbol->role == PTA_ROLE_COLD && adopt_parent(module, NULL, symbol))
            return;
        symbol->function = unnamed_function(module, extent->entry);
    }
    if (symbol->role == PTA_ROLE_COLD)
        symbol->entry = 0;
}

/* Gives its place in `functions`, from 1; 0 if it can't be kept. */
static uint32_t learn(struct pta_module *module, const struct extent *extent,
                      struct pta_symbol *symbol)
{
    uint32_t place = (uint32_t)pta_map_get(&module->known, extent->entry);
    if (place) {
        *symbol = module->functions.items[place - 1];
        return place;
    }
    describe(module, extent, symbol);
    place = (uint32_t)module->functions.count + 1;
    if (!symbol->function || !pta_array_reserve(&module->functions, place) ||
        !pta_map_put(&module->known, extent->entry, place))
        return 0;
    module->functions.count = place;
    return place;
}

/* Where the function last found near an address is noted; NULL in a module that is little used. */
static uint32_t *hint_for(struct pta_module *module, uint64_t address)
{
    if (!module->hints && module->functions.count >= FUNCTIONS_WORTH_HINTS)
        module->hints = calloc(HINT_COUNT, sizeof *module->hints);
    return module->hints ? &module->hints[address / HINT_GRAIN % HINT_COUNT] : NULL;
}

void pta_module_symbol(struct pta_module *module, uint64_t address, struct pta_symbol *symbol)
{
    struct extent extent;
    uint32_t *hint = hint_for(module, address);

    if (hint && *hint) {
        *symbol = module->functions.items[*hint - 1];
        if (symbol->start <= address && address < symbol->end)
            return;
    }
    if (!find_extent(module, address, &extent)) {
        *symbol = (struct pta_symbol){ .start = address,
                                       .end = address + 1,
                                       .function = unnamed_function(module, address),
                                       .role = PTA_ROLE_UNKNOWN };
        return;
    }
    uint32_t place = learn(module, &extent, symbol);
    symbol->start = extent.start;
    symbol->end = extent.end;
    if (place)
        module->functions.items[place - 1] = *symbol;
    if (hint)
        *hint = place;
}
