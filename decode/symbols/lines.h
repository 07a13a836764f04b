/* Lines from a descriptor, in constant memory. Any thread. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum pta_line_habits {
    PTA_LINES_GROW = 1,      /* a last line without its ending is left for later */
    PTA_LINES_END_AT_CR = 2, /* as well as at LF, so CRLF adds an empty line */
};

/* `line` has no line ending, and starts `offset` bytes after the first byte read. */
typedef int pta_line_visitor(void *context, char *line, uint64_t offset);

/* Visits each line until the end, or until a visitor's result other than 0, which is
 * returned. A line over 8 KiB is cut. *consumed counts the bytes of the lines visited. */
int pta_read_lines(int fd, unsigned habits, pta_line_visitor *visit, void *context,
                   uint64_t *consumed);
