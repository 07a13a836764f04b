#include "decode/symbols/lookup.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "decode/base/buffer.h"
#include "decode/base/units.h"
#include "decode/symbols/inlining.h"
#include "decode/symbols/module.h"
#include "decode/symbols/pattern.h"
#include "decode/symbols/space_state.h"

#define NOW UINT64_MAX

struct search {
    struct pta_space *space;
    struct pta_lookup *lookup;
    const char *module_name; /* or NULL */
    bool found_module, explains;

    struct pta_pattern pattern;
    unsigned rank; /* of the matches so far */
    uint64_t distances[PTA_COUNT(((struct pta_lookup *)0)->nearest)];
};

typedef void region_visitor(struct search *search, const struct pta_region *region);

bool pta_names_module(const char *name, const char *path)
{
    const char *last = basename(path);
    size_t length = strlen(name);
    return !strcmp(name, path) || (!strncmp(name, last, length) && strchr(".-", last[length]));
}

/* Each visible stretch of a wanted file. */
static void visit_regions(struct search *search, region_visitor *visit)
{
    struct pta_region region;

    pta_array_each (placement, &search->space->timeline.placements) {
        if (!placement->module || (search->module_name &&
                                   !pta_names_module(search->module_name, placement->module->path)))
            continue;
        for (uint64_t at = placement->start; at < placement->end; at = region.end) {
            if (pta_timeline_find(&search->space->timeline, at, NOW, &region) != placement)
                continue;
            pta_space_find(search->space, at, NOW, &region);
            search->found_module = true;
            visit(search, &region);
        }
    }
}

static void add_range(struct pta_match *match, const struct pta_region *region, uint64_t start,
                      uint64_t end)
{
    match->ranges[match->range_count++] =
        (struct pta_code_range){ start + region->bias, end + region->bias,
                                 pta_layout_offset(&region->module->file.layout, start) };
}

/* `start` is an ELF address. NULL if the match is known, or there is no room. */
static struct pta_match *add_match(struct search *search, const struct pta_region *region,
                                   uint64_t start, uint64_t size)
{
    struct pta_lookup *lookup = search->lookup;
    struct pta_symbol symbol;
    struct pta_fde fde, next;

    for (size_t i = 0; i < lookup->count; i++)
        if (lookup->matches[i].ranges[0].start == start + region->bias)
            return NULL;
    if (lookup->count == PTA_COUNT(lookup->matches))
        return NULL;
    struct pta_match *match = &lookup->matches[lookup->count++];
    pta_module_symbol(region->module, start, &symbol);
    *match = (struct pta_match){ .function = symbol.function, .image = region->image };
    add_range(match, region, start, pta_max(symbol.end, start + size));
    if (pta_fde_find(region->module, start, &fde) && pta_fde_after(region->module, &fde, &next)) {
        pta_module_symbol(region->module, next.start, &symbol);
        if (symbol.role == PTA_ROLE_COLD && symbol.entry == start)
            add_range(match, region, next.start, next.end);
    }
    return match;
}

static void consider_near(struct search *search, struct pta_module *module, const char *name)
{
    struct pta_lookup *lookup = search->lookup;
    size_t edits = pta_pattern_distance(&search->pattern, name), place = lookup->nearest_count;
    uint64_t distance = edits << 32 | strlen(name);

    if (edits == SIZE_MAX || pta_cold_suffix(name))
        return;
    while (place && distance < search->distances[place - 1])
        place--;
    if (place == PTA_COUNT(lookup->nearest))
        return;
    uint32_t function = pta_module_function(module, name);
    for (size_t i = 0; i < lookup->nearest_count; i++)
        if (lookup->nearest[i] == function)
            return;
    lookup->nearest_count = pta_min(lookup->nearest_count + 1, PTA_COUNT(lookup->nearest));
    for (size_t i = lookup->nearest_count - 1; i > place; i--) {
        lookup->nearest[i] = lookup->nearest[i - 1];
        search->distances[i] = search->distances[i - 1];
    }
    lookup->nearest[place] = function;
    search->distances[place] = distance;
}

