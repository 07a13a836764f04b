#include "decode/symbols/dwarf_file.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "decode/symbols/inlining.h"

enum {
    /* Inflating is slow, and it is the system's debug files that are compressed, so the program's
     * own DWARF gets the larger share. */
    COMPRESSED_SHARE = 16,
};

/* Only a host minds the time that inflating a file's own DWARF takes. */
static bool is_rationed(const struct pta_module *module, const struct pta_sections *sections)
{
    return sections->dwarf_is_compressed &&
           (module->modules->live || sections != &module->sections);
}

static bool fits(const struct pta_module *module, const struct pta_sections *sections)
{
    const struct pta_modules *modules = module->modules;
    /* Indexes and line tables take about as much again. */
    return sections->dwarf_size <= pta_since(modules->cache_limit, modules->dwarf_size) / 2 &&
           (!is_rationed(module, sections) ||
            sections->dwarf_size <= modules->cache_limit / COMPRESSED_SHARE);
}

bool pta_dwarf_charge(struct pta_module *module, size_t size)
{
    module->dwarf->size += size;
    module->modules->dwarf_size += size;
    return module->modules->dwarf_size < module->modules->cache_limit;
}

/* libdw reads every section that it knows, and would itself open and map the shared file. The
 * change is to libelf's copy of the headers only. */
static void hide_unneeded(void *context, Elf_Scn *section, GElf_Shdr *header, const char *name)
{
    (void)context;
    if (header->sh_type != SHT_STRTAB && !pta_is_needed_dwarf(name)) {
        header->sh_type = SHT_NOBITS;
        gelf_update_shdr(section, header);
    }
}

/* libdw reads past the end of a damaged table of strings. */
static void end_strings(void *context, Elf_Scn *section, GElf_Shdr *header, const char *name)
{
    (void)context, (void)header;
    if (strcmp(name, ".debug_str") != 0 && strcmp(name, ".debug_line_str") != 0)
        return;
    Elf_Data *data = elf_getdata(section, NULL);
    if (data && data->d_buf && data->d_size)
        ((char *)data->d_buf)[data->d_size - 1] = '\0';
}

static Dwarf *read_dwarf(int fd, Elf **elf)
{
    *elf = fd < 0 ? NULL : elf_begin(fd, ELF_C_READ, NULL);
    if (!*elf)
        return NULL;
    pta_visit_sections(*elf, hide_unneeded, NULL);
    Dwarf *dwarf = dwarf_begin_elf(*elf, DWARF_C_READ, NULL);
    pta_visit_sections(*elf, end_strings, NULL);
    elf_cntl(*elf, ELF_C_FDDONE);
    return dwarf;
}

/* The section holds a path, which may be relative, and then a build ID. */
static void read_shared(struct pta_module *module, struct pta_file *file, struct pta_span link)
{
    char text[PATH_MAX] = { 0 }, path[2 * PATH_MAX];
    struct pta_build_id id = { 0 };
    struct pta_sections sections = { 0 };
    struct pta_file shared;
    size_t size = pta_file_read(file, link.start, text, pta_min(link.size, sizeof text - 1));
    size_t id_start = strlen(text) + 1;

    if (size <= id_start || !file->path)
        return;
    id.size = (uint8_t)pta_min(size - id_start, sizeof id.bytes);
    memcpy(id.bytes, text + id_start, id.size);
    bool is_absolute = text[0] == '/';
    snprintf(path, sizeof path, "%s%.*s%s", is_absolute ? module->modules->symfs : "",
             is_absolute ? 0 : (int)(basename(file->path) - file->path), file->path, text);
    if (pta_file_open(&shared, file->files, path) &&
        !pta_open_by_build_id(module->modules, &id, &shared))
        return;
    pta_sections_read(&shared, &sections);
    if (pta_build_id_matches(&shared.layout.build_id, &id) && fits(module, &sections)) {
        module->dwarf->shared =
            read_dwarf(pta_file_descriptor(&shared), &module->dwarf->shared_elf);
        pta_dwarf_charge(module, sections.dwarf_size);
    }
    if (module->dwarf->shared)
        dwarf_setalt(module->dwarf->libdw, module->dwarf->shared);
    pta_file_close(&shared);
}

struct pta_dwarf *pta_dwarf_open(struct pta_module *module)
{
    if (module->dwarf_was_sought)
        return module->dwarf;
    module->dwarf_was_sought = true;

    const struct pta_sections *sections = pta_module_sections(module);
    struct pta_file *file = &module->file;
    if (!sections->has_dwarf && pta_module_open_debug(module)) {
        sections = &module->debug_sections;
        file = &module->debug;
    }
    if (!sections->has_dwarf)
        return NULL;
    if (!fits(module, sections)) {
        if (!is_rationed(module, sections))
            pta_module_problem(module, EFBIG, "raise PTAGENT_MEMORY to see them",
                               "has %zu KiB of DWARF, too much to show inlined functions and lines",
                               (size_t)(sections->dwarf_size / PTA_KIB));
        return NULL;
    }
    if (!(module->dwarf = calloc(1, sizeof *module->dwarf)))
        return NULL;
    pta_dwarf_charge(module, sections->dwarf_size);
    module->dwarf->libdw = read_dwarf(pta_file_descriptor(file), &module->dwarf->elf);
    if (!module->dwarf->libdw)
        pta_dwarf_close(module);
    else if (sections->shared_link.size)
        read_shared(module, file, sections->shared_link);
    return module->dwarf;
}

void pta_dwarf_close(struct pta_module *module)
{
    struct pta_dwarf *dwarf = module->dwarf;
    if (!dwarf)
        return;
    pta_array_each (unit, &dwarf->units)
        pta_array_free(&unit->functions);
    pta_array_free(&dwarf->units);
    pta_array_free(&dwarf->unit_ranges);
    dwarf_end(dwarf->libdw);
    dwarf_end(dwarf->shared);
    elf_end(dwarf->elf);
    elf_end(dwarf->shared_elf);
    module->modules->dwarf_size -= dwarf->size;
    free(dwarf);
    module->dwarf = NULL;
}
