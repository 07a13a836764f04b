/* Lines from a descriptor, in constant memory. Any thread. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* `line` has no line ending, and starts `offset` bytes after the first byte read. */
typedef int pta_line_visitor(void *context, char *line, uint64_t offset);

/* Visits each finished line until the end, or until a visitor's result other than 0, which is
 * returned. A line over 8 KiB is cut. *consumed counts the bytes of the lines visited. */
int pta_read_lines(int fd, pta_line_visitor *visit, void *context, uint64_t *consumed);
