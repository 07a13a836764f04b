#include "exporters/http/ask.h"

#include <errno.h>
#include <string.h>

#include "decode/base/units.h"
#include "decode/base/util.h"
#include "exporters/base/text.h"

#define TRACE_LIMIT 10000
#define CAPTURE_LIMIT 100000
#define INSTRUCTION_LIMIT 1000
#define PROFILE_SPAN (30 * PTA_SECOND)
#define MAX_PROFILE_SPAN (600 * PTA_SECOND)

/* The first wrong parameter sticks, and later reads do nothing. */
struct parser {
    const json_t *parameters;
    struct pta_error *error;
    int result;
};

static const char *text_of(const struct parser *parser, const char *name)
{
    return parser->result ? NULL : json_string_value(json_object_get(parser->parameters, name));
}

static void refuse(struct parser *parser, const char *name, const char *valid)
{
    parser->result =
        pta_fail(parser->error, EINVAL, NULL, "%s can't be '%s'", name, text_of(parser, name));
    pta_remedy(parser->error, "set %s to %s", name, valid);
}

static void refuse_both(struct parser *parser, const char *one, const char *other)
{
    if (text_of(parser, one) && text_of(parser, other))
        parser->result = pta_fail(parser->error, EINVAL, "leave one of them out",
                                  "%s and %s can't be given together", one, other);
}

static bool parse_number(const char *text, uint64_t max, uint64_t *number)
{
    return !text[strspn(text, "0123456789")] && pta_parse_count(text, number) && *number &&
           *number <= max;
}

static int32_t read_id(struct parser *parser, const char *name, const char *valid)
{
    const char *text = text_of(parser, name);
    uint64_t id = 0;
    if (text && !parse_number(text, INT32_MAX, &id))
        refuse(parser, name, valid);
    return (int32_t)id;
}

static void read_count(struct parser *parser, const char *name, const char *valid, uint64_t *count)
{
    const char *text = text_of(parser, name);
    /* 1.5k is whole, but 1.5 is not. */
    if (text && (!pta_parse_count(text, count) || (strchr(text, '.') && !strpbrk(text, "kKmM"))))
        refuse(parser, name, valid);
}

static int read_word(struct parser *parser, const char *name, const char *const *words)
{
    const char *text = text_of(parser, name);
    unsigned index;
    if (text && pta_parse_word(text, words, &index))
        return (int)index;
    if (text) {
        char valid[200];
        pta_list_words(valid, sizeof valid, words);
        refuse(parser, name, valid);
    }
    return -1;
}

static bool parse_moment(const char *text, struct pta_moment *moment)
{
    if (strncasecmp(text, "0x", 2) == 0) {
        size_t digits = strspn(text + 2, "0123456789abcdefABCDEF");
        *moment = (struct pta_moment){ PTA_MOMENT_TSC, strtoull(text, NULL, 16) };
        return digits && digits <= 16 && !text[2 + digits];
    }
    bool negative = *text == '-', bare = !text[negative + strspn(text + negative, "0123456789.")];
    moment->kind = !negative ? PTA_MOMENT_AFTER_START
                   : bare    ? PTA_MOMENT_BEFORE_START
                             : PTA_MOMENT_BEFORE_NOW;
    return !(bare && strchr(text, '.')) && pta_parse_duration(text + negative, 1, &moment->value);
}

static void read_moment(struct parser *parser, const char *name, struct pta_moment *moment)
{
    const char *text = text_of(parser, name);
    if (text && !parse_moment(text, moment))
        refuse(parser, name,
               "a time_ns value, a time after the start (1.5s) or before now (-200ms), or a tsc "
               "value (0x3b9aca00)");
}

static void read_span(struct parser *parser, const struct pta_route *route, struct pta_ask *ask)
{
    bool coming = route->kind == PTA_ROUTE_COMING;
    const char *text = text_of(parser, "seconds");
    ask->span_ns = coming ? PROFILE_SPAN : 0;
    if (text && (!pta_parse_duration(text, PTA_SECOND, &ask->span_ns) || !ask->span_ns ||
                 (coming && ask->span_ns > MAX_PROFILE_SPAN)))
        refuse(parser, "seconds",
               coming ? "a time above 0 and up to 600, such as 10 or 500ms"
                      : "a time above 0, such as 10 or 500ms");
    read_moment(parser, "from", &ask->from);
    read_moment(parser, "to", &ask->to);
    if (ask->to.kind)
        refuse_both(parser, "seconds", "from");
}

static void read_filters(struct parser *parser, struct pta_query *query)
{
    query->pid = read_id(parser, "pid", "a process ID from /status");
    query->tid = read_id(parser, "tid", "a thread ID from /status");
    const char *text = text_of(parser, "min_duration");
    if (text && !pta_parse_duration(text, 0, &query->min_duration_ns))
        refuse(parser, "min_duration", "a time with its unit, such as 20us or 5ms");
    text = text_of(parser, "function");
    if (text && (!*text || strlen(text) >= sizeof query->function))
        refuse(parser, "function", "a name from /functions, of at most 511 bytes");
    else if (text)
        memcpy(query->function, text, strlen(text) + 1);
}

