/* Copies the agent's files into memory files of the helper's. */
#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <gnu/libc-version.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include "agent/attach/cargo.h"
#include "decode/base/util.h"

#define MEMORY_PATH_SIZE 64

/* A shared object that is nothing but a list of needed files. The loader takes those in order
 * before it looks at their own needs, which it then finds by name among what it has. So only glibc
 * is searched for, and the core's malloc still comes before libc's. */
struct bundle {
    Elf64_Ehdr header;
    Elf64_Phdr segments[3];
    Elf64_Dyn dynamic[5 + PTA_CARGO_LIMIT + 1];
    Elf64_Sym no_symbol;
    char strings[PTA_CARGO_LIMIT][MEMORY_PATH_SIZE];
    char glibc_folders[2 * sizeof((struct pta_object *)0)->path];
};

static void describe_bundle(struct bundle *bundle, size_t count)
{
    uint64_t dynamic = offsetof(struct bundle, dynamic);
    bundle->header = (Elf64_Ehdr){
        .e_ident = { ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB, EV_CURRENT },
        .e_type = ET_DYN,
        .e_machine = EM_X86_64,
        .e_version = EV_CURRENT,
        .e_phoff = offsetof(struct bundle, segments),
        .e_ehsize = sizeof(Elf64_Ehdr),
        .e_phentsize = sizeof(Elf64_Phdr),
        .e_phnum = PTA_COUNT(bundle->segments),
    };
    bundle->segments[0] = (Elf64_Phdr){ .p_type = PT_LOAD,
                                        .p_flags = PF_R | PF_W,
                                        .p_filesz = sizeof *bundle,
                                        .p_memsz = sizeof *bundle,
                                        .p_align = 4096 };
    bundle->segments[1] = (Elf64_Phdr){ .p_type = PT_DYNAMIC,
                                        .p_flags = PF_R | PF_W,
                                        .p_offset = dynamic,
                                        .p_vaddr = dynamic,
                                        .p_filesz = sizeof bundle->dynamic,
                                        .p_memsz = sizeof bundle->dynamic };
    /* Without this, the loader would make the program's stacks executable. */
    bundle->segments[2] = (Elf64_Phdr){ .p_type = PT_GNU_STACK, .p_flags = PF_R | PF_W };

    Elf64_Dyn *entry = bundle->dynamic;
    *entry++ = (Elf64_Dyn){ DT_STRTAB, { offsetof(struct bundle, strings) } };
    *entry++ = (Elf64_Dyn){ DT_STRSZ, { sizeof bundle->strings + sizeof bundle->glibc_folders } };
    *entry++ = (Elf64_Dyn){ DT_RPATH, { sizeof bundle->strings } };
    *entry++ = (Elf64_Dyn){ DT_SYMTAB, { offsetof(struct bundle, no_symbol) } };
    *entry++ = (Elf64_Dyn){ DT_SYMENT, { sizeof(Elf64_Sym) } };
    for (size_t i = 0; i < count; i++)
        *entry++ = (Elf64_Dyn){ DT_NEEDED, { i * MEMORY_PATH_SIZE } };
}

/* Returns a descriptor to fill it through. */
static int make_memory_file(struct pta_helper *helper, const char *name, char *path, size_t size,
                            struct pta_error *error)
{
    /* Other threads will open it, and the target's /proc may number threads in its own way. */
    char thread[32];
    uint64_t link = pta_helper_text(helper, "/proc/thread-self");
    long length = (long)pta_helper_call_libc(helper, "readlink", link, link, sizeof thread - 1);
    snprintf(thread, sizeof thread, "%.*s", (int)length, helper->message.data);
    int theirs = length <= 0 ? -1
                             : (int)pta_helper_call_libc(helper, "memfd_create",
                                                         pta_helper_text(helper, name), 0, 0);
    int ours = theirs < 0 ? -1 : pta_helper_open(helper, theirs, O_WRONLY);
    if (ours < 0)
        return pta_fail(error, EPERM, "mount /proc for it, and check its limit on open files",
                        "process %d can't take the agent's files into memory: %s",
                        helper->target->pid,
                        pta_errno_text(theirs < 0 ? helper->message.error_number : errno));
    snprintf(path, size, "/proc/%s/fd/%d", thread, theirs);
    return ours;
}

/* Debug information and symbol tables follow the segments, and would only take up memory. */
static size_t loaded_size(int fd)
{
    Elf64_Ehdr header;
    Elf64_Phdr segment;
    size_t end = 0;
    if (pread(fd, &header, sizeof header, 0) != sizeof header)
        return 0;
    for (size_t i = 0; i < header.e_phnum; i++)
        if (pread(fd, &segment, sizeof segment, (off_t)(header.e_phoff + i * sizeof segment)) ==
            sizeof segment)
            end = pta_max(end, segment.p_offset + segment.p_filesz);
    return end;
}

static int carry(const struct pta_cargo_file *file, struct pta_helper *helper, char *path,
                 size_t size, struct pta_error *error)
{
    int to = make_memory_file(helper, file->name, path, size, error);
    if (to < 0)
        return to;
    int from = open(file->path, O_RDONLY | O_CLOEXEC);
    size_t length = from < 0 ? 0 : loaded_size(from);
    int result = length && sendfile(to, from, NULL, length) == (ssize_t)length
                     ? 0
                     : pta_fail(error, EIO, "check the file, and that memory is free",
                                "can't copy %s: %s", file->path, pta_errno_text(errno));
    if (from >= 0)
        close(from);
    close(to);
    return result;
}

int pta_cargo_carry_stub(const struct pta_cargo *cargo, struct pta_helper *helper, char *path,
                         size_t size, struct pta_error *error)
{
    return carry(&cargo->stub, helper, path, size, error);
}

static bool must_carry(const struct pta_cargo_file *file, const struct pta_target *target,
                       const char *libc_folder)
{
    if (!file->is_glibc)
        return true;
    struct stat status;
    unsigned long ours = strtoul(gnu_get_libc_version() + strlen("2."), NULL, 10);
    return lstat(pta_proc_path(target->task.tid, "root/%s/%s", libc_folder, file->name).text,
                 &status) != 0 &&
           pta_glibc_of_target(target) == ours;
}

int pta_cargo_carry_core(const struct pta_cargo *cargo, struct pta_helper *helper, char *path,
                         size_t size, struct pta_error *error)
{
    struct pta_object libc = helper->target->libc, loader = helper->target->loader;
    const char *libc_folder = dirname(libc.path);
    struct bundle bundle = { 0 };
    snprintf(bundle.glibc_folders, sizeof bundle.glibc_folders, "%s:%s", libc_folder,
             loader.path[0] == '/' ? dirname(loader.path) : libc_folder);
    size_t count = 0;
    for (size_t i = 0; i < cargo->count; i++) {
        const struct pta_cargo_file *file = &cargo->libraries[i];
        if (must_carry(file, helper->target, libc_folder) &&
            carry(file, helper, bundle.strings[count++], MEMORY_PATH_SIZE, error) < 0)
            return -EPERM;
    }
    describe_bundle(&bundle, count);
    int fd = make_memory_file(helper, "libptagent-bundle.so", path, size, error);
    if (fd < 0)
        return fd;
    int result = write(fd, &bundle, sizeof bundle) == sizeof bundle ? 0 : pta_fail_memory(error);
    close(fd);
    return result;
}
