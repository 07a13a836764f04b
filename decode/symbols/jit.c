#include "decode/symbols/jit.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "decode/base/now.h"
#include "decode/symbols/lines.h"
#include "decode/symbols/module.h"

#define MODULE_NAME "[jit]"
/* How long the file goes unread after an address it didn't cover, and after one it did. */
#define LOOK_AFTER_MISS (2 * PTA_MILLISECOND)
#define LOOK_AFTER_HIT (200 * PTA_MILLISECOND)

enum {
    BATCH_LINES = 16384,
    SETTLED_SECONDS = 2,
};

struct batch {
    PTA_ARRAY(struct pta_jit_entry) entries;
    uint64_t base, last_line; /* offsets in the file */
};

static int open_map(const struct pta_jit *jit, struct stat *status)
{
    const struct pta_modules *modules = jit->modules;
    char path[PATH_MAX];

    snprintf(path, sizeof path, "%s/tmp/perf-%d.map", modules->symfs, (int)jit->pid);
    int fd = pta_open_regular(path, modules->live ? O_NOFOLLOW : 0, status);
    if (fd < 0 && !modules->live && modules->symfs[0]) {
        snprintf(path, sizeof path, "%s/perf-%d.map", modules->symfs, (int)jit->pid);
        fd = pta_open_regular(path, 0, status);
    }
    /* Anyone can create a file in /tmp. */
    if (fd >= 0 && modules->live && status->st_uid != 0 && status->st_uid != geteuid()) {
        close(fd);
        return -EPERM;
    }
    return fd;
}

static void read_ending(const struct pta_jit *jit, int fd, char *ending)
{
    size_t size = pta_min(jit->read_size, sizeof jit->ending);
    memset(ending, 0, sizeof jit->ending);
    if (pread(fd, ending, size, (off_t)(jit->read_size - size)) < 0)
        ending[0] = '?';
}

static bool is_same_map(const struct pta_jit *jit, int fd, const struct stat *status)
{
    char ending[sizeof jit->ending];
    read_ending(jit, fd, ending);
    return status->st_ino == jit->inode && !memcmp(ending, jit->ending, sizeof ending);
}

/* START SIZE NAME, the numbers in hex. */
static int add_line(void *context, char *line, uint64_t offset)
{
    struct batch *batch = context;
    char *first = line + (strncmp(line, "\xef\xbb\xbf", 3) ? 0 : 3), *second, *name;
    uint64_t start = strtoull(first, &second, 16), size = strtoull(second, &name, 16);
    size_t blanks = strspn(name, " \t");

    batch->last_line = batch->base + offset;
    if (second == first || !size || size > UINT32_MAX || start + size < start || !blanks ||
        !name[blanks])
        return 0;
    struct pta_jit_entry *entry = pta_array_push(&batch->entries);
    if (!entry)
        return 1;
    *entry = (struct pta_jit_entry){
        .start = start,
        .size = (uint32_t)size,
        .name = batch->base + offset + (uint64_t)(name + blanks - line),
    };
    return batch->entries.count == BATCH_LINES;
}

static int compare_starts(const void *a, const void *b)
{
    return pta_compare(((const struct pta_jit_entry *)a)->start,
                       ((const struct pta_jit_entry *)b)->start);
}

/* Code that newer code overlaps has been freed, all of it. */
static void drop_replaced(struct pta_jit *jit)
{
    struct pta_jit_entry *items = jit->entries.items;
    size_t kept = 0;

    pta_array_each (entry, &jit->entries) {
        struct pta_jit_entry *last = kept ? &items[kept - 1] : NULL;
        if (!last || entry->start >= last->start + last->size)
            items[kept++] = *entry;
        else if (entry->name >= last->name)
            *last = *entry;
    }
    jit->entries.count = kept;
}

static bool merge(struct pta_jit *jit, struct batch *batch)
{
    size_t old = jit->entries.count, added = batch->entries.count;
    struct pta_jit_entry *from = batch->entries.items;

    if (!added || (old + added) * sizeof *from > jit->modules->cache_limit ||
        !pta_array_reserve(&jit->entries, old + added))
        return !added;
    qsort(from, added, sizeof *from, compare_starts);
    jit->entries.count += added;
    for (struct pta_jit_entry *to = jit->entries.items; added;) {
        size_t place = old + added - 1;
        to[place] = old && to[old - 1].start > from[added - 1].start ? to[--old] : from[--added];
    }
    drop_replaced(jit);
    return true;
}

