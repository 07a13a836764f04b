/* Finding the very file that was mapped, and its debug file. */
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/auxv.h>
#include <zlib.h>

#include "decode/symbols/module.h"

#define SYSTEM_DEBUG_DIR "/usr/lib/debug"

static __attribute__((format(printf, 3, 4))) int
open_path(struct pta_modules *modules, struct pta_file *file, const char *format, ...)
{
    char path[PATH_MAX];
    va_list arguments;

    va_start(arguments, format);
    int length = vsnprintf(path, sizeof path, format, arguments);
    va_end(arguments);
    return length < PATH_MAX ? pta_file_open(file, &modules->files, path) : -ENAMETOOLONG;
}

static bool keep_if(struct pta_file *file, bool is_right)
{
    if (!is_right)
        pta_file_close(file);
    return is_right;
}

static bool keep_build(struct pta_file *file, const struct pta_build_id *id)
{
    if (!file->layout.segment_count)
        pta_sections_read(file, &(struct pta_sections){ 0 });
    return keep_if(file, pta_build_id_matches(&file->layout.build_id, id));
}

/* The index-th debug folder: the user's, then the system's. */
static bool debug_dir(const struct pta_modules *modules, size_t index, char folder[PATH_MAX])
{
    for (const char *at = modules->debug_dirs; *(at += strspn(at, ": ")); at += strcspn(at, ":")) {
        if (index--)
            continue;
        int length = (int)strcspn(at, ":");
        while (strchr(" \r\n", at[length - 1]) && length > 1)
            length--;
        snprintf(folder, PATH_MAX, "%.*s", length, at);
        return true;
    }
    snprintf(folder, PATH_MAX, "%s" SYSTEM_DEBUG_DIR, index ? "" : modules->symfs);
    return index < (modules->symfs[0] ? 2 : 1);
}

static bool open_from_perf_cache(struct pta_modules *modules, const struct pta_build_id *id,
                                 const char *name, struct pta_file *file)
{
    char hex[PTA_BUILD_ID_TEXT];
    pta_build_id_text(id, hex);
    /* Before Linux 4.8 the link led to the file, and since then to a folder. */
    return modules->perf_cache[0] && id->size &&
           (!open_path(modules, file, "%s/.build-id/%.2s/%s/%s", modules->perf_cache, hex, hex + 2,
                       name) ||
            !open_path(modules, file, "%s/.build-id/%.2s/%s", modules->perf_cache, hex, hex + 2)) &&
           keep_build(file, id);
}

bool pta_open_by_build_id(struct pta_modules *modules, const struct pta_build_id *id,
                          struct pta_file *file)
{
    char folder[PATH_MAX], hex[PTA_BUILD_ID_TEXT];
    pta_build_id_text(id, hex);
    for (size_t i = 0; id->size && debug_dir(modules, i, folder); i++)
        if (!open_path(modules, file, "%s/.build-id/%.2s/%s.debug", folder, hex, hex + 2) &&
            keep_build(file, id))
            return true;
    return open_from_perf_cache(modules, id, "debug", file);
}

static bool has_checksum(struct pta_file *file, uint32_t wanted, bool live)
{
    unsigned char chunk[16384];
    uLong crc = 0;
    size_t size;

    if (live && (uint64_t)file->status.st_size > 64 * PTA_MIB)
        return false; /* too slow to check */
    for (uint64_t at = 0; (size = pta_file_read_bulk(file, at, chunk, sizeof chunk)); at += size)
        crc = crc32(crc, chunk, (uInt)size);
    return crc == wanted;
}

static bool open_debug_in(struct pta_module *module, const char *root, int folder_length,
                          const char *subfolder, const char *name)
{
    struct pta_file *debug = &module->debug;
    if (open_path(module->modules, debug, "%s%.*s%s/%s", root, folder_length, module->path,
                  subfolder, name))
        return false;
    if (debug->status.st_ino == module->file.status.st_ino &&
        debug->status.st_dev == module->file.status.st_dev)
        return keep_if(debug, false);
    if (module->file.layout.build_id.size)
        return keep_build(debug, &module->file.layout.build_id);
    return keep_if(debug,
                   module->sections.debuglink[0] &&
                       has_checksum(debug, module->sections.debuglink_crc, module->modules->live));
}

