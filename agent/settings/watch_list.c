#include "agent/settings/watch_list.h"

#include <stdio.h>
#include <string.h>

#include "decode/base/units.h"

static size_t entry_length(const char *text)
{
    size_t length = 0;
    for (unsigned depth = 0; text[length] && (depth || text[length] != ','); length++) {
        depth += text[length] == '(' || text[length] == '<';
        depth -= depth && (text[length] == ')' || text[length] == '>');
    }
    return length;
}

/* Such a name is a mistyped threshold, and would be waited for in vain. */
static bool has_stray_mark(const char *name)
{
    int depth = 0;
    for (const char *at = name; *at && depth >= 0; at++)
        depth += (*at == '<') - (*at == '>' && (at == name || at[-1] != '-'));
    return depth < 0 && !strstr(name, "operator");
}

int pta_watch_list_next(const char **list, struct pta_watch_request *request)
{
    const char *text = *list + strspn(*list, ", ");
    size_t length = entry_length(text);
    *list = text + length;
    *request = (struct pta_watch_request){ 0 };
    if (!length)
        return 0;
    if (length >= sizeof request->name)
        return -1;
    memcpy(request->name, text, length);

    /* People also write :, = and >=. No name has a digit after any of these. */
    char *mark = request->name + length;
    while (mark > request->name && !strchr(">:=", mark[-1]))
        mark--;
    char first = mark[strspn(mark, " ")];
    if (mark > request->name && ((first >= '0' && first <= '9') || first == '.')) {
        if (!(request->has_threshold = pta_parse_duration(mark, 0, &request->threshold_ns)))
            return -1;
        bool is_at_least = mark[-1] == '=' && mark - request->name > 2 && mark[-2] == '>';
        mark[-1] = '\0';
        if (is_at_least && has_stray_mark(request->name))
            mark[-2] = '\0';
    }
    pta_trim(request->name, &length);
    request->name[length] = '\0';
    return length && !has_stray_mark(request->name) ? 1 : -1;
}
