/* Numbers as text, several times faster than printf and whatever the locale. Each pta_put_ call
 * writes at most PTA_NUMBER_SIZE bytes, without a NUL, and returns their end. Any thread. */
#pragma once

#include <string.h>

#include "decode/base/buffer.h"

#define PTA_NUMBER_SIZE 32
#define PTA_PUT(at, literal) ((char *)mempcpy((at), literal, sizeof(literal) - 1))

char *pta_put_unsigned(char *at, uint64_t value);
char *pta_put_signed(char *at, int64_t value);
/* With 0x. */
char *pta_put_hex(char *at, uint64_t value);
/* value / 10^decimals, without trailing zeroes; `decimals` is at most 9. */
char *pta_put_fixed(char *at, uint64_t value, unsigned decimals);

void pta_add_fixed(struct pta_buffer *out, uint64_t value, unsigned decimals);
/* To nine decimals. What is negative or not a number is written as 0. */
void pta_add_real(struct pta_buffer *out, double value);

struct pta_short_text {
    char text[PTA_NUMBER_SIZE];
};

/* For people: 870ns, 1.25ms, 42s. */
struct pta_short_text pta_duration_text(uint64_t ns);
/* 12.5% */
struct pta_short_text pta_percent_text(uint64_t part, uint64_t whole);
