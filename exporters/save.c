/* Whole exports, to a buffer, a descriptor or a file. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "exporters/formats.h"
#include "exporters/gather.h"

static int fail_writing(struct pta_error *error, int code, const char *path)
{
    return pta_fail(error, code, "choose a folder that exists, is writable and has room",
                    "can't write %s: %s", path, pta_errno_text(code));
}

static int drain(struct pta_buffer *chunk, int fd)
{
    for (size_t done = 0; done < chunk->size;) {
        ssize_t written = write(fd, chunk->bytes + done, chunk->size - done);
        if (written < 0 && errno != EINTR)
            return -errno;
        done += written > 0 ? (size_t)written : 0;
    }
    chunk->size = 0;
    return 0;
}

/* With an `fd` of -1, everything stays in `out`. */
static int write_all(const struct pta_format *format, const struct pta_export *input,
                     struct pta_buffer *out, int fd, const char *path, struct pta_error *error)
{
    struct pta_writer *writer = pta_writer_open(format, input);
    int more = writer ? 1 : -ENOMEM, drained = 0;
    while (more > 0 && drained == 0)
        if ((more = pta_writer_next(writer, out)) >= 0 && fd >= 0)
            drained = drain(out, fd);
    pta_writer_close(writer);
    if (drained < 0)
        return fail_writing(error, -drained, path);
    return more < 0 ? pta_fail_export(error, format, -more) : 0;
}

static int write_to_fd(const struct pta_format *format, const struct pta_export *input, int fd,
                       const char *path, struct pta_error *error)
{
    struct pta_buffer chunk = { 0 };
    int result = write_all(format, input, &chunk, fd, path, error);
    pta_buffer_free(&chunk);
    return result;
}

int pta_export_to_buffer(const struct pta_format *format, const struct pta_export *input,
                         struct pta_buffer *out, struct pta_error *error)
{
    return write_all(format, input, out, -1, NULL, error);
}

int pta_export_to_fd(const struct pta_format *format, const struct pta_export *input, int fd,
                     struct pta_error *error)
{
    return write_to_fd(format, input, fd, "the output", error);
}

int pta_export_to_file(const struct pta_format *format, const struct pta_export *input,
                       const char *path, struct pta_error *error)
{
    /* Renaming over a link or a device would replace it. */
    char target[PATH_MAX], draft[PATH_MAX + 16];
    struct stat status;
    bool exists = stat(path, &status) == 0, in_place = exists && !S_ISREG(status.st_mode);
    if (!exists || !realpath(path, target))
        snprintf(target, sizeof target, "%s", path);
    snprintf(draft, sizeof draft, "%s.XXXXXX", target);
    int fd = in_place ? open(path, O_WRONLY | O_CLOEXEC | O_NOCTTY) : mkostemp(draft, O_CLOEXEC);
    if (fd < 0)
        return fail_writing(error, errno, path);
    int result = write_to_fd(format, input, fd, path, error);
    if (close(fd) != 0 && result == 0)
        result = fail_writing(error, errno, path);
    if (!in_place && result == 0 && rename(draft, target) != 0)
        result = fail_writing(error, errno, path);
    if (!in_place && result < 0)
        unlink(draft);
    return result;
}

int pta_export_backend(struct pta_backend *backend, const char *path, struct pta_error *error)
{
    const struct pta_format *format = pta_format_of_path(path, error);
    if (!format)
        return -EINVAL;
    struct pta_query query = { .limit = format->default_limit };
    struct pta_timebase timebase;
    uint64_t now_tsc;
    backend->refresh(backend, &query, false, 0, &timebase, &now_tsc);
    struct pta_gathered data = { 0 };
    int result = pta_gather(&data, backend, format, &query, error);
    if (result == 0)
        result = pta_export_to_file(format, &data.input, path, error);
    pta_gathered_free(&data);
    return result;
}
