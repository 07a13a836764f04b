/* The trace bundles of LLDB's `trace save`: a JSON description, and files that it names. */
#include <ctype.h>
#include <errno.h>
#include <jansson.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "decode/base/buffer.h"
#include "decode/base/units.h"
#include "decode/base/util.h"
#include "decode/files/builder.h"
#include "decode/files/number.h"

#define MAX_DESCRIPTION (16 * PTA_MIB)
#define KERNEL_ADDRESS UINT64_C(0xffffffff81000000)
#define KERNEL_PID 1
#define SHORTEST_BUILD_ID 8 /* LLDB stands in a 4-byte checksum for a missing one */
#define SCHEMA_REMEDY "correct it as LLDB's `trace schema intel-pt` describes"

struct bundle {
    struct pta_builder *builder;
    const char *name;
    struct pta_error *error;
    int result; /* the first failure sticks, and later reads give zeroes */
};

static void reject(struct bundle *bundle, const char *key, const char *wanted)
{
    if (bundle->result == 0)
        bundle->result = pta_fail(bundle->error, EBADMSG, SCHEMA_REMEDY, "in %s, \"%s\" must be %s",
                                  bundle->name, key, wanted);
}

static bool has(const json_t *object, const char *key)
{
    const json_t *value = json_object_get(object, key);
    return value && !json_is_null(value);
}

static uint64_t number(struct bundle *bundle, const json_t *object, const char *key, uint64_t most)
{
    const json_t *value = json_object_get(object, key);
    uint64_t result = (uint64_t)json_integer_value(value);
    double real = json_real_value(value);
    bool is_valid = json_is_integer(value) && json_integer_value(value) >= 0;
    if (json_is_string(value))
        is_valid = pta_parse_number(json_string_value(value), &result);
    else if (json_is_real(value) && real >= 0 && real < 0x1p53)
        is_valid = (double)(result = (uint64_t)real) == real;
    if (is_valid && result <= most)
        return result;
    reject(bundle, key, is_valid ? "smaller" : "a whole number");
    return 0;
}

static const char *text(struct bundle *bundle, const json_t *object, const char *key)
{
    const char *value = json_string_value(json_object_get(object, key));
    if (!value)
        reject(bundle, key, "a string");
    return value ? value : "";
}

/* An absent list is an empty one. */
static const json_t *item(struct bundle *bundle, const json_t *object, const char *key,
                          size_t index)
{
    const json_t *list = json_object_get(object, key), *value = json_array_get(list, index);
    if (has(object, key) && (!json_is_array(list) || (value && !json_is_object(value))))
        reject(bundle, key, "a list of objects");
    return bundle->result == 0 ? value : NULL;
}

static const char *beside(struct bundle *bundle, const char *path)
{
    const char *slash = strrchr(bundle->name, '/');
    int folder = slash && path[0] != '/' ? (int)(slash + 1 - bundle->name) : 0;
    char whole[PATH_MAX];
    snprintf(whole, sizeof whole, "%s%.*s%s", folder || path[0] == '/' ? "" : "./", folder,
             bundle->name, path);
    return pta_builder_keep(bundle->builder, whole);
}

static bool open_part(struct bundle *bundle, const json_t *object, const char *key,
                      struct pta_input *input)
{
    const char *path = beside(bundle, text(bundle, object, key));
    if (bundle->result == 0)
        bundle->result = pta_builder_input(bundle->builder, path, input, bundle->error);
    return bundle->result == 0;
}

static void read_build_id(const char *uuid, struct pta_mapping *mapping)
{
    uint8_t size = 0;
    for (uuid += strspn(uuid, " -"); isxdigit((uint8_t)uuid[0]) && isxdigit((uint8_t)uuid[1]) &&
                                     size < sizeof mapping->build_id;
         uuid += 2 + strspn(uuid + 2, " -"))
        mapping->build_id[size++] = (uint8_t)strtoul((char[]){ uuid[0], uuid[1], 0 }, NULL, 16);
    mapping->build_id_size = size >= SHORTEST_BUILD_ID && !*uuid ? size : 0;
}

static void map_module(struct bundle *bundle, struct pta_recorded_process *process,
                       const json_t *module, uint64_t address)
{
    struct pta_mapping file = { 0 };
    const char *path = text(bundle, module, has(module, "file") ? "file" : "systemPath");
    file.path = path[0] == '/' && !has(module, "file") ? pta_builder_resolve(bundle->builder, path)
                                                       : beside(bundle, path);
    /* The bundle may have come without its copy. */
    const char *original = json_string_value(json_object_get(module, "systemPath"));
    if (original && bundle->builder->options->symfs && access(file.path, F_OK) != 0)
        file.path = pta_builder_resolve(bundle->builder, original);
    if (has(module, "uuid"))
        read_build_id(text(bundle, module, "uuid"), &file);
    struct pta_error note;
    if (bundle->result == 0 && process &&
        pta_builder_map_elf(bundle->builder, process, &file, address, true, &note) < 0)
        pta_recording_note(bundle->builder->recording, &note);
}

static void read_process(struct bundle *bundle, const json_t *description)
{
    struct pta_builder *builder = bundle->builder;
    int32_t pid = (int32_t)number(bundle, description, "pid", INT32_MAX);
    const json_t *part;
    for (size_t i = 0; (part = item(bundle, description, "modules", i)); i++)
        map_module(bundle, pta_builder_process(builder, pid), part,
                   number(bundle, part, "loadAddress", UINT64_MAX));
    for (size_t i = 0; (part = item(bundle, description, "threads", i)); i++) {
        int32_t tid = (int32_t)number(bundle, part, "tid", INT32_MAX);
        struct pta_input trace;
        pta_builder_thread(builder, pid, tid);
        if (has(part, "iptTrace") && open_part(bundle, part, "iptTrace", &trace))
            pta_builder_add_trace(builder, &trace, PTA_PERF_NO_CPU, tid);
    }
}

