#include "decode/symbols/maps.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "decode/symbols/file.h"
#include "decode/symbols/lines.h"

struct walk {
    pta_maps_visitor *visit;
    void *context;
};

static bool take_number(char **at, int base, char separator, uint64_t *number)
{
    char *start = *at;
    *number = strtoull(start, at, base);
    if (*at == start || (**at && **at != separator))
        return false;
    *at += **at != '\0';
    return true;
}

static int parse_line(void *context, char *at, uint64_t offset)
{
    const struct walk *walk = context;
    struct pta_maps_line line = { 0 };
    struct pta_mapping *mapping = &line.mapping;
    uint64_t major, minor;

    (void)offset;
    if (!take_number(&at, 16, '-', &mapping->start) || !take_number(&at, 16, ' ', &mapping->end) ||
        strnlen(at, 5) < 5)
        return 0;
    line.readable = at[0] == 'r';
    line.writable = at[1] == 'w';
    line.executable = at[2] == 'x';
    line.shared = at[3] == 's';
    at += 5;
    if (!take_number(&at, 16, ' ', &mapping->file_offset) || !take_number(&at, 16, ':', &major) ||
        !take_number(&at, 16, ' ', &minor) || !take_number(&at, 10, ' ', &mapping->inode))
        return 0;
    line.device = makedev((unsigned)major, (unsigned)minor);
    mapping->path = at + strspn(at, " ");
    return walk->visit(walk->context, &line);
}

int pta_maps_read(int fd, pta_maps_visitor *visit, void *context)
{
    uint64_t consumed;
    return pta_read_lines(fd, 0, parse_line, &(struct walk){ visit, context }, &consumed);
}

int pta_maps_of(pid_t pid, pta_maps_visitor *visit, void *context)
{
    char path[32] = "/proc/thread-self/maps";
    if (pid)
        snprintf(path, sizeof path, "/proc/%d/maps", (int)pid);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return -errno;
    int result = pta_maps_read(fd, visit, context);
    close(fd);
    return result;
}

struct scan {
    struct pta_space *space;
    uint64_t tsc, entry;
    bool (*leave_out)(uint64_t start, uint64_t end);
};

static int map_code(void *context, const struct pta_maps_line *line)
{
    const struct scan *scan = context;
    struct pta_mapping mapping = line->mapping;
    if (!line->executable || (scan->leave_out && scan->leave_out(mapping.start, mapping.end)))
        return 0;
    mapping.tsc = scan->tsc;
    mapping.is_main = mapping.start <= scan->entry && scan->entry < mapping.end;
    return pta_space_map(scan->space, &mapping);
}

int pta_space_map_self(struct pta_space *space, uint64_t tsc,
                       bool (*leave_out)(uint64_t start, uint64_t end))
{
    return pta_maps_of(0, map_code, &(struct scan){ space, tsc, getauxval(AT_ENTRY), leave_out });
}

uint8_t pta_own_vdso_build_id(uint8_t build_id[20])
{
    struct pta_files files;
    struct pta_file vdso;

    if (!pta_files_init(&files, 0))
        return 0;
    pta_file_open_loaded(&vdso, &files, getauxval(AT_SYSINFO_EHDR));
    uint8_t size = (uint8_t)pta_min(vdso.layout.build_id.size, 20);
    memcpy(build_id, vdso.layout.build_id.bytes, size);
    pta_files_free(&files);
    return size;
}
