#include "decode/base/units.h"

#include <string.h>

#include "decode/base/util.h"

struct unit {
    const char *spellings; /* separated by | */
    uint64_t scale;
};

static const char spaces[] = " \t\r\n";

const char *pta_trim(const char *text, size_t *length)
{
    text += strspn(text, spaces);
    *length = strlen(text);
    while (*length && strchr(spaces, text[*length - 1]))
        --*length;
    return text;
}

static int fold(char letter)
{
    if (letter >= 'A' && letter <= 'Z')
        return letter - 'A' + 'a';
    return letter == '-' ? '_' : letter;
}

static bool is_one_of(const char *text, const char *spellings)
{
    size_t length;
    text = pta_trim(text, &length);
    for (;; spellings++) {
        size_t spelt = strcspn(spellings, "|"), same = 0;
        while (same < length && same < spelt && fold(text[same]) == fold(spellings[same]))
            same++;
        if (same == length && same == spelt)
            return true;
        spellings += spelt;
        if (!*spellings)
            return false;
    }
}

/* Not strtod: that follows the host's locale. */
static bool parse_quantity(const char *text, const struct unit *units, size_t unit_count,
                           uint64_t *value)
{
    uint64_t mantissa = 0, divisor = 1;
    unsigned digits = 0;
    bool in_fraction = false;
    for (text += strspn(text, spaces);; text++) {
        if (*text == '.' && !in_fraction) {
            in_fraction = true;
            continue;
        }
        if (*text < '0' || *text > '9')
            break;
        if (++digits > 19)
            return false;
        mantissa = mantissa * 10 + (uint64_t)(*text - '0');
        divisor *= in_fraction ? 10 : 1;
    }
    for (size_t i = 0; digits && i < unit_count; i++) {
        if (!is_one_of(text, units[i].spellings))
            continue;
        unsigned __int128 scaled = (unsigned __int128)mantissa * units[i].scale / divisor;
        *value = (uint64_t)scaled;
        return scaled <= INT64_MAX && (scaled || !mantissa);
    }
    return false;
}

bool pta_parse_count(const char *text, uint64_t *count)
{
    static const struct unit units[] = { { "", 1 }, { "k", 1000 }, { "m", 1000000 } };
    return parse_quantity(text, units, PTA_COUNT(units), count);
}

bool pta_parse_size(const char *text, uint64_t *bytes)
{
    static const struct unit units[] = { { "|b|bytes", 1 },
                                         { "k|kb|ki|kib", PTA_KIB },
                                         { "m|mb|mi|mib", PTA_MIB },
                                         { "g|gb|gi|gib", 1024 * PTA_MIB } };
    return parse_quantity(text, units, PTA_COUNT(units), bytes);
}

bool pta_parse_duration(const char *text, uint64_t bare_unit_ns, uint64_t *ns)
{
    const struct unit units[] = { { "", bare_unit_ns },
                                  { "ns|nsec", 1 },
                                  { "us|usec|\u00b5s|\u03bcs", PTA_MICROSECOND },
                                  { "ms|msec", PTA_MILLISECOND },
                                  { "s|sec|secs|second|seconds", PTA_SECOND },
                                  { "m|min|mins|minute|minutes", 60 * PTA_SECOND },
                                  { "h|hour|hours", 3600 * PTA_SECOND } };
    return parse_quantity(text, units, PTA_COUNT(units), ns);
}

bool pta_parse_share(const char *text, double *share)
{
    static const struct unit units[] = { { "", 1000000 }, { "%", 10000 } };
    uint64_t millionths;
    if (!parse_quantity(text, units, PTA_COUNT(units), &millionths))
        return false;
    *share = (double)millionths / 1e6;
    /* A bare 2 most likely means 2%; reading it as two cores would harm the host. */
    return strchr(text, '%') || *share <= 1;
}

bool pta_parse_switch(const char *text, bool *on)
{
    *on = is_one_of(text, "1|on|yes|true");
    return *on || is_one_of(text, "0|off|no|false");
}

bool pta_parse_word(const char *text, const char *const *words, unsigned *index)
{
    for (unsigned i = 0; words[i]; i++) {
        if (is_one_of(text, words[i])) {
            *index = i;
            return true;
        }
    }
    return false;
}
