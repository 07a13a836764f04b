#include "exporters/base/labels.h"

#include <stdio.h>
#include <string.h>

#include "decode/base/units.h"

bool pta_is_identifier(const char *name)
{
    static const char allowed[] = "0123456789_abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
    return *name > '9' && !name[strspn(name, allowed)];
}

static void copy_trimmed(char *to, size_t size, const char *text)
{
    size_t length;
    text = pta_trim(text, &length);
    snprintf(to, size, "%.*s", (int)length, text);
}

bool pta_next_label(const char **labels, struct pta_label *label)
{
    while (**labels) {
        char pair[sizeof label->value];
        size_t length = strcspn(*labels, ",");
        snprintf(pair, sizeof pair, "%.*s", (int)length, *labels);
        *labels += length + ((*labels)[length] == ',');
        char *equals = strchr(pair, '=');
        if (!equals)
            continue;
        *equals = '\0';
        copy_trimmed(label->name, sizeof label->name, pair);
        copy_trimmed(label->value, sizeof label->value, equals + 1);
        if (pta_is_identifier(label->name))
            return true;
    }
    return false;
}
