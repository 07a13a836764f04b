#include "decode/symbols/file.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/uio.h>
#include <unistd.h>

struct pta_page {
    uint64_t serial, number;
    size_t size;
    char bytes[PTA_PAGE];
};

bool pta_files_init(struct pta_files *files, size_t cache_bytes)
{
    struct rlimit limit = { 0 };
    getrlimit(RLIMIT_NOFILE, &limit);
    *files = (struct pta_files){
        .page_count = (size_t)1 << (63 - __builtin_clzll(pta_max(cache_bytes / PTA_PAGE, 16))),
        .open_limit = pta_min(pta_max(limit.rlim_cur / 8, 4), PTA_COUNT(files->open)),
    };
    files->pages = calloc(files->page_count, sizeof *files->pages);
    return files->pages;
}

static void close_descriptor(struct pta_file *file)
{
    if (!file || !file->is_open)
        return;
    close(file->fd);
    file->is_open = false;
    for (size_t i = 0; i < file->files->open_limit; i++)
        if (file->files->open[i] == file)
            file->files->open[i] = NULL;
}

void pta_files_close(struct pta_files *files)
{
    for (size_t i = 0; i < files->open_limit; i++)
        close_descriptor(files->open[i]);
}

void pta_files_trim(struct pta_files *files)
{
    for (size_t i = 0; i < files->page_count; i++) {
        free(files->pages[i]);
        files->pages[i] = NULL;
    }
}

void pta_files_free(struct pta_files *files)
{
    pta_files_trim(files);
    free(files->pages);
}

int pta_open_regular(const char *path, int flags, struct stat *status)
{
    if (stat(path, status) != 0)
        return -errno;
    if (!S_ISREG(status->st_mode))
        return -ENOEXEC;
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY | flags);
    if (fd < 0)
        return -errno;
    if (fstat(fd, status) == 0 && S_ISREG(status->st_mode))
        return fd;
    close(fd);
    return -ENOEXEC;
}

bool pta_read_memory(uint64_t address, void *to, size_t size)
{
    struct iovec local = { to, size }, remote = { (void *)address, size };
    /* The process's own ID has no memory once its main thread has ended. */
    return process_vm_readv(gettid(), &local, 1, &remote, 1, 0) == (ssize_t)size;
}

/* Takes a free place among the open files, or else the one unused for longest. */
static void keep_descriptor(struct pta_file *file, int fd)
{
    struct pta_file **open = file->files->open, **place = open;
    for (size_t i = 1; i < file->files->open_limit && *place; i++)
        if (!open[i] || open[i]->used < (*place)->used)
            place = &open[i];
    close_descriptor(*place);
    *place = file;
    file->fd = fd;
    file->is_open = true;
}

static int identify(struct pta_file *file)
{
    file->serial = ++file->files->clock;
    int result = pta_layout_read(file);
    if (result)
        pta_file_close(file);
    return result;
}

int pta_file_open(struct pta_file *file, struct pta_files *files, const char *path)
{
    *file = (struct pta_file){ .files = files };
    int fd = pta_open_regular(path, 0, &file->status);
    if (fd < 0)
        return fd;
    keep_descriptor(file, fd);
    file->path = strdup(path);
    if (file->path)
        return identify(file);
    pta_file_close(file);
    return -ENOMEM;
}

int pta_file_open_loaded(struct pta_file *file, struct pta_files *files, uint64_t base)
{
    /* Until the real layout is known, only the headers can be read. */
    *file = (struct pta_file){
        .files = files,
        .layout = { .segments = { { .size = 4 * PTA_PAGE } }, .segment_count = 1 },
        .is_loaded = true,
        .load_bias = base,
    };
    int result = identify(file);
    file->load_bias -= file->layout.segments[0].address - file->layout.segments[0].offset;
    file->serial = ++files->clock;
    return result;
}

void pta_file_close(struct pta_file *file)
{
    close_descriptor(file);
    free(file->path);
    *file = (struct pta_file){ 0 };
}

static bool is_unchanged(struct pta_file *file)
{
    struct stat now;
    char first[PTA_FINGERPRINT_BYTES];

    if (fstat(file->fd, &now) != 0 || now.st_size != file->status.st_size)
        return false;
    if (now.st_ino == file->status.st_ino &&
        !memcmp(&now.st_mtim, &file->status.st_mtim, sizeof now.st_mtim))
        return true;
    /* Touched, or installed again: only a build ID, which is among the first bytes, can tell. */
    ssize_t size = pread(file->fd, first, sizeof first, 0);
    const struct pta_build_id *id = &file->layout.build_id;
    if (size <= 0 || !id->size || !memmem(first, (size_t)size, id->bytes, id->size) ||
        pta_layout_fingerprint(first, (size_t)size) != file->layout.fingerprint)
        return false;
    file->status = now;
    return true;
}

