#include "agent/capture/sysfs.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

bool pta_sysfs_text(const char *folder, const char *name, char *text, size_t size)
{
    char path[512];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t got = fd < 0 ? -1 : read(fd, text, size - 1);
    if (fd >= 0)
        close(fd);
    size_t length = got > 0 ? (size_t)got : 0;
    text[length && text[length - 1] == '\n' ? length - 1 : length] = '\0';
    return got >= 0;
}

long pta_sysfs_number(const char *folder, const char *name, int base, long absent)
{
    char text[32];
    return pta_sysfs_text(folder, name, text, sizeof text) ? strtol(text, NULL, base) : absent;
}

/* The file reads like config:0-7,32-35. */
struct pta_pmu_term pta_pmu_term_read(const char *pmu_folder, const char *name)
{
    struct pta_pmu_term term = { 0 };
    char file[96], text[96], *at;
    snprintf(file, sizeof file, "format/%s", name);
    if (!pta_sysfs_text(pmu_folder, file, text, sizeof text) || strncmp(text, "config", 6) != 0)
        return term;
    term.word = (unsigned)strtoul(text + 6, &at, 10);
    while (*at == ':' || *at == ',') {
        unsigned long bit = strtoul(at + 1, &at, 10);
        unsigned long last = *at == '-' ? strtoul(at + 1, &at, 10) : bit;
        for (; bit <= last && bit < 64; bit++)
            term.mask |= UINT64_C(1) << bit;
    }
    return term;
}

bool pta_pmu_term_place(struct pta_pmu_term term, uint64_t value, uint64_t *bits)
{
    *bits = 0;
    for (uint64_t mask = term.mask; mask; mask &= mask - 1, value >>= 1)
        *bits |= value & 1 ? mask & -mask : 0;
    return value == 0;
}
