/* Unsigned numbers in seven bits a byte, lowest first, as DWARF has them. */
#pragma once

#include "decode/base/buffer.h"

#define PTA_LEB128_SIZE 10 /* at most */

/* Returns the end of what it wrote. */
static inline char *pta_put_leb128(char *to, uint64_t value)
{
    for (; value >= 0x80; value >>= 7)
        *to++ = (char)(value | 0x80);
    *to++ = (char)value;
    return to;
}

static inline uint64_t pta_reader_leb128(struct pta_reader *reader)
{
    uint64_t value = 0;
    for (unsigned shift = 0; shift < 64; shift += 7) {
        reader->failed |= reader->at == reader->end;
        uint8_t byte = reader->failed ? 0 : (uint8_t)*reader->at++;
        value |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            break;
    }
    return value;
}
