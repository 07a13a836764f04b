#include "agent/family/merge.h"

#include <errno.h>
#include <math.h>
#include <string.h>

#include "decode/base/units.h"
#include "decode/base/util.h"
#include "decode/model/origin.h"

#define MAX_DEPTH 32
#define MAX_COMPARED 256 /* rows, so that time stays linear */

static const char *const summed[] = { "totals",    "losses",     "agent_cpu_ns", "host_cost_ns",
                                      "cpu_share", "heap_bytes", "ring_bytes",   NULL };

static bool claim(json_t *value, pid_t pid, int depth)
{
    const char *key;
    size_t index;
    json_t *inner;
    bool fits = depth < MAX_DEPTH;
    json_array_foreach (value, index, inner)
        fits = fits && claim(inner, pid, depth + 1);
    json_object_foreach (value, key, inner)
        fits = fits && claim(inner, pid, depth + 1);
    const json_t *claimed = json_object_get(value, "pid");
    return fits && (!claimed || json_is_null(claimed) ||
                    json_object_set_new(value, "pid", json_integer(pid)) == 0);
}

bool pta_json_claim(json_t *answer, pid_t pid)
{
    return claim(answer, pid, 0);
}

static bool has_row(const json_t *rows, const json_t *row)
{
    for (size_t i = 0; i < pta_min(json_array_size(rows), MAX_COMPARED); i++)
        if (json_equal(json_array_get(rows, i), row))
            return true;
    return false;
}

static int concatenate(json_t *to, const json_t *from)
{
    size_t index;
    json_t *row;
    json_array_foreach (from, index, row)
        if ((json_object_get(row, "pid") || !has_row(to, row)) && json_array_append(to, row) != 0)
            return -ENOMEM;
    return 0;
}

static void add(json_t *to, const json_t *from)
{
    json_int_t whole;
    double real = json_real_value(to) + json_number_value(from);
    if (json_is_real(to) && isfinite(real))
        json_real_set(to, real);
    else if (!__builtin_add_overflow(json_integer_value(to), json_integer_value(from), &whole))
        json_integer_set(to, whole);
}

static unsigned rank_of(const json_t *source)
{
    unsigned index;
    bool is_known = json_is_string(source) &&
                    pta_parse_word(json_string_value(source), pta_source_names, &index);
    return is_known && index != PTA_SOURCE_NONE ? index : PTA_SOURCE_COUNT;
}

static int merge(json_t *to, json_t *from, bool adds)
{
    if (json_is_array(to))
        return concatenate(to, from);
    if (adds && json_is_number(to))
        add(to, from);
    const char *key;
    json_t *value;
    unsigned index;
    int result = 0;
    json_object_foreach (json_is_object(to) ? from : NULL, key, value) {
        json_t *own = json_object_get(to, key);
        if (!own || json_is_null(own) ||
            (strcmp(key, "source") == 0 && rank_of(value) < rank_of(own)))
            result |= json_object_set(to, key, value);
        else
            result |= merge(own, value, adds || pta_parse_word(key, summed, &index));
    }
    return result ? -ENOMEM : 0;
}

int pta_json_merge(json_t **to, json_t *from)
{
    /* A copy, since one value may stand in two places, and adding to it would change both. */
    if (!*to)
        return (*to = json_deep_copy(from)) ? 0 : -ENOMEM;
    return merge(*to, from, false);
}

void pta_keep_telling_error(struct pta_error *kept, const struct pta_error *error)
{
    if (error->code && (!kept->code || (kept->code == ENOENT && error->code != ENOENT)))
        *kept = *error;
}