static void read_format(struct parser *parser, const struct pta_route *route, struct pta_ask *ask)
{
    const char *text = text_of(parser, "format");
    /* On /functions, json is the natural name of the default. */
    bool is_default =
        text && strcmp(route->formats[0], "functions") == 0 && strcasecmp(text, "json") == 0;
    int index = is_default ? 0 : read_word(parser, "format", route->formats);
    if (parser->result == 0 &&
        !(ask->format = pta_format_named(route->formats[index < 0 ? 0 : index], parser->error)))
        parser->result = -EINVAL;
}

static void read_limits(struct parser *parser, const struct pta_route *route, struct pta_ask *ask)
{
    static const char valid[] = "a whole number such as 500 or 20k, or to 0 for all";
    unsigned needs = ask->format->needs;
    ask->query.instructions = needs & PTA_NEEDS_INSTRUCTIONS;
    ask->query.limit = ask->query.instructions            ? INSTRUCTION_LIMIT
                       : route->kind == PTA_ROUTE_RECENT  ? TRACE_LIMIT
                       : route->kind == PTA_ROUTE_CAPTURE ? CAPTURE_LIMIT
                                                          : ask->format->default_limit;
    refuse_both(parser, "limit", "count");
    refuse_both(parser, "offset", "skip");
    read_count(parser, "limit", valid, needs & PTA_NEEDS_REPORT ? &ask->rows : &ask->query.limit);
    read_count(parser, "count", valid, &ask->query.limit);
    read_count(parser, "offset", "a number of instructions", &ask->query.skip);
    read_count(parser, "skip", "a number of instructions", &ask->query.skip);
    if (parser->result == 0 && ask->query.skip && !ask->query.instructions)
        parser->result = pta_fail(parser->error, EINVAL, "use from, or add format=instructions",
                                  "an offset counts instructions");
    ask->columns = (uint32_t)read_id(parser, "columns", "the terminal's width");
    int sort = read_word(parser, "sort", pta_sort_names);
    ask->sort = sort < 0 ? NULL : pta_sort_names[sort];
}

int pta_ask_parse(struct pta_ask *ask, const struct pta_route *route, const char *path,
                  const json_t *parameters, struct pta_error *error)
{
    struct parser parser = { parameters, error, 0 };
    *ask = (struct pta_ask){ 0 };
    const char *id = path + strlen(route->path);
    if (route->kind == PTA_ROUTE_CAPTURE && !parse_number(id, INT64_MAX, &ask->query.capture))
        return pta_fail(error, ENOENT, "take an id from /captures", "there is no capture '%s'", id);
    read_format(&parser, route, ask);
    read_span(&parser, route, ask);
    read_filters(&parser, &ask->query);
    if (parser.result == 0)
        read_limits(&parser, route, ask);
    return parser.result;
}

static uint64_t after(uint64_t tsc, uint64_t ticks)
{
    return tsc + pta_min(ticks, UINT64_MAX - tsc);
}

/* A nanosecond has several ticks: `last` asks for its last one. */
static uint64_t tsc_of(const struct pta_moment *moment, const struct pta_timebase *timebase,
                       uint64_t now_tsc, bool last)
{
    uint64_t ns = pta_min(moment->value, UINT64_MAX / 16), ticks = pta_ns_to_ticks(timebase, ns);
    switch (moment->kind) {
    case PTA_MOMENT_AFTER_START:
        ticks = pta_ns_to_ticks(timebase, ns + last);
        ticks += pta_ticks_to_ns(timebase, ticks) < ns + last;
        return after(timebase->tsc_start, pta_since(ticks, last));
    case PTA_MOMENT_BEFORE_START:
        return pta_since(timebase->tsc_start, ticks);
    case PTA_MOMENT_BEFORE_NOW:
        return pta_since(now_tsc, ticks);
    default:
        return moment->value;
    }
}

int pta_ask_place(struct pta_ask *ask, const struct pta_timebase *timebase, uint64_t now_tsc,
                  struct pta_error *error)
{
    struct pta_query *query = &ask->query;
    uint64_t span = pta_ns_to_ticks(timebase, pta_min(ask->span_ns, UINT64_MAX / 16));
    query->from_tsc = tsc_of(&ask->from, timebase, now_tsc, false);
    query->to_tsc = ask->to.kind ? pta_max(tsc_of(&ask->to, timebase, now_tsc, true), 1) : 0;
    if (span && ask->from.kind)
        query->to_tsc = after(query->from_tsc, span);
    else if (span)
        query->from_tsc = pta_since(ask->to.kind ? query->to_tsc : now_tsc, span);
    if (query->to_tsc && query->from_tsc > query->to_tsc)
        return pta_fail(error, EINVAL, "swap them", "from is later than to");
    return 0;
}
