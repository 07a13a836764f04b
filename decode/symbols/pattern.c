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

static void find_word(struct pta_pattern *pattern, const char *text)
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
    end = end ? end : bare + strlen(bare);
    while (end > bare && !is_word_character(end[-1]))
        end--;
    char *start = end;
    while (start > bare && is_word_character(start[-1]))
        start--;
    snprintf(pattern->word, sizeof pattern->word, "%.*s", (int)(end - start), start);
}

void pta_pattern_init(struct pta_pattern *pattern, const char *text)
{
    memset(pattern, 0, sizeof *pattern);
    snprintf(pattern->text, sizeof pattern->text, "%s", text);
    drop_spaces(pattern->text);
    find_word(pattern, text);
    for (size_t i = 0; pattern->word[i]; i++) {
        unsigned char letter = (unsigned char)pattern->word[i];
        pattern->places[letter] |= UINT64_C(1) << i;
        if (is_letter((char)letter))
            pattern->places[letter ^ 0x20] |= UINT64_C(1) << i;
    }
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
    if (name[0] != '_')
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

/* Myers's bit-parallel search. */
size_t pta_pattern_distance(const struct pta_pattern *pattern, const char *linker_name)
{
    size_t distance = strlen(pattern->word), best = distance;
    uint64_t last = distance ? UINT64_C(1) << (distance - 1) : 0, up = UINT64_MAX, down = 0;

    for (const char *at = linker_name; *at; at++) {
        uint64_t equal = pattern->places[(unsigned char)*at];
        uint64_t diagonal = (((equal & up) + up) ^ up) | equal | down;
        uint64_t more = down | ~(diagonal | up), less = up & diagonal;
        distance = distance + !!(more & last) - !!(less & last);
        up = less << 1 | ~(diagonal | more << 1);
        down = diagonal & more << 1;
        best = pta_min(best, distance);
    }
    return best;
}
