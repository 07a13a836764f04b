#include "decode/base/buffer.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "decode/base/array.h"

char *pta_buffer_room(struct pta_buffer *buffer, size_t size)
{
    if (buffer->failed || size >= SIZE_MAX - buffer->size ||
        !pta_array_grow(&buffer->bytes, &buffer->capacity, buffer->size + size + 1, 1)) {
        buffer->failed = true;
        return NULL;
    }
    return buffer->bytes + buffer->size;
}

void pta_buffer_add(struct pta_buffer *buffer, const void *bytes, size_t size)
{
    char *room = size ? pta_buffer_room(buffer, size) : NULL;
    if (room) {
        memcpy(room, bytes, size);
        buffer->size += size;
    }
}

void pta_buffer_text(struct pta_buffer *buffer, const char *text)
{
    pta_buffer_add(buffer, text, strlen(text));
}

void pta_buffer_printf(struct pta_buffer *buffer, const char *format, ...)
{
    size_t wanted = 128;
    for (char *room; (room = pta_buffer_room(buffer, wanted));) {
        size_t free_bytes = buffer->capacity - buffer->size;
        va_list arguments;
        va_start(arguments, format);
        int length = vsnprintf(room, free_bytes, format, arguments);
        va_end(arguments);
        if (length < 0) {
            buffer->failed = true;
        } else if ((size_t)length < free_bytes) {
            buffer->size += (size_t)length;
            return;
        }
        wanted = (size_t)length + 1;
    }
}

void pta_buffer_add_numbers(struct pta_buffer *buffer, const uint64_t *numbers, size_t count)
{
    char *start = pta_buffer_room(buffer, 10 * count + 1), *at = start;
    if (!start)
        return;
    for (size_t i = 0; i < count; i++) {
        uint64_t number = numbers[i];
        for (; number >= 0x80; number >>= 7)
            *at++ = (char)(number | 0x80);
        *at++ = (char)number;
    }
    buffer->size += (size_t)(at - start);
}

void pta_buffer_drop(struct pta_buffer *buffer, size_t size)
{
    buffer->size -= size;
    if (size && buffer->size)
        memmove(buffer->bytes, buffer->bytes + size, buffer->size);
}

void pta_buffer_free(struct pta_buffer *buffer)
{
    free(buffer->bytes);
    *buffer = (struct pta_buffer){ 0 };
}

int pta_buffer_read(struct pta_buffer *buffer, int fd, size_t limit)
{
    for (size_t start = buffer->size; buffer->size - start <= limit;) {
        char *room = pta_buffer_room(buffer, 4096);
        if (!room)
            return -ENOMEM;
        ssize_t got = read(fd, room, buffer->capacity - buffer->size - 1);
        if (got < 0 && errno != EINTR)
            return -errno;
        if (got == 0) {
            *room = '\0';
            return 0;
        }
        buffer->size += got > 0 ? (size_t)got : 0;
    }
    return -EFBIG;
}

int pta_buffer_read_file(struct pta_buffer *buffer, const char *path, size_t limit)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    if (fd < 0)
        return -errno;
    int result = pta_buffer_read(buffer, fd, limit);
    close(fd);
    return result;
}

const void *pta_reader_take(struct pta_reader *reader, size_t size)
{
    if (reader->failed || size > (size_t)(reader->end - reader->at)) {
        reader->failed = true;
        return NULL;
    }
    reader->at += size;
    return reader->at - size;
}

void pta_reader_copy(struct pta_reader *reader, void *to, size_t size)
{
    const void *from = pta_reader_take(reader, size);
    if (from)
        memcpy(to, from, size);
    else
        memset(to, 0, size);
}

uint32_t pta_reader_u32(struct pta_reader *reader)
{
    uint32_t value;
    pta_reader_copy(reader, &value, sizeof value);
    return value;
}

uint64_t pta_reader_u64(struct pta_reader *reader)
{
    uint64_t value;
    pta_reader_copy(reader, &value, sizeof value);
    return value;
}

uint64_t pta_reader_number(struct pta_reader *reader)
{
    uint64_t number = 0;
    for (unsigned shift = 0; shift < 64 && reader->at < reader->end; shift += 7) {
        unsigned char byte = (unsigned char)*reader->at++;
        number |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            return number;
    }
    reader->failed = true;
    return 0;
}

const char *pta_reader_text(struct pta_reader *reader)
{
    size_t left = (size_t)(reader->end - reader->at);
    const char *text = pta_reader_take(reader, (left ? strnlen(reader->at, left) : 0) + 1);
    return text ? text : "";
}
