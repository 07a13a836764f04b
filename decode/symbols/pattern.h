/* A function's name as a person types it, compared with a linker's names. Any thread. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define PTA_PATTERN_CAPACITY 2048

struct pta_pattern {
    char text[PTA_PATTERN_CAPACITY]; /* without spaces */
    char word[64];                   /* its last identifier, which every mangled form holds */
    uint64_t places[256];            /* of each letter in the word, in either case */
};

/* From worst to best. */
enum pta_fit {
    PTA_FIT_NONE,
    PTA_FIT_PART,  /* the piece left over when the rest of the function was inlined */
    PTA_FIT_LOOSE, /* scopes or template arguments were left out */
    PTA_FIT_EXACT,
};

void pta_pattern_init(struct pta_pattern *pattern, const char *text);
/* *is_copy tells whether the name fits only without a compiler's suffix, which is cut from it. */
enum pta_fit pta_pattern_fit(const struct pta_pattern *pattern, char *linker_name, bool *is_copy);
/* The fewest edits that make the pattern's word appear in the name. */
size_t pta_pattern_distance(const struct pta_pattern *pattern, const char *linker_name);