static bool open_debug_by_name(struct pta_module *module)
{
    const char *link = pta_module_sections(module)->debuglink, *symfs = module->modules->symfs;
    int length = (int)pta_since((uint64_t)(module->name - module->path), 1);
    char folder[PATH_MAX], suffixed[NAME_MAX + 1];

    snprintf(suffixed, sizeof suffixed, "%s.debug", module->name);
    const char *name = link[0] ? link : suffixed;
    if (link[0] && (open_debug_in(module, symfs, length, "", link) ||
                    open_debug_in(module, symfs, length, "/.debug", link)))
        return true;
    for (size_t i = 0; debug_dir(module->modules, i, folder); i++)
        if (open_debug_in(module, folder, length, "", name) ||
            open_debug_in(module, folder, 0, "", name) ||
            open_debug_in(module, folder, 0, "", module->name))
            return true;
    return false;
}

bool pta_module_open_debug(struct pta_module *module)
{
    if (!module->debug_was_sought && module->file.files) {
        module->debug_was_sought = true;
        if (pta_open_by_build_id(module->modules, &module->file.layout.build_id, &module->debug) ||
            open_debug_by_name(module))
            pta_sections_read(&module->debug, &module->debug_sections);
    }
    return module->debug.files;
}

/* The header lies where the file's offset 0 would be, or with lld a few pages before. */
static bool open_loaded(struct pta_module *module, const struct pta_mapping *mapping,
                        struct pta_file *loaded)
{
    for (uint64_t pages = 0; pages < 4; pages++) {
        uint64_t base = mapping->start - mapping->file_offset - pages * PTA_PAGE;
        if (!pta_file_open_loaded(loaded, &module->modules->files, base) &&
            keep_if(loaded, loaded->load_bias == pta_layout_bias(&loaded->layout, mapping->start,
                                                                 mapping->file_offset)))
            return !module->build_id.size || keep_build(loaded, &module->build_id);
    }
    return false;
}

static bool has_mapped_bytes(struct pta_file *file, const struct pta_mapping *mapping)
{
    char stored[PTA_PAGE], mapped[PTA_PAGE];
    for (uint64_t at = 0; at < pta_min(mapping->end - mapping->start, PTA_MIB); at += PTA_PAGE) {
        size_t size = pta_file_read_bulk(file, mapping->file_offset + at, stored, sizeof stored);
        if (!pta_read_memory(mapping->start + at, mapped, size) ||
            memcmp(stored, mapped, size) != 0)
            return false;
    }
    return true;
}

/* On overlayfs and btrfs, a mapping's inode number may not be the one that stat gives. */
static bool is_mapped_file(struct pta_module *module, const struct pta_mapping *mapping,
                           bool by_path)
{
    struct pta_file *file = &module->file, loaded;

    if (module->build_id.size)
        return pta_build_id_matches(&file->layout.build_id, &module->build_id);
    if (by_path && mapping->inode == file->status.st_ino)
        return true;
    if (!open_loaded(module, mapping, &loaded))
        return by_path && !mapping->inode;
    bool is_same = loaded.layout.fingerprint == file->layout.fingerprint &&
                   (loaded.layout.build_id.size
                        ? pta_build_id_matches(&loaded.layout.build_id, &file->layout.build_id)
                        : has_mapped_bytes(file, mapping));
    pta_file_close(&loaded);
    return is_same;
}

static int open_mapped_file(struct pta_module *module, const struct pta_mapping *mapping)
{
    struct pta_modules *modules = module->modules;
    struct pta_file *file = &module->file;

    int result = open_path(modules, file, "%s%s", modules->symfs, module->path);
    if (!result && keep_if(file, is_mapped_file(module, mapping, true)))
        return 0;
    if (!open_path(modules, file, "/proc/self/map_files/%" PRIx64 "-%" PRIx64, mapping->start,
                   mapping->end) &&
        keep_if(file, is_mapped_file(module, mapping, true)))
        return 0;
    if (!open_path(modules, file, "/proc/thread-self/exe") &&
        keep_if(file, is_mapped_file(module, mapping, false)))
        return 0;
    return result ? result : -ESTALE;
}

