#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "decode/symbols/inlining.h"
#include "decode/symbols/module.h"

enum {
    MAX_PROBLEMS = 32
};

static char *perf_cache_folder(bool live)
{
    const char *home = live ? NULL : secure_getenv("HOME");
    char *folder;
    if (!home)
        return strdup("");
    return asprintf(&folder, "%s/.debug", home) < 0 ? NULL : folder;
}

struct pta_modules *pta_modules_new(struct pta_catalog *catalog,
                                    const struct pta_modules_options *options)
{
    struct pta_modules *modules = malloc(sizeof *modules);
    if (!modules)
        return NULL;
    *modules = (struct pta_modules){
        .catalog = catalog,
        .debug_dirs = strdup(options->debug_dirs ? options->debug_dirs : ""),
        .symfs = strdup(options->symfs ? options->symfs : ""),
        .perf_cache = perf_cache_folder(options->live),
        .cache_limit = options->cache_limit ? options->cache_limit : SIZE_MAX,
        .live = options->live,
        .shelf = options->shelf,
    };
    size_t page_bytes = pta_min(modules->cache_limit / 8, options->live ? PTA_MIB : 16 * PTA_MIB);
    if (!pta_files_init(&modules->files, page_bytes))
        modules->files.page_count = 0;
    else if (modules->debug_dirs && modules->symfs && modules->perf_cache)
        return modules;
    pta_modules_free(modules);
    return NULL;
}

struct pta_catalog *pta_modules_catalog(const struct pta_modules *modules)
{
    return modules->catalog;
}

void pta_modules_close_files(struct pta_modules *modules, bool read_first)
{
    size_t room = modules->cache_limit;

    /* Code, unwind tables and exported names can be had from memory later. */
    pta_array_each (each, &modules->all) {
        struct pta_module *module = *each;
        if (!read_first ||
            !(pta_module_sections(module)->symtab.symbols.size || pta_module_open_debug(module)))
            continue;
        struct pta_table *table = pta_module_table(module);
        if (table->names.size <= room)
            pta_table_keep_names(table);
        room = pta_since(room, table->kept_names ? table->names.size : 0);
    }
    pta_files_close(&modules->files);
}

static void trim_module(struct pta_module *module)
{
    pta_dwarf_close(module);
    module->dwarf_was_sought = false;
    if (module->lacked_memory)
        pta_table_free(&module->table);
    pta_map_free(&module->slots);
    module->slots_are_read = false;
    pta_map_free(&module->known);
    pta_array_free(&module->functions);
    free(module->hints);
    module->hints = NULL;
}

void pta_modules_trim(struct pta_modules *modules)
{
    pta_array_each (module, &modules->all)
        trim_module(*module);
    pta_files_trim(&modules->files);
}

const struct pta_error *pta_modules_problem(const struct pta_modules *modules, size_t index)
{
    return index < modules->problems.count ? &modules->problems.items[index] : NULL;
}

void pta_modules_add_problem(struct pta_modules *modules, const struct pta_error *problem)
{
    pta_array_each (known, &modules->problems)
        if (!strcmp(known->cause, problem->cause))
            return;
    struct pta_error *place =
        modules->problems.count < MAX_PROBLEMS ? pta_array_push(&modules->problems) : NULL;
    if (place)
        *place = *problem;
}

void pta_module_problem(struct pta_module *module, int code, const char *remedy,
                        const char *cause_format, ...)
{
    struct pta_error problem;
    char cause[sizeof problem.cause];
    va_list arguments;

    if (module->has_problem)
        return;
    module->has_problem = true;
    va_start(arguments, cause_format);
    vsnprintf(cause, sizeof cause, cause_format, arguments);
    va_end(arguments);
    pta_fail(&problem, code, remedy, "%.160s %s", module->path, cause);
    pta_modules_add_problem(module->modules, &problem);
}

static void free_module(struct pta_module *module)
{
    trim_module(module);
    pta_table_free(&module->table);
    pta_array_free(&module->fdes.rows);
    pta_file_close(&module->file);
    pta_file_close(&module->debug);
    free(module->path);
    free(module);
}

void pta_modules_free(struct pta_modules *modules)
{
    if (!modules)
        return;
    pta_array_each (module, &modules->all)
        free_module(*module);
    pta_array_free(&modules->all);
    pta_array_free(&modules->problems);
    pta_files_free(&modules->files);
    free(modules->debug_dirs);
    free(modules->symfs);
    free(modules->perf_cache);
    free(modules);
}

