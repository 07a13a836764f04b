#include "decode/symbols/lines.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "decode/base/util.h"

static const char *find_ending(const char *at, const char *end, unsigned habits)
{
    if (!(habits & PTA_LINES_END_AT_CR))
        return memchr(at, '\n', (size_t)(end - at));
    while (at < end && *at != '\n' && *at != '\r')
        at++;
    return at < end ? at : NULL;
}

int pta_read_lines(int fd, unsigned habits, pta_line_visitor *visit, void *context,
                   uint64_t *consumed)
{
    char chunk[8192], line[8192];
    uint64_t length = 0;
    ssize_t size;

    *consumed = 0;
    while ((size = read(fd, chunk, sizeof chunk)) > 0 ||
           (!size && length && !(habits & PTA_LINES_GROW))) {
        if (!size)
            chunk[size++] = '\n';
        for (const char *at = chunk, *end = chunk + size; at < end;) {
            const char *newline = find_ending(at, end, habits);
            size_t part = (size_t)((newline ? newline : end) - at);
            size_t kept = pta_min(length, sizeof line - 1);
            memcpy(line + kept, at, pta_min(part, sizeof line - 1 - kept));
            length += part;
            if (!newline)
                break;
            line[pta_min(length, sizeof line - 1)] = '\0';
            int result = visit(context, line, *consumed);
            *consumed += length + 1;
            if (result)
                return result;
            length = 0;
            at = newline + 1;
        }
    }
    return size < 0 ? -errno : 0;
}