void pta_module_open_live(struct pta_module *module, const struct pta_mapping *mapping)
{
    struct pta_file *file = &module->file;

    if (!file->files) {
        int result = strcmp(module->path, PTA_VDSO) ? open_mapped_file(module, mapping) : -ENOENT;
        if (result && !open_loaded(module, mapping, file) &&
            strncmp(module->path, "/memfd:", 7) != 0)
            pta_module_problem(module, -result,
                               "keep the file readable for as long as it is loaded",
                               "can be read neither from disk nor from memory: %s",
                               result == -ESTALE ? "it was replaced" : pta_errno_text(-result));
    }
    module->was_sought = true;
    if (!file->files)
        return;
    module->build_id = file->layout.build_id;
    file->is_loaded = true;
    file->load_bias = pta_layout_bias(&file->layout, mapping->start, mapping->file_offset);
}

static void open_recorded_vdso(struct pta_module *module)
{
    struct pta_modules *modules = module->modules;
    struct pta_file *file = &module->file;

    if ((!pta_file_open_loaded(file, &modules->files, getauxval(AT_SYSINFO_EHDR)) &&
         keep_build(file, &module->build_id)) ||
        open_from_perf_cache(modules, &module->build_id, "vdso", file))
        return;
    pta_module_problem(module, ENOENT,
                       "decode on the machine that recorded, or unpack its `perf archive` into "
                       "~/.debug",
                       module->build_id.size ? "is from another kernel"
                                             : "has no build ID in the recording");
}

static void explain_missing(struct pta_module *module, int result, const struct pta_build_id *found)
{
    static const char remedy[] = "put the recorded file under a folder, at the same path, and "
                                 "give that with --symfs; or unpack `perf archive` into ~/.debug";
    char wanted_text[PTA_BUILD_ID_TEXT], found_text[PTA_BUILD_ID_TEXT];
    const char *symfs = module->modules->symfs;

    pta_build_id_text(&module->build_id, wanted_text);
    if (!result)
        pta_module_problem(module, ESTALE, remedy, "has build ID %s, but %s was recorded",
                           found->size ? pta_build_id_text(found, found_text) : "none",
                           wanted_text);
    else if (result == -ENOEXEC)
        pta_module_problem(module, ENOEXEC, remedy, "is damaged, or not an x86-64 ELF file");
    else
        pta_module_problem(module, -result, remedy, "%s%s%scan't be opened%s%.80s: %s",
                           wanted_text[0] ? "(build ID " : "", wanted_text,
                           wanted_text[0] ? ") " : "", symfs[0] ? " under " : "", symfs,
                           pta_errno_text(-result));
}

void pta_module_open_recorded(struct pta_module *module)
{
    struct pta_modules *modules = module->modules;
    struct pta_file *file = &module->file;
    const struct pta_build_id *id = &module->build_id;

    if (module->was_sought)
        return;
    module->was_sought = true;
    if (!strcmp(module->path, PTA_VDSO)) {
        open_recorded_vdso(module);
        return;
    }
    int result = open_path(modules, file, "%s%s%s", modules->symfs,
                           modules->symfs[0] && module->path[0] != '/' ? "/" : "", module->path);
    struct pta_build_id found = file->layout.build_id;
    if (!result && (!id->size || keep_build(file, id)))
        return;
    if (modules->symfs[0] && !open_path(modules, file, "%s/%s", modules->symfs, module->name) &&
        (!id->size || keep_build(file, id)))
        return;
    /* Only a build ID shows that this machine's file is the one that ran. */
    if (modules->symfs[0] && id->size && !open_path(modules, file, "%s", module->path) &&
        keep_build(file, id))
        return;
    if (!open_from_perf_cache(modules, id, "elf", file))
        explain_missing(module, result, &found);
}