static size_t path_length(const char *path)
{
    static const char mark[] = " (deleted)";
    size_t length = strlen(path), without = pta_since(length, sizeof mark - 1);
    return strcmp(path + without, mark) ? length : without;
}

static struct pta_build_id build_id_of(const struct pta_mapping *mapping)
{
    struct pta_build_id id = { .size = (uint8_t)pta_min(mapping->build_id_size,
                                                        sizeof mapping->build_id) };
    memcpy(id.bytes, mapping->build_id, id.size);
    return id;
}

bool pta_module_is(struct pta_module *module, const struct pta_mapping *mapping)
{
    struct pta_build_id id = build_id_of(mapping);
    size_t length = path_length(mapping->path);
    bool live = module->modules->live;
    bool same_path = !strncmp(module->path, mapping->path, length) && !module->path[length];

    if (module->is_outdated)
        return false;
    if (id.size && module->build_id.size)
        return same_path && pta_build_id_matches(&id, &module->build_id);
    if (module->inode && mapping->inode && module->inode != mapping->inode)
        return false;
    if (!same_path || (id.size && !live))
        return false;
    /* A plugin may be rebuilt in place between two loads. */
    if (live && pta_file_was_rebuilt(&module->file, mapping->start, mapping->file_offset))
        module->is_outdated = true;
    return !module->is_outdated;
}

static struct pta_module *add_module(struct pta_modules *modules, const struct pta_mapping *mapping)
{
    struct pta_module *module = malloc(sizeof *module);
    char *path = strndup(mapping->path, path_length(mapping->path));

    if (!module || !path || !pta_array_reserve(&modules->all, modules->all.count + 1)) {
        free(module);
        free(path);
        return NULL;
    }
    *module = (struct pta_module){
        .modules = modules,
        .path = path,
        .name = basename(path),
        .inode = mapping->inode,
        .build_id = build_id_of(mapping),
    };
    modules->all.items[modules->all.count++] = module;
    return module;
}

struct pta_module *pta_module_get(struct pta_modules *modules, const struct pta_mapping *mapping)
{
    struct pta_module *module = NULL;
    for (size_t i = 0; i < modules->all.count && !module; i++)
        if (pta_module_is(modules->all.items[i], mapping))
            module = modules->all.items[i];
    if (!module && !(module = add_module(modules, mapping)))
        return NULL;
    module->users++;
    if (modules->live)
        pta_module_open_live(module, mapping);
    return module;
}

void pta_module_put(struct pta_module *module)
{
    if (!module || --module->users)
        return;
    struct pta_modules *modules = module->modules;
    pta_array_each (each, &modules->all)
        if (*each == module)
            *each = modules->all.items[--modules->all.count];
    free_module(module);
}

const struct pta_sections *pta_module_sections(struct pta_module *module)
{
    pta_sections_read(&module->file, &module->sections);
    return &module->sections;
}

static int read_table(struct pta_module *module, struct pta_file *file,
                      const struct pta_symbol_section *section)
{
    return pta_table_read(&module->table, module->modules->shelf, file, section,
                          &module->file.layout);
}

static int read_full_table(struct pta_module *module)
{
    int result = read_table(module, &module->file, &pta_module_sections(module)->symtab);
    if (!module->table.entries.count && result != -ENOMEM && pta_module_open_debug(module))
        result = read_table(module, &module->debug, &module->debug_sections.symtab);
    module->table.is_full = module->table.entries.count;
    return result;
}

struct pta_table *pta_module_table(struct pta_module *module)
{
    if (module->table.is_read)
        return &module->table;
    int result = read_full_table(module);
    if (!module->table.is_full) {
        struct pta_dynamic dynamic;
        pta_dynamic_read(&module->file, &dynamic);
        int exported = read_table(module, &module->file, &dynamic.dynsym);
        result = result ? result : exported;
        if (result == -ENOMEM)
            pta_module_problem(module, ENOMEM, "raise PTAGENT_MEMORY",
                               "has more symbols than fit in memory");
        else if (module->file.path && (result || module->sections.are_damaged))
            pta_module_problem(module, ENOEXEC, "install the file again",
                               "is damaged or cut short, so some names are missing");
    }
    module->lacked_memory = result == -ENOMEM;
    module->table.is_read = true;
    return &module->table;
}
