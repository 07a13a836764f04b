/* Bytes being written or read. A failure sticks, so callers check once, at the end.
 * Zero is empty. One thread at a time. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct pta_buffer {
    char *bytes;
    size_t size, capacity;
    bool failed; /* memory ran out, so something is missing */
};

/* Room for `size` more bytes at the end, or NULL. The caller adds what it wrote to ->size. */
char *pta_buffer_room(struct pta_buffer *buffer, size_t size);
void pta_buffer_add(struct pta_buffer *buffer, const void *bytes, size_t size);
void pta_buffer_text(struct pta_buffer *buffer, const char *text);
/* Leaves a NUL after the text, not counted in ->size. */
void pta_buffer_printf(struct pta_buffer *buffer, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
/* In LEB128: a byte for each 7 bits that a number needs. */
void pta_buffer_add_numbers(struct pta_buffer *buffer, const uint64_t *numbers, size_t count);
/* Removes the first `size` bytes. */
void pta_buffer_drop(struct pta_buffer *buffer, size_t size);
void pta_buffer_free(struct pta_buffer *buffer);

/* Appends the rest of a descriptor, or a whole file, and a NUL that ->size doesn't count.
 * Returns -errno; -EFBIG past `limit` bytes. */
int pta_buffer_read(struct pta_buffer *buffer, int fd, size_t limit);
int pta_buffer_read_file(struct pta_buffer *buffer, const char *path, size_t limit);

struct pta_reader {
    const char *at, *end;
    bool failed; /* a read passed the end */
};

static inline struct pta_reader pta_reader_of(const void *bytes, size_t size)
{
    return (struct pta_reader){ .at = bytes, .end = (const char *)bytes + size };
}

/* The next `size` bytes, unaligned, or NULL. */
const void *pta_reader_take(struct pta_reader *reader, size_t size);
/* Past the end these give zeroes. */
void pta_reader_copy(struct pta_reader *reader, void *to, size_t size);
uint32_t pta_reader_u32(struct pta_reader *reader);
uint64_t pta_reader_u64(struct pta_reader *reader);
uint64_t pta_reader_number(struct pta_reader *reader); /* LEB128 */
/* Text up to and including its NUL; "" past the end. */
const char *pta_reader_text(struct pta_reader *reader);
