#include "exporters/base/text.h"

#include <stdio.h>
#include <string.h>
#include <unistr.h>

#include "decode/base/util.h"

#define REPLACEMENT "\xef\xbf\xbd"
/* The longest that one byte gets: &quot; */
#define MAX_GROWTH 6

/* What moves a terminal's cursor, reorders a line, or is forbidden in XML. */
static bool is_control(ucs4_t character)
{
    return character < 0x20 || (character >= 0x7f && character < 0xa0) ||
           (character >= 0x2028 && character <= 0x202e) ||
           (character >= 0x2066 && character <= 0x2069) || (character | 1) == 0xffff;
}

/* NULL for a character that stands for itself. */
static const char *substitute(ucs4_t character, enum pta_text_style style)
{
    static const char *const escapes[][128] = {
        [PTA_TEXT_FOLDED] = { [';'] = ":" },
        [PTA_TEXT_XML] = { ['<'] = "&lt;", ['>'] = "&gt;", ['&'] = "&amp;", ['"'] = "&quot;" },
        [PTA_TEXT_LABEL] = { ['\\'] = "\\\\", ['"'] = "\\\"", ['\n'] = "\\n" },
    };
    if (character < 128 && escapes[style][character])
        return escapes[style][character];
    if (character == 0xfffd || (style != PTA_TEXT_PLAIN && is_control(character)))
        return REPLACEMENT;
    return NULL;
}

bool pta_copy_text(char *to, size_t size, const char *text, enum pta_text_style style)
{
    size_t left = strlen(text);
    while (left) {
        ucs4_t character;
        size_t taken = (size_t)u8_mbtouc(&character, (const uint8_t *)text, left);
        const char *other = substitute(character, style);
        size_t length = other ? strlen(other) : taken;
        if (length >= size)
            break;
        to = mempcpy(to, other ? other : text, length);
        size -= length;
        text += taken;
        left -= taken;
    }
    *to = '\0';
    return !left;
}

void pta_add_text(struct pta_buffer *out, const char *text, enum pta_text_style style)
{
    size_t size = strlen(text) * MAX_GROWTH + 1;
    char *room = pta_buffer_room(out, size);
    if (room) {
        pta_copy_text(room, size, text, style);
        out->size += strlen(room);
    }
}

/* The civil date is worked out here because gmtime_r loads the host's time zone files. */
json_t *pta_json_wall_time(uint64_t unix_ns)
{
    if (!unix_ns)
        return json_null();
    uint64_t seconds = unix_ns / PTA_SECOND, days = seconds / 86400 + 719468; /* from 0000-03-01 */
    uint64_t day_of_era = days % 146097;
    uint64_t year =
        (day_of_era - day_of_era / 1460 + day_of_era / 36524 - day_of_era / 146096) / 365;
    uint64_t day = day_of_era - (365 * year + year / 4 - year / 100), month = (5 * day + 2) / 153;
    return json_sprintf("%04u-%02u-%02uT%02u:%02u:%02u.%09uZ",
                        (unsigned)(days / 146097 * 400 + year + (month >= 10)),
                        (unsigned)(month + 2) % 12 + 1, (unsigned)(day - (153 * month + 2) / 5 + 1),
                        (unsigned)(seconds / 3600 % 24), (unsigned)(seconds / 60 % 60),
                        (unsigned)(seconds % 60), (unsigned)(unix_ns % PTA_SECOND));
}

json_t *pta_json_text(const char *text)
{
    struct pta_buffer valid = { 0 };
    pta_add_text(&valid, text, PTA_TEXT_PLAIN);
    json_t *string = valid.failed ? NULL : json_stringn_nocheck(valid.bytes, valid.size);
    pta_buffer_free(&valid);
    return string;
}

void pta_add_json_text(struct pta_buffer *out, const char *text)
{
    json_t *string = pta_json_text(text);
    pta_add_json(out, string);
    json_decref(string);
}

static int add_dumped(const char *bytes, size_t size, void *out)
{
    pta_buffer_add(out, bytes, size);
    return 0;
}

void pta_add_json(struct pta_buffer *out, const json_t *value)
{
    if (json_dump_callback(value, add_dumped, out, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15)) != 0)
        out->failed = true;
}

void pta_list_words(char *to, size_t size, const char *const *words)
{
    *to = '\0';
    for (size_t i = 0; words[i]; i++) {
        size_t used = strlen(to);
        snprintf(to + used, size - used, "%s%s", !i ? "" : words[i + 1] ? ", " : " or ", words[i]);
    }
}
