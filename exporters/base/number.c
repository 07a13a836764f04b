#include "exporters/base/number.h"

#include <inttypes.h>
#include <stdio.h>

#include "decode/base/util.h"

static const uint64_t powers_of_ten[] = { 1,      10,      100,      1000,      10000,
                                          100000, 1000000, 10000000, 100000000, 1000000000 };

char *pta_put_unsigned(char *at, uint64_t value)
{
    char digits[PTA_NUMBER_SIZE + 20], *end = digits + 20, *first = end;
    do
        *--first = (char)('0' + value % 10);
    while (value /= 10);
    memcpy(at, first, 20); /* a fixed size is copied inline */
    return at + (end - first);
}

char *pta_put_signed(char *at, int64_t value)
{
    *at = '-';
    return pta_put_unsigned(at + (value < 0), value < 0 ? -(uint64_t)value : (uint64_t)value);
}

char *pta_put_hex(char *at, uint64_t value)
{
    at = PTA_PUT(at, "0x");
    for (int shift = (63 - __builtin_clzll(value | 1)) & ~3; shift >= 0; shift -= 4)
        *at++ = "0123456789abcdef"[value >> shift & 15];
    return at;
}

char *pta_put_fixed(char *at, uint64_t value, unsigned decimals)
{
    uint64_t unit = powers_of_ten[decimals], fraction = value % unit;
    at = pta_put_unsigned(at, value / unit);
    if (!fraction)
        return at;
    *at = '.';
    for (unsigned place = decimals; place; place--, fraction /= 10)
        at[place] = (char)('0' + fraction % 10);
    for (at += decimals; *at == '0';)
        at--;
    return at + 1;
}

void pta_add_fixed(struct pta_buffer *out, uint64_t value, unsigned decimals)
{
    char *room = pta_buffer_room(out, PTA_NUMBER_SIZE);
    if (room)
        out->size += (size_t)(pta_put_fixed(room, value, decimals) - room);
}

void pta_add_real(struct pta_buffer *out, double value)
{
    if (!(value > 0))
        pta_add_fixed(out, 0, 0);
    else if (value < 1e6)
        pta_add_fixed(out, (uint64_t)(value * 1e9 + 0.5), 9);
    else if (value < 1e12)
        pta_add_fixed(out, (uint64_t)(value * 1e3 + 0.5), 3);
    else
        pta_buffer_printf(out, "%.0f", value); /* no decimal point, so no locale */
}

struct pta_short_text pta_duration_text(uint64_t ns)
{
    static const char *const units[] = { "ns", "us", "ms", "s" };
    unsigned decimals = 0;
    while (decimals < 9 && ns >= powers_of_ten[decimals + 3])
        decimals += 3;
    uint64_t step = 1; /* keeps three digits, and whole seconds */
    while (ns / step >= 1000 && step < PTA_SECOND)
        step *= 10;
    struct pta_short_text result;
    char *at = pta_put_fixed(result.text, (ns + step / 2) / step * step, decimals);
    strcpy(at, units[decimals / 3]);
    return result;
}

struct pta_short_text pta_percent_text(uint64_t part, uint64_t whole)
{
    uint64_t tenths = (pta_scale(part, 2000, whole) + 1) / 2;
    struct pta_short_text result;
    snprintf(result.text, sizeof result.text, "%" PRIu64 ".%" PRIu64 "%%", tenths / 10,
             tenths % 10);
    return result;
}