static void consider(struct search *search, const struct pta_region *region, size_t index)
{
    const struct pta_table *table = &region->module->table;
    const struct pta_table_entry *entry = &table->entries.items[index];
    char name[PTA_NAME_CAPACITY];
    bool is_copy;

    if (!pta_table_name(table, index, name))
        return;
    enum pta_fit fit = pta_pattern_fit(&search->pattern, name, &is_copy);
    if (!fit) {
        if (search->explains && !search->rank)
            consider_near(search, region->module, name);
        return;
    }
    /* A library's private and outdated functions, and the kernel's, yield to any other of the name.
     */
    bool is_private = (ELF64_ST_BIND(entry->info) == STB_LOCAL || pta_table_is_old(table, index) ||
                       !strcmp(region->module->path, PTA_VDSO)) &&
                      !pta_catalog_image(search->space->modules->catalog, region->image)->is_main;
    unsigned rank = fit * 2 + !is_private;
    if (rank < search->rank)
        return;
    if (rank > search->rank)
        search->lookup->count = search->lookup->nearest_count = 0;
    search->rank = rank;
    struct pta_match *match = add_match(search, region, pta_table_start(table, index), entry->size);
    if (match) {
        match->is_copy = is_copy;
        match->is_indirect = ELF64_ST_TYPE(entry->info) == STT_GNU_IFUNC;
    }
}

static void search_names(struct search *search, const struct pta_region *region)
{
    struct pta_table *table = pta_module_table(region->module);
    bool were_kept = table->kept_names;

    pta_table_keep_names(table);
    for (size_t i = 0; i < table->entries.count; i++)
        if (pta_table_start(table, i) + region->bias - region->start < region->end - region->start)
            consider(search, region, i);
    if (!were_kept)
        pta_table_drop_names(table);
}

static void search_inlined(struct search *search, const struct pta_region *region)
{
    struct pta_lookup *lookup = search->lookup;
    if (!lookup->is_inlined && (!lookup->count || lookup->matches[0].image == region->image))
        lookup->is_inlined = pta_dwarf_has_inlined(region->module, search->pattern.word);
}

static void search_address(struct search *search, const struct pta_region *region)
{
    uint64_t address = strtoull(search->pattern.text, NULL, 16);
    if (address + region->bias - region->start < region->end - region->start)
        add_match(search, region, address, 0);
}

static int check_address(struct search *search, struct pta_error *error)
{
    struct pta_lookup *lookup = search->lookup;
    struct pta_symbol symbol;

    if (!lookup->count)
        return pta_fail(error, EINVAL, "give the address as /functions or objdump shows it",
                        "%s has no code at %s", search->module_name, search->pattern.text);
    uint64_t address = lookup->matches[0].ranges[0].start;
    pta_space_symbol(search->space, address, NOW, &symbol);
    if (symbol.entry == address || symbol.role == PTA_ROLE_UNKNOWN)
        return 0;
    lookup->count = 0;
    return pta_fail(error, EINVAL, "give that function's name",
                    "%s+%s is inside %s, not at its start", search->module_name,
                    search->pattern.text,
                    pta_catalog_function_name(search->space->modules->catalog, symbol.function));
}

static size_t stem_length(const char *name)
{
    const char *suffix = strstr(name, " [clone");
    suffix = suffix ? suffix : pta_compiler_suffix(name);
    return suffix ? (size_t)(suffix - name) : strlen(name);
}

static bool is_ambiguous(const struct pta_catalog *catalog, const struct pta_lookup *lookup)
{
    const char *first = pta_catalog_function_name(catalog, lookup->matches[0].function);
    size_t originals = 0, length = stem_length(first);

    for (const struct pta_match *match = lookup->matches; match < lookup->matches + lookup->count;
         match++) {
        const char *name = pta_catalog_function_name(catalog, match->function);
        originals += !match->is_copy;
        if (originals > 1 || match->image != lookup->matches[0].image ||
            (strchr(name, '(') &&
             (stem_length(name) != length || strncmp(name, first, length) != 0)))
            return true;
    }
    return false;
}

