/* Addresses and other 64-bit values in text. Any thread. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Decimal, or hex after 0x, with any white space around it. */
bool pta_parse_number(const char *text, uint64_t *number);
