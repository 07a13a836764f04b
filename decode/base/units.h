/* Quantities as people type them, whatever the locale: any letter case, spaces around the number
 * and before the unit. Each returns false for anything else. Any thread; needs only libc. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* 99, 10k, 1M: powers of 1000. */
bool pta_parse_count(const char *text, uint64_t *count);
/* 4096, 64M, 64mb, 64 MiB, 0.5G: always powers of 1024. */
bool pta_parse_size(const char *text, uint64_t *bytes);
/* 5ms, 0.5s, 20us, 2 min. A bare number counts `bare_unit_ns`; if that is 0, only 0 may be bare. */
bool pta_parse_duration(const char *text, uint64_t bare_unit_ns, uint64_t *ns);
/* 2%, 0.5 %, or a fraction up to 1 such as 0.02. */
bool pta_parse_share(const char *text, double *share);
/* 1, on, yes, true and their opposites. */
bool pta_parse_switch(const char *text, bool *on);
/* The index of a word, where - and _ are alike. `words` ends with NULL. */
bool pta_parse_word(const char *text, const char *const *words, unsigned *index);

/* `text` without the white space around it; the result is *length bytes and may lack a NUL. */
const char *pta_trim(const char *text, size_t *length);
