#include "decode/files/input.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "decode/base/util.h"

int pta_write_all(int fd, const void *bytes, size_t size)
{
    for (ssize_t done = 0, written; (size_t)done < size; done += written)
        if ((written = write(fd, (const char *)bytes + done, size - (size_t)done)) < 0)
            return -errno;
    return 0;
}

static int copy_all(int from, int to)
{
    char block[64 * PTA_KIB];
    for (;;) {
        ssize_t size = read(from, block, sizeof block);
        if (size <= 0)
            return size < 0 ? -errno : 0;
        int result = pta_write_all(to, block, (size_t)size);
        if (result < 0)
            return result;
    }
}

int pta_nameless_file(const char *folder)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/ptagent-XXXXXX", folder);
    int fd = mkostemp(path, O_CLOEXEC);
    if (fd < 0)
        return -errno;
    unlink(path);
    return fd;
}

/* The descriptor of the copy. */
static int spool(int fd, const char *name, const char *folder, struct pta_error *error)
{
    int copy = pta_nameless_file(folder);
    int result = copy < 0 ? copy : copy_all(fd, copy);
    if (result == 0)
        return copy;
    if (copy >= 0)
        close(copy);
    return pta_fail(error, -result, PTA_SPOOL_REMEDY ", or name a file",
                    "can't copy %s into %s: %s", name, folder, pta_errno_text(-result));
}

/* The file lies in whole granules of its own, with zeroes after it: a pager can then drop a
 * granule blindly, and libipt can look one byte past the end. */
int pta_input_map(struct pta_input *input, int fd, struct pta_error *error)
{
    struct stat status;
    if (fstat(fd, &status) == 0) {
        input->size = (size_t)status.st_size;
        input->region_size = input->size + 3 * PTA_PAGER_GRANULE;
        void *region =
            mmap(NULL, input->region_size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        input->region = region == MAP_FAILED ? NULL : region;
    }
    if (input->region) {
        void *start = (void *)(((uintptr_t)input->region | (PTA_PAGER_GRANULE - 1)) + 1);
        input->bytes = start;
        if (!input->size ||
            mmap(start, input->size, PROT_READ, MAP_PRIVATE | MAP_FIXED, fd, 0) != MAP_FAILED)
            return 0;
    }
    int result = pta_fail(error, errno, "raise ulimit -v, or copy it to a local disk",
                          "can't map %s: %s", input->name, pta_errno_text(errno));
    pta_input_close(input);
    return result;
}

/* The descriptor of a regular file with the same bytes. Takes over `fd`. */
static int as_regular_file(int fd, const char *name, const char *spool_folder,
                           struct pta_error *error)
{
    struct stat status = { 0 };
    fstat(fd, &status);
    if (S_ISREG(status.st_mode))
        return fd;
    if (S_ISDIR(status.st_mode)) {
        close(fd);
        return pta_fail(error, EISDIR, "name a file in it", "%s is a folder", name);
    }
    /* A device may never end. */
    int copy = S_ISFIFO(status.st_mode) || S_ISSOCK(status.st_mode)
                   ? spool(fd, name, spool_folder, error)
                   : pta_fail(error, EINVAL, "name a recording, or pipe one in",
                              "%s is neither a file nor a pipe", name);
    close(fd);
    return copy;
}

int pta_input_open(struct pta_input *input, const char *path, const char *spool_folder,
                   struct pta_error *error)
{
    bool is_stdin = strcmp(path, "-") == 0;
    *input = (struct pta_input){ .name = is_stdin ? "standard input" : path };
    int fd = is_stdin ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    if (fd < 0)
        return pta_fail(error, errno, "check its name and permissions", "can't open %s: %s",
                        input->name, pta_errno_text(errno));
    if ((input->fd = as_regular_file(fd, input->name, spool_folder, error)) < 0)
        return input->fd;
    input->has_fd = true;
    return pta_input_map(input, input->fd, error);
}

void pta_input_close_descriptor(struct pta_input *input)
{
    if (input->has_fd)
        close(input->fd);
    input->has_fd = false;
}

void pta_input_close(struct pta_input *input)
{
    pta_input_close_descriptor(input);
    if (input->region)
        munmap(input->region, input->region_size);
    *input = (struct pta_input){ 0 };
}

static void drop(uintptr_t *granule)
{
    if (*granule)
        madvise((void *)*granule, PTA_PAGER_GRANULE, MADV_DONTNEED);
    *granule = 0;
}

void pta_pager_touch(struct pta_pager *pager, const void *address)
{
    uintptr_t granule = (uintptr_t)address & ~(PTA_PAGER_GRANULE - 1);
    if (!pager->capacity)
        return;
    for (unsigned i = 0; i < pager->capacity; i++)
        if (pager->held[i] == granule)
            return;
    drop(&pager->held[pager->oldest]);
    pager->held[pager->oldest] = granule;
    pager->oldest = (pager->oldest + 1) % pager->capacity;
}

void pta_pager_release(struct pta_pager *pager)
{
    for (unsigned i = 0; i < pager->capacity; i++)
        drop(&pager->held[i]);
}

void pta_input_copy(const struct pta_input *file, struct pta_pager *pager, const uint8_t *bytes,
                    size_t size, uint8_t *out)
{
    uint64_t offset = (uintptr_t)bytes - (uintptr_t)file->bytes;
    if (file->has_fd && offset < file->size &&
        pread(file->fd, out, size, (off_t)offset) == (ssize_t)size)
        return;
    for (size_t done = 0, part; done < size; done += part) {
        part =
            pta_min(size - done, PTA_PAGER_GRANULE - (uintptr_t)(bytes + done) % PTA_PAGER_GRANULE);
        pta_pager_touch(pager, bytes + done);
        memcpy(out + done, bytes + done, part);
    }
}
