/* Lines from a descriptor, in constant memory. Any thread. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* `line` has no line ending, and starts `offset` bytes after the first byte read. */
typedef int pta_line_visitor(void *context, char *line, uint64_t offset);

/* Visits each line until the end, or until a visitor's result other than 0, which is
 * returned. A line over 8 KiB is cut. *consumed counts the bytes of the lines visited. If the file
 * `is_growing`, a last line without its newline is left for later. */
int pta_read_lines(int fd, bool is_growing, pta_line_visitor *visit, void *context,
                   uint64_t *consumed);
