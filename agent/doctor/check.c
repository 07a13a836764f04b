#include "agent/doctor/check.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "agent/doctor/workload.h"

#define LEAST_SAMPLES 40
/* A share may be off by either. The margin is for samples that are not quite independent. */
#define DEVIATIONS 5.0
#define MARGIN 0.1

static const char report_it[] = "this is a fault in ptagent; report it with this output";

static const char *text_of(const json_t *value)
{
    return json_is_string(value) ? json_string_value(value) : "";
}

/* The workload has one thread. */
static const json_t *samples_of(const json_t *trace)
{
    return json_object_get(json_array_get(json_object_get(trace, "threads"), 0), "samples");
}

/* What follows the prefix in the name of a sample's function; NULL for any other sample. */
static const char *known_name(const json_t *sample, const char *kind)
{
    const char *name = text_of(json_object_get(sample, "function"));
    bool is_known = strcmp(text_of(json_object_get(sample, "kind")), kind) == 0 &&
                    strncmp(name, PTA_KNOWN_PREFIX, strlen(PTA_KNOWN_PREFIX)) == 0;
    return is_known ? name + strlen(PTA_KNOWN_PREFIX) : NULL;
}

int pta_check_known_calls(const json_t *trace, const char *expected, bool timed,
                          struct pta_error *result)
{
    size_t index, count = 0;
    json_int_t first_depth = 0;
    const json_t *sample;
    json_array_foreach (samples_of(trace), index, sample) {
        const char *name = known_name(sample, "call");
        if (!name)
            continue;
        json_int_t depth = json_integer_value(json_object_get(sample, "depth"));
        first_depth = count++ ? first_depth : depth;
        char seen[64];
        size_t length =
            (size_t)snprintf(seen, sizeof seen, "%.32s%lld ", name, depth - first_depth);
        if (strncmp(expected, seen, length) != 0)
            return pta_fail(result, EPROTO, report_it,
                            "call %zu is '%.*s' in the trace, but was '%.*s'", count,
                            (int)length - 1, seen, (int)strcspn(expected, " "), expected);
        if (!json_is_true(json_object_get(sample, "complete")) ||
            (timed && !json_is_integer(json_object_get(sample, "duration_ns"))))
            return pta_fail(result, EPROTO, report_it, "call %zu lacks its return or its duration",
                            count);
        expected += length;
    }
    if (*expected || !count)
        return pta_fail(result, EPROTO, report_it, "the trace ends after %zu of the calls", count);
    pta_fail(result, 0, NULL, "all %zu calls in order and at their depths", count);
    return 0;
}

static bool has_frame(const json_t *stack, const char *name)
{
    size_t index;
    const json_t *frame;
    json_array_foreach (stack, index, frame)
        if (strcmp(text_of(frame), name) == 0)
            return true;
    return false;
}

int pta_check_known_stacks(const json_t *trace, struct pta_error *result)
{
    size_t index, count = 0, heavy = 0;
    const json_t *sample;
    json_array_foreach (samples_of(trace), index, sample) {
        const json_t *stack = json_object_get(sample, "stack");
        bool is_heavy = has_frame(stack, PTA_KNOWN_PREFIX "heavy");
        if (!is_heavy && !has_frame(stack, PTA_KNOWN_PREFIX "light"))
            continue;
        if (!has_frame(stack, PTA_KNOWN_PREFIX "spin") || !has_frame(stack, "__libc_start_main"))
            return pta_fail(result, EPROTO, report_it, "a stack lacks some of its callers");
        count++;
        heavy += is_heavy;
    }
    if (count < LEAST_SAMPLES)
        return pta_fail(result, EPROTO, report_it, "only %zu samples in the known functions",
                        count);
    double known = PTA_KNOWN_HEAVY_SHARE, share = (double)heavy / (double)count;
    double squared_miss = (share - known) * (share - known);
    bool is_near = squared_miss <= MARGIN * MARGIN ||
                   squared_miss * (double)count <= DEVIATIONS * DEVIATIONS * known * (1 - known);
    return pta_fail(result, is_near ? 0 : EPROTO, is_near ? NULL : report_it,
                    "%zu whole stacks, %.0f%% in the function that takes %.0f%%", count,
                    100 * share, 100 * known);
}