int pta_file_descriptor(struct pta_file *file)
{
    if (!file->path)
        return -1;
    if (!file->is_open) {
        struct stat status;
        int fd = pta_open_regular(file->path, 0, &status);
        if (fd < 0)
            return -1;
        keep_descriptor(file, fd);
    }
    file->used = ++file->files->clock;
    if (is_unchanged(file))
        return file->fd;
    close_descriptor(file);
    free(file->path);
    file->path = NULL;
    return -1;
}

/* 0 if nothing is loaded with that bias. */
static uint64_t loaded_fingerprint(const struct pta_file *file, uint64_t bias)
{
    const struct pta_segment *head = &file->layout.segments[0];
    char first[PTA_FINGERPRINT_BYTES];
    return pta_read_memory(bias + head->address - head->offset, first, sizeof first)
               ? pta_layout_fingerprint(first, sizeof first)
               : 0;
}

/* Another library may have taken the address since. */
static bool is_still_loaded(const struct pta_file *file)
{
    return !file->layout.fingerprint ||
           loaded_fingerprint(file, file->load_bias) == file->layout.fingerprint;
}

bool pta_file_was_rebuilt(struct pta_file *file, uint64_t start, uint64_t file_offset)
{
    if (file->is_open)
        return pta_file_descriptor(file) < 0;
    uint64_t bias = pta_layout_bias(&file->layout, start, file_offset);
    uint64_t loaded = file->files ? loaded_fingerprint(file, bias) : 0;
    return loaded && loaded != file->layout.fingerprint;
}

static size_t read_loaded(const struct pta_file *file, uint64_t offset, void *to, size_t size)
{
    for (size_t i = 0; i < file->layout.segment_count; i++) {
        const struct pta_segment *segment = &file->layout.segments[i];
        uint64_t end = (segment->offset + segment->size + PTA_PAGE - 1) & -PTA_PAGE;
        if (offset < (segment->offset & -PTA_PAGE) || offset >= end)
            continue;
        size = pta_min(size, end - offset);
        uint64_t address = file->load_bias + segment->address + (offset - segment->offset);
        return pta_read_memory(address, to, size) && is_still_loaded(file) ? size : 0;
    }
    return 0;
}

size_t pta_file_read_bulk(struct pta_file *file, uint64_t offset, void *to, size_t size)
{
    int fd = pta_file_descriptor(file);
    if (fd < 0)
        return file->is_loaded ? read_loaded(file, offset, to, size) : 0;
    ssize_t result = pread(fd, to, size, (off_t)offset);
    return result > 0 ? (size_t)result : 0;
}

static const struct pta_page *page_of(struct pta_file *file, uint64_t number)
{
    struct pta_files *files = file->files;
    uint64_t hash = (number + (file->serial << 20)) * UINT64_C(0x9e3779b97f4a7c15);
    struct pta_page **slot = &files->pages[(hash >> 40) & (files->page_count - 1)];

    if (*slot && (*slot)->serial == file->serial && (*slot)->number == number)
        return *slot;
    if (!*slot && !(*slot = malloc(sizeof **slot)))
        return NULL;
    struct pta_page *page = *slot;
    page->size = pta_file_read_bulk(file, number * PTA_PAGE, page->bytes, PTA_PAGE);
    page->serial = page->size ? file->serial : 0;
    page->number = number;
    return page;
}

size_t pta_file_read(struct pta_file *file, uint64_t offset, void *to, size_t size)
{
    /* Whoever reads whole pages keeps them, and they would push the tables out. */
    if (size == PTA_PAGE && offset % PTA_PAGE == 0)
        return pta_file_read_bulk(file, offset, to, size);
    size_t done = 0;
    while (file->files && done < size) {
        const struct pta_page *page = page_of(file, (offset + done) / PTA_PAGE);
        if (!page)
            return done + pta_file_read_bulk(file, offset + done, (char *)to + done, size - done);
        size_t within = (offset + done) % PTA_PAGE;
        size_t part = pta_min(size - done, pta_since(page->size, within));
        if (!part)
            break;
        memcpy((char *)to + done, page->bytes + within, part);
        done += part;
    }
    return done;
}

size_t pta_file_read_at(struct pta_file *file, uint64_t address, void *to, size_t size)
{
    const struct pta_segment *segment = pta_layout_segment(&file->layout, address);
    if (!segment)
        return 0;
    uint64_t within = address - segment->address;
    return pta_file_read(file, segment->offset + within, to, pta_min(size, segment->size - within));
}

bool pta_file_read_text(struct pta_file *file, uint64_t offset, char *to, size_t capacity)
{
    size_t done = 0;
    while (done < capacity - 1) {
        size_t part =
            pta_file_read(file, offset + done, to + done, pta_min(128, capacity - 1 - done));
        if (!part)
            return false;
        if (memchr(to + done, '\0', part))
            return to[0];
        done += part;
    }
    to[done] = '\0';
    return true;
}
