#include "agent/cli/target.h"

#include <errno.h>
#include <fcntl.h>
#include <gelf.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#define MAX_INTERPRETERS 4 /* as the kernel allows */

struct facts {
    bool is_elf, is_32_bit, is_native;
    char loader[256], soname[256], sanitizer[256];
};

static void read_text(int fd, uint64_t offset, char text[static 256])
{
    ssize_t size = pread(fd, text, 255, (off_t)offset);
    text[size > 0 ? size : 0] = '\0';
}

static void read_names(Elf *elf, Elf_Scn *section, size_t strings, struct facts *facts)
{
    Elf_Data *data = elf_getdata(section, NULL);
    GElf_Dyn entry;
    for (int i = 0; gelf_getdyn(data, i, &entry); i++) {
        bool is_name = entry.d_tag == DT_SONAME || entry.d_tag == DT_NEEDED;
        const char *name = is_name ? elf_strptr(elf, strings, entry.d_un.d_val) : NULL;
        if (name && entry.d_tag == DT_SONAME)
            snprintf(facts->soname, sizeof facts->soname, "%s", name);
        else if (name && (strstr(name, "libasan.so") || strstr(name, "libclang_rt.asan")))
            snprintf(facts->sanitizer, sizeof facts->sanitizer, "%s", name);
    }
}

static void read_elf(Elf *elf, int fd, struct facts *facts)
{
    GElf_Ehdr header;
    GElf_Phdr segment;
    GElf_Shdr about;
    if (!gelf_getehdr(elf, &header))
        return;
    facts->is_elf = true;
    facts->is_32_bit = header.e_ident[EI_CLASS] == ELFCLASS32;
    facts->is_native = header.e_ident[EI_CLASS] == ELFCLASS64 && header.e_machine == EM_X86_64;
    for (int i = 0; gelf_getphdr(elf, i, &segment); i++)
        if (segment.p_type == PT_INTERP)
            read_text(fd, segment.p_offset, facts->loader);
    for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));)
        if (gelf_getshdr(section, &about) && about.sh_type == SHT_DYNAMIC)
            read_names(elf, section, about.sh_link, facts);
}

/* For a script, `loader` is its interpreter. */
static void read_facts(const char *path, struct facts *facts)
{
    *facts = (struct facts){ 0 };
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (fd < 0)
        return;
    char start[256];
    read_text(fd, 0, start);
    if (strncmp(start, "#!", 2) == 0) {
        const char *name = start + 2 + strspn(start + 2, " \t");
        snprintf(facts->loader, sizeof facts->loader, "%.*s", (int)strcspn(name, " \t\n"), name);
    } else {
        elf_version(EV_CURRENT);
        Elf *elf = elf_begin(fd, ELF_C_READ, NULL);
        read_elf(elf, fd, facts);
        elf_end(elf);
    }
    close(fd);
}

static int judge(const struct facts *facts, const char *name, struct pta_error *error)
{
    static const char glibc_loader[] = "ld-linux-x86-64.so";
    /* The loader itself can be run as a program. */
    if (!facts->is_elf || (facts->is_native && strstr(facts->soname, glibc_loader)))
        return 0;
    if (!facts->is_native)
        return pta_fail(error, ENOEXEC, "build it for x86-64", "%s is %s", name,
                        facts->is_32_bit ? "a 32-bit program" : "built for another kind of CPU");
    if (!facts->loader[0])
        return pta_fail(error, ENOEXEC, "link it dynamically against glibc",
                        "%s is statically linked, so it can't load the agent", name);
    if (strstr(facts->loader, "ld-musl") || strstr(facts->loader, "uClibc"))
        return pta_fail(error, ENOEXEC, "use a build of it for glibc",
                        "%s runs on %s, and the agent needs glibc", name,
                        strstr(facts->loader, "ld-musl") ? "musl" : "uClibc");
    return 0;
}

int pta_target_check(const char *path, const char *name, struct pta_error *error)
{
    struct facts facts;
    read_facts(path, &facts);
    return judge(&facts, name, error);
}

static const char *privilege_of(const char *path)
{
    struct stat file;
    struct statvfs mount;
    if (stat(path, &file) < 0 || (statvfs(path, &mount) == 0 && mount.f_flag & ST_NOSUID) ||
        prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) == 1)
        return NULL;
    if (file.st_mode & S_ISUID && file.st_uid != getuid())
        return "is setuid";
    if ((file.st_mode & (S_ISGID | S_IXGRP)) == (S_ISGID | S_IXGRP) && file.st_gid != getgid())
        return "is setgid";
    return getuid() != 0 && getxattr(path, "security.capability", NULL, 0) > 0
               ? "has file capabilities"
               : NULL;
}

int pta_target_check_launch(const char *path, char *first, size_t size, struct pta_error *error)
{
    struct facts facts;
    char interpreter[sizeof facts.loader];
    read_facts(path, &facts);
    for (int i = 0; i < MAX_INTERPRETERS && !facts.is_elf && facts.loader[0]; i++) {
        path = memcpy(interpreter, facts.loader, sizeof interpreter);
        read_facts(path, &facts);
    }
    snprintf(first, size, "%s", facts.sanitizer);
    const char *privilege = privilege_of(path);
    if (privilege)
        return pta_fail(error, EPERM, "start it as usual, then use `ptagent attach PID` as root",
                        "%s %s, so the loader would ignore the agent", path, privilege);
    return judge(&facts, path, error);
}
