#include "agent/attach/cargo.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <gelf.h>
#include <gnu/lib-names.h>
#include <link.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "decode/base/util.h"

static const char reinstall[] = "build or install ptagent again";

struct dynamic_file {
    int fd;
    Elf *elf;
    const Elf_Data *entries, *strings;
};

static bool open_dynamic(struct dynamic_file *file, const char *path)
{
    elf_version(EV_CURRENT);
    *file = (struct dynamic_file){ .fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC) };
    file->elf = file->fd < 0 ? NULL : elf_begin(file->fd, ELF_C_READ, NULL);
    for (Elf_Scn *section = NULL; (section = elf_nextscn(file->elf, section));) {
        const Elf64_Shdr *header = elf64_getshdr(section);
        if (header && header->sh_type == SHT_DYNAMIC) {
            file->entries = elf_getdata(section, NULL);
            file->strings = elf_getdata(elf_getscn(file->elf, header->sh_link), NULL);
        }
    }
    return file->entries && file->strings && file->strings->d_buf;
}

static void close_dynamic(struct dynamic_file *file)
{
    elf_end(file->elf);
    if (file->fd >= 0)
        close(file->fd);
}

unsigned pta_glibc_of_strings(const char *strings, size_t size)
{
    static const char prefix[] = "GLIBC_2.";
    const char *at = strings, *end = strings + size;
    unsigned newest = 0;
    while ((at = memmem(at, (size_t)(end - at), prefix, sizeof prefix - 1))) {
        unsigned minor = 0;
        for (at += sizeof prefix - 1; at < end && *at >= '0' && *at <= '9'; at++)
            minor = minor * 10 + (unsigned)(*at - '0');
        newest = (unsigned)pta_max(newest, minor);
    }
    return newest;
}

unsigned pta_glibc_of_file(const char *path)
{
    struct dynamic_file file;
    unsigned version = open_dynamic(&file, path)
                           ? pta_glibc_of_strings(file.strings->d_buf, file.strings->d_size)
                           : 0;
    close_dynamic(&file);
    return version;
}

unsigned pta_glibc_of_target(const struct pta_target *target)
{
    size_t size = pta_min(target->libc.strings_size, PTA_MIB);
    char *strings = malloc(size + 1);
    bool is_read = strings && pta_target_read(target, target->libc.strings, strings, size);
    unsigned version = is_read ? pta_glibc_of_strings(strings, size) : 0;
    free(strings);
    return version;
}

static bool is_glibc(const char *name)
{
    static const char *const parts[] = { LIBM_SO, LIBDL_SO, LIBPTHREAD_SO, LIBRT_SO };
    for (size_t i = 0; i < PTA_COUNT(parts); i++)
        if (strcmp(name, parts[i]) == 0)
            return true;
    return false;
}

static bool is_wanted(const struct pta_cargo *cargo, const char *name)
{
    if (strcmp(name, LIBC_SO) == 0 || strcmp(name, LD_SO) == 0)
        return false;
    for (size_t i = 0; i < cargo->count; i++)
        if (strcmp(name, cargo->libraries[i].name) == 0)
            return false;
    return true;
}

static void place_beside(struct pta_cargo_file *file, const char *neighbour, const char *name)
{
    file->is_glibc = is_glibc(name);
    snprintf(file->name, sizeof file->name, "%s", name);
    snprintf(file->path, sizeof file->path, "%.*s/%s", (int)(strrchr(neighbour, '/') - neighbour),
             neighbour, name);
}

/* Looks where the loader would: beside the core, and then wherever our own loader finds it. */
static int add_library(struct pta_cargo *cargo, const char *name, struct pta_error *error)
{
    if (cargo->count == PTA_CARGO_LIMIT)
        return pta_fail(error, E2BIG, reinstall, "the agent needs too many libraries");
    struct pta_cargo_file *file = &cargo->libraries[cargo->count++];
    place_beside(file, cargo->libraries[0].path, name);
    if (access(file->path, R_OK) == 0)
        return 0;
    struct link_map *found;
    void *handle = dlopen(name, RTLD_LAZY);
    if (!handle || dlinfo(handle, RTLD_DI_LINKMAP, &found) != 0)
        return pta_fail(error, ENOENT, reinstall, "the agent lacks a library: %s", dlerror());
    snprintf(file->path, sizeof file->path, "%s", found->l_name);
    return 0;
}

static int add_needs(struct pta_cargo *cargo, const char *path, struct pta_error *error)
{
    struct dynamic_file file;
    if (!open_dynamic(&file, path)) {
        close_dynamic(&file);
        return pta_fail(error, ENOENT, reinstall, "can't read %s", path);
    }
    const char *strings = file.strings->d_buf;
    const Elf64_Dyn *entries = file.entries->d_buf;
    cargo->glibc_needed =
        (unsigned)pta_max(cargo->glibc_needed, pta_glibc_of_strings(strings, file.strings->d_size));
    int result = 0;
    for (size_t i = 0; i < file.entries->d_size / sizeof *entries && result == 0; i++)
        if (entries[i].d_tag == DT_NEEDED && entries[i].d_un.d_val < file.strings->d_size &&
            is_wanted(cargo, strings + entries[i].d_un.d_val))
            result = add_library(cargo, strings + entries[i].d_un.d_val, error);
    close_dynamic(&file);
    return result;
}

int pta_cargo_list(struct pta_cargo *cargo, const char *stub_path, struct pta_error *error)
{
    cargo->count = 1;
    cargo->glibc_needed = 0;
    place_beside(&cargo->stub, stub_path, "libptagent.so");
    place_beside(&cargo->libraries[0], stub_path, PTA_CORE_NAME);
    pta_core_path(cargo->libraries[0].path, sizeof cargo->libraries[0].path, stub_path,
                  (int)(strrchr(stub_path, '/') - stub_path));
    int result = add_needs(cargo, cargo->stub.path, error);
    for (size_t i = 0; i < cargo->count && result == 0; i++)
        if (!cargo->libraries[i].is_glibc)
            result = add_needs(cargo, cargo->libraries[i].path, error);
    return result;
}
