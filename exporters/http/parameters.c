#include "exporters/http/parameters.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "decode/base/units.h"
#include "exporters/base/text.h"

#define BODY_REMEDY "send a JSON object of strings and numbers, or name=value&name=value"

struct reading {
    json_t *parameters;
    struct pta_error *error;
    int result;
};

static int add(json_t *parameters, const char *spelling, const char *value, size_t value_size,
               struct pta_error *error)
{
    size_t length;
    spelling = pta_trim(spelling, &length);
    if (!length && !value_size) /* as in a=1&&b=2 */
        return 0;
    char name[64];
    snprintf(name, sizeof name, "%.*s", (int)length, spelling);
    for (char *letter = name; *letter; letter++)
        *letter = (char)(*letter == '-' ? '_' : *letter | (*letter >= 'A' && *letter <= 'Z') << 5);
    if (strlen(value) != value_size)
        return pta_fail(error, EINVAL, "leave it out", "'%s' holds a NUL byte", name);
    if (json_object_get(parameters, name))
        return pta_fail(error, EINVAL, "give each parameter once", "'%s' is given twice", name);
    value = pta_trim(value, &length);
    /* A function's name need not be UTF-8. */
    return json_object_set_new_nocheck(parameters, name, json_stringn_nocheck(value, length)) == 0
               ? 0
               : pta_fail_memory(error);
}

static enum MHD_Result add_argument(void *context, enum MHD_ValueKind kind, const char *name,
                                    size_t name_size, const char *value, size_t value_size)
{
    (void)kind, (void)name_size;
    struct reading *reading = context;
    reading->result =
        add(reading->parameters, name, value ? value : "", value_size, reading->error);
    return reading->result == 0 ? MHD_YES : MHD_NO;
}

/* A list becomes its items with commas between them. */
static bool spell(const json_t *value, struct pta_buffer *text)
{
    bool is_list = json_is_array(value);
    for (size_t i = 0; i < (is_list ? json_array_size(value) : 1); i++) {
        const json_t *item = is_list ? json_array_get(value, i) : value;
        pta_buffer_text(text, i ? "," : "");
        if (json_is_array(item) || json_is_object(item))
            return false;
        if (json_is_string(item))
            pta_buffer_text(text, json_string_value(item));
        else
            pta_add_json(text, item);
    }
    pta_buffer_add(text, "", 1);
    return true;
}

static int read_json(const char *body, size_t size, json_t *parameters, struct pta_error *error)
{
    json_error_t fault;
    json_t *object = json_loadb(body, size, JSON_REJECT_DUPLICATES, &fault), *value;
    int result = json_is_object(object)
                     ? 0
                     : pta_fail(error, EINVAL, BODY_REMEDY, "the body is not a JSON object: %s",
                                object ? "it is a list" : fault.text);
    const char *name;
    json_object_foreach (object, name, value) {
        struct pta_buffer text = { 0 };
        if (result < 0 || json_is_null(value))
            continue;
        if (!spell(value, &text))
            result = pta_fail(error, EINVAL, BODY_REMEDY, "'%s' has a nested value", name);
        else
            result = text.failed ? pta_fail_memory(error)
                                 : add(parameters, name, text.bytes, text.size - 1, error);
        pta_buffer_free(&text);
    }
    json_decref(object);
    return result;
}

static int read_form(char *body, json_t *parameters, struct pta_error *error)
{
    for (char *plus = body; (plus = strchr(plus, '+'));)
        *plus = ' ';
    int result = 0;
    for (char *value; result == 0 && (value = strsep(&body, "&"));) {
        char *name = strsep(&value, "=");
        MHD_http_unescape(name);
        size_t size = value ? MHD_http_unescape(value) : 0;
        result = add(parameters, name, value ? value : "", size, error);
    }
    return result;
}

int pta_parameters_read(struct MHD_Connection *connection, struct pta_buffer *body,
                        json_t **parameters, struct pta_error *error)
{
    if (body->size)
        pta_buffer_add(body, "", 1);
    struct reading reading = { *parameters = json_object(), error, 0 };
    if (!reading.parameters || body->failed)
        return pta_fail_memory(error);
    MHD_get_connection_values_n(connection, MHD_GET_ARGUMENT_KIND, add_argument, &reading);
    if (reading.result < 0 || !body->size)
        return reading.result;
    if (strlen(body->bytes) + 1 != body->size)
        return pta_fail(error, EINVAL, BODY_REMEDY, "the body is not UTF-8 text");
    /* Not by Content-Type: curl -d calls everything a form. */
    char *text = body->bytes + (strncmp(body->bytes, "\xef\xbb\xbf", 3) == 0 ? 3 : 0);
    text += strspn(text, " \t\r\n");
    return *text == '{' || *text == '[' ? read_json(text, strlen(text), *parameters, error)
                                        : read_form(text, *parameters, error);
}

int pta_parameters_check(const json_t *parameters, const char *const *known,
                         struct pta_error *error)
{
    const char *name;
    json_t *value;
    json_object_foreach ((json_t *)parameters, name, value) {
        unsigned index;
        if (pta_parse_word(name, known, &index))
            continue;
        char remedy[256] = "use ";
        pta_list_words(remedy + strlen(remedy), sizeof remedy - strlen(remedy), known);
        return pta_fail(error, EINVAL, *known ? remedy : "leave it out: this route takes none",
                        "there is no parameter called '%s'", name);
    }
    return 0;
}
