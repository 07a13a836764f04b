/* Names from the host, which may hold any bytes, as text that is safe where it goes. Invalid UTF-8
 * becomes U+FFFD. Nothing depends on the locale. Any thread. */
#pragma once

#include <jansson.h>

#include "decode/base/buffer.h"

enum pta_text_style {
    PTA_TEXT_PLAIN,  /* only made valid */
    PTA_TEXT_LINE,   /* for a terminal or a line of a file: no control characters */
    PTA_TEXT_FOLDED, /* a line, without semicolons */
    PTA_TEXT_XML,    /* a line, with markup escaped */
    PTA_TEXT_LABEL,  /* between the quotes of a Prometheus label */
};

/* Writes as many whole characters as fit, and a NUL. False if the text was cut. */
bool pta_copy_text(char *to, size_t size, const char *text, enum pta_text_style style);
/* Leaves a NUL after the text, not counted in ->size. */
void pta_add_text(struct pta_buffer *out, const char *text, enum pta_text_style style);
/* Like json_string, but for any bytes. NULL if memory is short. */
json_t *pta_json_text(const char *text);
/* As 2027-01-02T12:00:00.000000000Z; null for 0. */
json_t *pta_json_wall_time(uint64_t unix_ns);
/* A JSON string with its quotes. */
void pta_add_json_text(struct pta_buffer *out, const char *text);
/* Any value, on one line. NULL marks the buffer as failed. */
void pta_add_json(struct pta_buffer *out, const json_t *value);

/* "a, b or c", from a list that ends with NULL. */
void pta_list_words(char *to, size_t size, const char *const *words);