/* In a trace of the kernel, each CPU counts as a thread. */
static void read_cpu(struct bundle *bundle, const json_t *description, bool is_kernel)
{
    struct pta_builder *builder = bundle->builder;
    uint32_t cpu = (uint32_t)number(bundle, description, "id", INT32_MAX);
    struct pta_input trace, switches;
    if (!open_part(bundle, description, "iptTrace", &trace))
        return;
    if (is_kernel) {
        struct pta_recorded_thread *thread = pta_builder_thread(builder, KERNEL_PID, (int32_t)cpu);
        if (thread)
            snprintf(thread->name, sizeof thread->name, "cpu %u", cpu);
        pta_builder_add_trace(builder, &trace, PTA_PERF_NO_CPU, (int32_t)cpu);
    } else if (open_part(bundle, description, "contextSwitchTrace", &switches)) {
        pta_builder_add_trace(builder, &trace, cpu, -1);
        pta_read_sideband(builder, &switches, PERF_SAMPLE_TID | PERF_SAMPLE_TIME, cpu);
    }
}

static void read_machine(struct bundle *bundle, const json_t *root)
{
    struct pta_pt_config *config = &bundle->builder->recording->config;
    const json_t *cpu = json_object_get(root, "cpuInfo");
    if (!json_is_object(cpu))
        reject(bundle, "cpuInfo", "an object");
    config->family = (uint16_t)number(bundle, cpu, "family", UINT16_MAX);
    config->model = (uint8_t)number(bundle, cpu, "model", UINT8_MAX);
    config->stepping = (uint8_t)number(bundle, cpu, "stepping", UINT8_MAX);

    const json_t *time = json_object_get(root, "tscPerfZeroConversion");
    if (json_is_object(time))
        pta_builder_set_time(bundle->builder, number(bundle, time, "timeShift", 63),
                             number(bundle, time, "timeMult", UINT32_MAX),
                             number(bundle, time, "timeZero", UINT64_MAX));
    else if (json_array_size(json_object_get(root, "cpus")) && !has(root, "kernel"))
        reject(bundle, "tscPerfZeroConversion", "an object where there are \"cpus\"");
}

static void read_description(struct bundle *bundle, const json_t *root)
{
    unsigned type;
    if (!pta_parse_word(text(bundle, root, "type"), (const char *const[]){ "intel-pt", NULL },
                        &type))
        reject(bundle, "type", "\"intel-pt\"");
    read_machine(bundle, root);
    const json_t *part, *kernel = json_object_get(root, "kernel");
    if (json_is_object(kernel))
        map_module(bundle, pta_builder_process(bundle->builder, KERNEL_PID), kernel,
                   has(kernel, "loadAddress") ? number(bundle, kernel, "loadAddress", UINT64_MAX)
                                              : KERNEL_ADDRESS);
    for (size_t i = 0; (part = item(bundle, root, "processes", i)); i++)
        read_process(bundle, part);
    bundle->builder->described = bundle->builder->recording->processes.count;
    bundle->builder->recording->is_snapshot = true;
    for (size_t i = 0; (part = item(bundle, root, "cpus", i)); i++)
        read_cpu(bundle, part, json_is_object(kernel));
}

/* jansson's integers are signed, so those that may not fit become strings. */
static void quote_long_integers(const char *at, const char *end, struct pta_buffer *out)
{
    for (const char *token = at; token < end; token = at) {
        bool is_integer = isdigit((uint8_t)*at);
        if (*at++ == '"') {
            while (at < end && *at != '"')
                at += *at == '\\' && at + 1 < end ? 2 : 1;
            at += at < end;
        } else if (is_integer || *token == '-') {
            for (; at < end && *at && strchr("0123456789.eE+-", *at); at++)
                is_integer &= isdigit((uint8_t)*at) != 0;
        }
        const char *quote = is_integer && at - token > 18 ? "\"" : "";
        pta_buffer_text(out, quote);
        pta_buffer_add(out, token, (size_t)(at - token));
        pta_buffer_text(out, quote);
    }
}

static size_t mark_size(const struct pta_input *input)
{
    return input->size >= 3 && memcmp(input->bytes, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
}

bool pta_is_lldb_bundle(const struct pta_input *input)
{
    const char *ending = strrchr(input->name, '.');
    if (ending && strcasecmp(ending, ".json") == 0)
        return true;
    size_t at = mark_size(input);
    while (at < input->size && at < PTA_MIB && isspace(input->bytes[at]))
        at++;
    return at < input->size && input->bytes[at] == '{';
}

int pta_read_lldb_bundle(struct pta_builder *builder, const struct pta_input *input,
                         struct pta_error *error)
{
    if (input->size > MAX_DESCRIPTION)
        return pta_fail(error, EFBIG, "name the bundle's trace.json",
                        "%s is too large to be the description of a trace bundle", input->name);
    struct pta_buffer quoted = { 0 };
    const char *start = (const char *)input->bytes;
    quote_long_integers(start + mark_size(input), start + input->size, &quoted);
    json_error_t problem;
    json_t *root = json_loadb(quoted.bytes, quoted.size, JSON_REJECT_DUPLICATES, &problem);
    pta_buffer_free(&quoted);
    if (!root)
        return pta_fail(error, EBADMSG, SCHEMA_REMEDY, "%s is not valid JSON: line %d: %s",
                        input->name, problem.line, problem.text);
    builder->recording->code_remedy = "unless the trace is damaged, add that file to the bundle";
    struct bundle bundle = { builder, input->name, error, 0 };
    read_description(&bundle, root);
    json_decref(root);
    return bundle.result;
}