static void explain_ambiguous(struct search *search, const char *name, struct pta_error *error)
{
    const struct pta_catalog *catalog = search->space->modules->catalog;
    const struct pta_lookup *lookup = search->lookup;
    struct pta_buffer list = { 0 };

    for (size_t i = 0; i < lookup->count && list.size < sizeof error->remedy - 120; i++) {
        const struct pta_match *match = &lookup->matches[i];
        struct pta_region region;
        pta_space_find(search->space, match->ranges[0].start, NOW, &region);
        pta_buffer_printf(&list, "%s %.40s+0x%" PRIx64 " for %.56s",
                          i ? "," : "choose one:", region.module->name,
                          match->ranges[0].start - region.bias,
                          pta_catalog_function_name(catalog, match->function));
    }
    pta_fail(error, ENOTUNIQ, list.failed ? "" : list.bytes,
             "%.200s is ambiguous: %s%zu functions have that name", name,
             lookup->count == PTA_COUNT(lookup->matches) ? "at least " : "", lookup->count);
    pta_buffer_free(&list);
}

static void explain_unknown(struct search *search, const char *name, struct pta_error *error)
{
    const struct pta_lookup *lookup = search->lookup;
    struct pta_buffer list = { 0 };

    for (size_t i = 0; i < lookup->nearest_count && list.size < sizeof error->remedy - 100; i++)
        pta_buffer_printf(
            &list, "%s %.96s", i ? "," : "the nearest names are",
            pta_catalog_function_name(search->space->modules->catalog, lookup->nearest[i]));
    pta_fail(error, ENOENT,
             list.size && !list.failed
                 ? list.bytes
                 : "take a name from /functions; a stripped function is MODULE+0xADDRESS",
             "no loaded function is called %.200s", name);
    pta_buffer_free(&list);
}

static int conclude(struct search *search, const char *name, struct pta_error *error)
{
    struct pta_lookup *lookup = search->lookup;

    if (lookup->count && is_ambiguous(search->space->modules->catalog, lookup)) {
        if (error)
            explain_ambiguous(search, name, error);
        return -ENOTUNIQ;
    }
    lookup->is_inlined = search->rank / 2 == PTA_FIT_PART;
    if (error)
        visit_regions(search, search_inlined);
    if (lookup->count)
        return 0;
    if (lookup->is_inlined)
        return pta_fail(error, ENOTSUP,
                        "choose its caller, or build it with __attribute__((noinline))",
                        "%.200s exists only inlined in other functions", name);
    if (error)
        explain_unknown(search, name, error);
    return -ENOENT;
}

/* The '+' of MODULE+0xADDRESS. A query string turns it into a space. */
static char *address_separator(char *text)
{
    char *hex = text + strlen(text);
    while (hex > text && strchr("0123456789abcdefABCDEF", hex[-1]))
        hex--;
    return *hex && hex - text > 3 && (hex[-1] | 0x20) == 'x' && hex[-2] == '0' &&
                   strchr("+ ", hex[-3])
               ? hex - 3
               : NULL;
}

/* The ':' of MODULE:NAME. */
static char *module_separator(char *text)
{
    char *colon = text + (text[0] ? 1 + strcspn(text + 1, ":(<[") : 0);
    return colon[0] == ':' && colon[1] != ':' && colon[1] ? colon : NULL;
}

int pta_space_lookup(struct pta_space *space, const char *name, struct pta_lookup *lookup,
                     struct pta_error *error)
{
    struct search search = { .space = space, .lookup = lookup, .explains = error };
    char text[PTA_PATTERN_CAPACITY];
    size_t length = strlen(name);

    *lookup = (struct pta_lookup){ 0 };
    name = pta_trim(name, &length);
    if (!length || length >= sizeof text)
        return pta_fail(error, EINVAL, "give a function's name, or MODULE+0xADDRESS",
                        length ? "the function's name is too long"
                               : "the function's name is empty");
    snprintf(text, sizeof text, "%.*s", (int)length, name);
    char *plus = address_separator(text), *separator = plus ? plus : module_separator(text);
    if (separator) {
        *separator = '\0';
        search.module_name = text;
    }
    const char *function = separator ? separator + 1 : text;
    pta_pattern_init(&search.pattern, function);
    visit_regions(&search, plus ? search_address : search_names);
    if (separator && !search.found_module)
        return pta_fail(error, ENOENT, "give the module as /functions shows it",
                        "no module called %.200s is loaded", text);
    return plus ? check_address(&search, error) : conclude(&search, function, error);
}
