/* A function's name as a person types it, compared with a linker's names. Any thread. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define PTA_PATTERN_CAPACITY 2048
#define PTA_WORD_CAPACITY 64

struct pta_pattern {
    char text[PTA_PATTERN_CAPACITY]; /* without spaces */
    char word[PTA_WORD_CAPACITY];    /* its last identifier, which every mangled form holds */
    char scope[PTA_WORD_CAPACITY];   /* the identifier before that */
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
/* About how many edits lie between the two; SIZE_MAX if they aren't alike. */
size_t pta_pattern_distance(const struct pta_pattern *pattern, const char *linker_name);
