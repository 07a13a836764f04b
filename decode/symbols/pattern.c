#include "decode/symbols/pattern.h"

#include <libiberty/demangle.h>
#include <stdio.h>
#include <string.h>

#include "decode/symbols/module.h"

static bool is_letter(char c)
{
    return (c | 0x20) >= 'a' && (c | 0x20) <= 'z';
}

static bool is_word_character(char c)
{
    return is_letter(c) || c == '_' || (c >= '0' && c <= '9') || c & 0x80;
}

/* Drops what stands between each `open` and its `close`, and those too. */
static void drop_bracketed(char *text, char open, char close)
{
    size_t depth = 0;
    char *to = text;
    for (const char *at = text; *at; at++) {
        if (*at == open)
            depth++;
        else if (*at == close && depth)
            depth--;
        else if (!depth)
            *to++ = *at;
    }
    *to = '\0';
}

static void drop_spaces(char *text)
{
    char *to = text;
    for (const char *at = text; *at; at++)
        if (*at != ' ' && *at != '\t')
            *to++ = *at;
    *to = '\0';
}

/* Returns where the word starts. */
static char *take_word_before(const char *text, char *end, char word[PTA_WORD_CAPACITY])
{
    while (end > text && !is_word_character(end[-1]))
        end--;
    char *start = end;
    while (start > text && is_word_character(start[-1]))
        start--;
    snprintf(word, PTA_WORD_CAPACITY, "%.*s", (int)(end - start), start);
    return start;
}

static void find_words(struct pta_pattern *pattern, const char *text)
{
    char bare[PTA_PATTERN_CAPACITY];

    snprintf(bare, sizeof bare, "%s", text);
    char *parameters_end = strrchr(bare, ')');
    if (parameters_end && !strpbrk(parameters_end, ":."))
        parameters_end[1] = '\0'; /* const */
    drop_bracketed(bare, '(', ')');
    drop_bracketed(bare, '<', '>');
    drop_bracketed(bare, '[', ']');
    drop_bracketed(bare, '{', '}');

    /* Operators are mangled to codes, so their class has to do. */
    char *end = strstr(bare, "::operator");
    if (!end && !strncmp(bare, "operator", 8) && !is_word_character(bare[8]))
        return;
    end = take_word_before(bare, end ? end : bare + strlen(bare), pattern->word);
    take_word_before(bare, end, pattern->scope);
}

void pta_pattern_init(struct pta_pattern *pattern, const char *text)
{
    *pattern = (struct pta_pattern){ 0 };
    snprintf(pattern->text, sizeof pattern->text, "%s", text);
    drop_spaces(pattern->text);
    find_words(pattern, text);
}

static bool is_or_ends_with_scope(const char *name, const char *wanted)
{
    size_t skipped = pta_since(strlen(name), strlen(wanted));
    return !strcmp(name + skipped, wanted) && (!skipped || name[skipped - 1] == ':');
}

static enum pta_fit fit_readable(const struct pta_pattern *pattern, char *readable)
{
    enum pta_fit fit = PTA_FIT_NONE;

    if (!readable)
        return fit;
    drop_spaces(readable);
    if (!strcmp(readable, pattern->text)) {
        fit = PTA_FIT_EXACT;
    } else if (is_or_ends_with_scope(readable, pattern->text)) {
        fit = PTA_FIT_LOOSE;
    } else {
        drop_bracketed(readable, '<', '>');
        drop_bracketed(readable, '[', ']'); /* [abi:cxx11] */
        fit = is_or_ends_with_scope(readable, pattern->text) ? PTA_FIT_LOOSE : fit;
    }
    free(readable);
    return fit;
}

static enum pta_fit fit_whole(const struct pta_pattern *pattern, const char *name)
{
    if (!strcmp(name, pattern->text))
        return PTA_FIT_EXACT;
    if (!pta_is_mangled(name))
        return PTA_FIT_NONE;
    enum pta_fit full = fit_readable(pattern, pta_demangle(name));
    /* Without parameters, libiberty also leaves out a compiler's suffix. */
    if (full == PTA_FIT_EXACT || (!strncmp(name, "_Z", 2) && pta_compiler_suffix(name)))
        return full;
    enum pta_fit bare = fit_readable(pattern, cplus_demangle(name, DMGL_AUTO | DMGL_ANSI));
    return full > bare ? full : bare;
}

enum pta_fit pta_pattern_fit(const struct pta_pattern *pattern, char *linker_name, bool *is_copy)
{
    *is_copy = false;
    if (!strstr(linker_name, pattern->word) || pta_cold_suffix(linker_name))
        return PTA_FIT_NONE;
    enum pta_fit fit = fit_whole(pattern, linker_name);
    char *suffix = pta_compiler_suffix(linker_name);
    if (fit || !suffix)
        return fit;
    bool is_part = strstr(suffix, ".part.");
    *is_copy = true;
    *suffix = '\0';
    fit = fit_whole(pattern, linker_name);
    return fit && is_part ? PTA_FIT_PART : fit;
}

/* Insertions, deletions, changes and swaps, whatever the letter case; at most 127 letters each. */
static size_t count_edits(const char *a, size_t a_length, const char *b, size_t b_length,
                          size_t limit)
{
    uint8_t rows[3][128] = { 0 };

    for (size_t i = 0; i <= a_length; i++) {
        uint8_t *row = rows[i % 3], *above = rows[(i + 2) % 3], *two_above = rows[(i + 1) % 3];
        size_t least = SIZE_MAX;
        for (size_t j = 0; j <= b_length; j++) {
            size_t edits = i + j;
            if (i && j)
                edits = pta_min(above[j - 1] + (size_t)((a[i - 1] | 0x20) != (b[j - 1] | 0x20)),
                                pta_min(above[j], row[j - 1]) + 1);
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                edits = pta_min(edits, two_above[j - 2] + 1U);
            row[j] = (uint8_t)edits;
            least = pta_min(least, edits);
        }
        if (least > limit)
            return least;
    }
    return rows[a_length % 3][b_length];
}

static size_t word_distance(const char *word, const char *identifier, size_t length)
{
    size_t word_length = strlen(word), limit = (word_length + 1) / 3, edits = SIZE_MAX;

    if (length + limit >= word_length && length <= word_length + limit)
        edits = count_edits(word, word_length, identifier, length, limit);
    if (edits <= limit)
        return edits;
    return memmem(identifier, length, word, word_length) ? pta_min(limit, 2) : SIZE_MAX;
}

size_t pta_pattern_distance(const struct pta_pattern *pattern, const char *linker_name)
{
    size_t best = SIZE_MAX;

    if (!pattern->word[0])
        return best;
    if (!pta_is_mangled(linker_name))
        return word_distance(pattern->word, linker_name, strlen(linker_name));
    /* A mangled name has each identifier after its length. */
    for (const char *at = linker_name; (at = strpbrk(at, "123456789"));) {
        char *identifier;
        size_t length = strtoul(at, &identifier, 10);
        length = strnlen(identifier, length);
        best = pta_min(best, word_distance(pattern->word, identifier, length));
        at = identifier + length;
    }
    return best == SIZE_MAX || strstr(linker_name, pattern->scope) ? best : best + 2;
}