/* Returns whether more may be waiting. */
static bool read_batch(struct pta_jit *jit, int fd, bool is_growing)
{
    struct batch batch = { .base = jit->read_size };
    uint64_t consumed = 0;

    lseek(fd, (off_t)jit->read_size, SEEK_SET);
    unsigned habits = PTA_LINES_END_AT_CR | (is_growing ? PTA_LINES_GROW : 0);
    bool is_full = pta_read_lines(fd, habits, add_line, &batch, &consumed) > 0;
    /* When names no longer fit, the older half of the file gives way. */
    if (!merge(jit, &batch)) {
        uint64_t oldest = UINT64_MAX;
        size_t kept = 0;
        pta_array_each (entry, &jit->entries)
            oldest = pta_min(oldest, entry->name);
        pta_array_each (entry, &jit->entries)
            if (entry->name > oldest + (jit->read_size - oldest) / 2)
                jit->entries.items[kept++] = *entry;
        jit->entries.count = kept;
        merge(jit, &batch);
    }
    jit->read_size += consumed;
    /* A last line without its newline is read again if more follows. */
    uint64_t end = (uint64_t)lseek(fd, 0, SEEK_CUR);
    jit->seen_size = pta_min(jit->read_size, end);
    if (jit->read_size > end)
        jit->read_size = batch.last_line;
    read_ending(jit, fd, jit->ending);
    pta_array_free(&batch.entries);
    return is_full;
}

/* A writer's buffer is flushed in whole pages, and the rest of a line may follow at any time. */
static bool may_end_in_half_a_line(const struct stat *status)
{
    return status->st_size % 4096 == 0 || status->st_mtime + SETTLED_SECONDS > time(NULL);
}

static void read_new_lines(struct pta_jit *jit)
{
    struct stat status;
    int fd = open_map(jit, &status);

    if (fd < 0)
        return;
    if (!is_same_map(jit, fd, &status)) {
        memset(jit->ending, 0, sizeof jit->ending);
        jit->entries.count = jit->read_size = jit->seen_size = 0;
        jit->inode = status.st_ino;
    }
    bool live = jit->modules->live, is_growing = live && may_end_in_half_a_line(&status);
    /* Live, a long file is taken a batch at a time. */
    while ((uint64_t)status.st_size > jit->seen_size && read_batch(jit, fd, is_growing) && !live)
        continue;
    close(fd);
}

static struct pta_jit_entry *entry_at(const struct pta_jit *jit, uint64_t address)
{
    size_t low = 0, high = jit->entries.count;
    while (low < high) {
        struct pta_jit_entry *entry = &jit->entries.items[low + (high - low) / 2];
        if (address - entry->start < entry->size)
            return entry;
        if (entry->start < address)
            low += (high - low) / 2 + 1;
        else
            high = low + (high - low) / 2;
    }
    return NULL;
}

static uint32_t read_name(struct pta_jit *jit, const struct pta_jit_entry *entry)
{
    char name[1024];
    struct stat status;
    int fd = open_map(jit, &status);

    if (fd < 0)
        return 0;
    ssize_t size =
        is_same_map(jit, fd, &status) ? pread(fd, name, sizeof name - 1, (off_t)entry->name) : 0;
    close(fd);
    name[size > 0 ? size : 0] = '\0';
    size_t length = strcspn(name, "\r\n");
    while (length && strchr(" \t", name[length - 1]))
        length--;
    name[length] = '\0';
    return length ? pta_catalog_add_function(jit->modules->catalog, name, MODULE_NAME, false) : 0;
}

static void look_if_due(struct pta_jit *jit, uint64_t address)
{
    if (jit->looked_ns && !jit->modules->live)
        return;
    uint64_t now = pta_now_ns();
    uint64_t wait = jit->inode && !entry_at(jit, address) ? LOOK_AFTER_MISS : LOOK_AFTER_HIT;
    if (jit->looked_ns && now - jit->looked_ns < wait)
        return;
    read_new_lines(jit);
    jit->looked_ns = pta_now_ns();
}

void pta_jit_symbol(struct pta_jit *jit, uint64_t address, struct pta_symbol *symbol)
{
    look_if_due(jit, address);
    struct pta_jit_entry *entry = entry_at(jit, address);
    if (entry && !entry->function)
        entry->function = read_name(jit, entry);
    if (entry && entry->function) {
        *symbol = (struct pta_symbol){ entry->start, entry->start + entry->size, entry->start,
                                       entry->function, PTA_ROLE_FUNCTION };
        return;
    }
    if (!jit->unnamed && !jit->inode) {
        struct pta_error problem;
        pta_fail(&problem, ENOENT,
                 "have the runtime write it: node --perf-basic-prof, python -X perf, "
                 "DOTNET_PerfMapEnabled=1, or jcmd PID Compiler.perfmap",
                 "generated code has no names without a %.160s/tmp/perf-%d.map%s",
                 jit->modules->symfs, (int)jit->pid,
                 jit->modules->live ? " of the process's user" : "");
        pta_modules_add_problem(jit->modules, &problem);
    }
    if (!jit->unnamed)
        jit->unnamed =
            pta_catalog_add_function(jit->modules->catalog, MODULE_NAME, MODULE_NAME, true);
    symbol->function = jit->unnamed;
}

void pta_jit_free(struct pta_jit *jit)
{
    pta_array_free(&jit->entries);
}
