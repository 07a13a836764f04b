#include "agent/settings/settings.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "agent/settings/watch_list.h"
#include "decode/base/units.h"
#include "decode/base/util.h"

const char *const pta_timing_names[] = { "auto", "off", "coarse", "fine", NULL };

static bool is_auto(const char *text)
{
    return strcasecmp(text, "auto") == 0;
}

/* Docker's env files keep the quotes that a shell would remove, and Prometheus quotes labels. */
static const char *unquote(const char *text, size_t *length)
{
    if (*length < 2 || (*text != '"' && *text != '\'') || text[*length - 1] != *text)
        return text;
    *length -= 2;
    return text + 1;
}

static bool parse_listen(const char *text, void *field, size_t size)
{
    (void)size;
    return pta_listen_parse(text, field);
}

static bool parse_source(const char *text, void *field, size_t size)
{
    static const char *const words[] = { "auto", "intel_pt", "perf", "timer", NULL };
    (void)size;
    return pta_parse_word(text, words, field);
}

static bool parse_timing(const char *text, void *field, size_t size)
{
    (void)size;
    return pta_parse_word(text, pta_timing_names, field);
}

static bool parse_rate(const char *text, void *field, size_t size)
{
    char number[32];
    size_t length = strlen(text);
    length -= length > 2 && strcasecmp(text + length - 2, "hz") == 0 ? 2 : 0;
    snprintf(number, sizeof number, "%.*s", (int)length, text);
    uint64_t rate;
    (void)size;
    if (!pta_parse_count(number, &rate) || rate < 1 || rate > 10000)
        return false;
    *(uint32_t *)field = (uint32_t)rate;
    return true;
}

static bool parse_budget(const char *text, void *field, size_t size)
{
    double *share = field;
    (void)size;
    /* A bare 1 or 0.5 may mean per cent, and a hundred times that would harm the host. */
    return pta_parse_share(text, share) && *share >= 0.001 && *share <= 1 &&
           (strchr(text, '%') || *share < 0.1);
}

static bool parse_memory(const char *text, void *field, size_t size)
{
    uint64_t *bytes = field;
    (void)size;
    return pta_parse_size(text, bytes) && *bytes >= 8 * PTA_MIB && *bytes <= 65536 * PTA_MIB;
}

static bool parse_buffer(const char *text, void *field, size_t size)
{
    uint64_t *bytes = field;
    (void)size;
    *bytes = 0;
    return is_auto(text) || (pta_parse_size(text, bytes) && *bytes >= 4 * PTA_KIB &&
                             *bytes <= 1024 * PTA_MIB && !(*bytes & (*bytes - 1)));
}

static bool parse_psb_period(const char *text, void *field, size_t size)
{
    uint64_t period = 0;
    (void)size;
    if (!is_auto(text) && (!pta_parse_count(text, &period) || period > 15))
        return false;
    *(int *)field = is_auto(text) ? -1 : (int)period;
    return true;
}

static bool parse_switch(const char *text, void *field, size_t size)
{
    (void)size;
    return pta_parse_switch(text, field);
}

static bool parse_text(const char *text, void *field, size_t size)
{
    return (size_t)snprintf(field, size, "%s", text) < size;
}

static bool parse_watches(const char *text, void *field, size_t size)
{
    struct pta_watch_request request;
    int result;
    for (const char *rest = text; (result = pta_watch_list_next(&rest, &request)) > 0;)
        continue;
    return result == 0 && parse_text(text, field, size);
}

static bool parse_path(const char *text, void *field, size_t size)
{
    return *text ? pta_absolute_path(text, field, size) : parse_text(text, field, size);
}

static bool parse_paths(const char *text, void *field, size_t size)
{
    char *paths = field, path[PTA_PATH_SIZE];
    size_t used = 0;
    *paths = '\0';
    for (size_t length; *(text += strspn(text, ":")); text += length) {
        length = strcspn(text, ":");
        snprintf(path, sizeof path, "%.*s", (int)length, text);
        if (used)
            paths[used++] = ':';
        if (used >= size || !pta_absolute_path(path, paths + used, size - used))
            return false;
        used += strlen(paths + used);
    }
    return true;
}

static bool has_label(const char *labels, const char *name, size_t length)
{
    for (; *labels; labels += strcspn(labels, ","), labels += *labels == ',')
        if (strncmp(labels, name, length) == 0 && labels[length] == '=')
            return true;
    return false;
}

/* Stored as name=value,name=value with no spaces around either. */
static bool parse_labels(const char *text, void *field, size_t size)
{
    static const char letters[] = "_abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";
    char *labels = field;
    size_t used = 0;
    *labels = '\0';
    while (*(text += strspn(text, ", "))) {
        size_t name = strspn(text, letters);
        const char *value = text + name + strspn(text + name, " ");
        if (!name || (*text >= '0' && *text <= '9') || strncmp(text, "__", 2) == 0 ||
            *value != '=' || has_label(labels, text, name))
            return false;
        value += 1 + strspn(value + 1, " ");
        size_t length = strcspn(value, ","), kept = length;
        while (kept && value[kept - 1] == ' ')
            kept--;
        const char *bare = unquote(value, &kept);
        used += (size_t)snprintf(labels + used, size - used, "%s%.*s=%.*s", used ? "," : "",
                                 (int)name, text, (int)kept, bare);
        if (used >= size)
            return false;
        text = value + length;
    }
    return true;
}

#define FIELD(name) offsetof(struct pta_settings, name), sizeof((struct pta_settings *)0)->name

const struct pta_option pta_options[] = {
    { "PTAGENT_LISTEN", "listen", "", "PORT, HOST:PORT with a numeric host or localhost, unix:PATH",
      "Where to answer; unset, 127.0.0.1:7426 or else a free port", parse_listen, FIELD(listen) },
    { "PTAGENT_SOURCE", "source", "auto", "auto, intel_pt, perf, timer",
      "How to record; a named source never falls back", parse_source, FIELD(source) },
    { "PTAGENT_RATE", "rate", "99", "1 to 10000", "Stack samples a second, per running thread",
      parse_rate, FIELD(rate) },
    { "PTAGENT_CPU_BUDGET", "cpu-budget", "2%", "0.1% to 100%",
      "The agent's share of one core, per process", parse_budget, FIELD(cpu_budget) },
    { "PTAGENT_MEMORY", "memory", "64M", "8M to 64G",
      "The agent's memory per process, kernel rings aside", parse_memory, FIELD(memory_bytes) },
    { "PTAGENT_BUFFER", "buffer", "auto", "auto, or a power of two from 4K to 1G",
      "Intel PT ring per thread", parse_buffer, FIELD(trace.buffer_bytes) },
    { "PTAGENT_PSB_PERIOD", "psb-period", "auto", "auto, or 0 to 15 as the CPU allows",
      "A synchronisation point about every 2^(n+11) bytes", parse_psb_period,
      FIELD(trace.psb_period) },
    { "PTAGENT_TSC", "tsc", "on", "on, off", "Timestamps in Intel PT", parse_switch,
      FIELD(trace.tsc) },
    { "PTAGENT_TIMING", "timing", "auto", "auto, off, coarse, fine",
      "Resolution of call times; finer makes more trace", parse_timing, FIELD(trace.timing) },
    { "PTAGENT_THREADS", "threads", "", "names, patterns such as worker-*, or IDs, with commas",
      "Threads to record; unset, all", parse_text, FIELD(threads) },
    { "PTAGENT_WATCH", "watch", "", "FUNCTION or FUNCTION>DURATION, with commas",
      "Watches to set at the start", parse_watches, FIELD(watch) },
    { "PTAGENT_EVENTS", "events", "", "events as perf spells them, with commas", "Further counters",
      parse_text, FIELD(events) },
    { "PTAGENT_OUTPUT", "output", "", "a path",
      "File to write at exit, in the format of its ending; %p is the process ID", parse_path,
      FIELD(output) },
    { "PTAGENT_LABELS", "labels", "",
      "name=value, with commas; each name once, of letters, digits and _",
      "Labels for profiles and the info metric", parse_labels, FIELD(labels) },
    { "PTAGENT_DEBUG_DIR", "debug-dir", "", "folders, with colons",
      "Where to look for debug files before /usr/lib/debug", parse_paths, FIELD(debug_dir) },
    { "PTAGENT_TOKEN_FILE", "token-file", "", "a path", "Bearer token that opens every route",
      parse_path, FIELD(token_file) },
    { "PTAGENT_SCRAPE_TOKEN_FILE", "scrape-token-file", "", "a path",
      "Bearer token that opens only /metrics and pprof", parse_path, FIELD(scrape_token_file) },
    { "PTAGENT_LOG", "log", "", "a path", "File that the agent appends its notes to", parse_path,
      FIELD(log) },
    { 0 },
};

void pta_settings_init(struct pta_settings *settings)
{
    *settings = (struct pta_settings){ 0 };
    for (const struct pta_option *option = pta_options; option->variable; option++)
        option->parse(option->preset, (char *)settings + option->offset, option->size);
}

const struct pta_option *pta_option_find(const char *name)
{
    unsigned index;
    for (const struct pta_option *option = pta_options; option->variable; option++)
        if (pta_parse_word(name, (const char *const[]){ option->flag, NULL }, &index))
            return option;
    return NULL;
}

int pta_settings_set(struct pta_settings *settings, const struct pta_option *option,
                     const char *text, struct pta_error *error)
{
    size_t length;
    text = unquote(pta_trim(text, &length), &length);
    char trimmed[PTA_PATH_SIZE];
    _Alignas(max_align_t) char field[PTA_PATH_SIZE] = { 0 };
    snprintf(trimmed, sizeof trimmed, "%.*s", (int)length, text);
    if (length < sizeof trimmed &&
        option->parse(length ? trimmed : option->preset, field, option->size)) {
        memcpy((char *)settings + option->offset, field, option->size);
        return 0;
    }
    for (char *at = trimmed; *at; at++)
        if ((unsigned char)*at < ' ' || *at == 0x7f)
            *at = '?';
    struct pta_error unused;
    error = error ? error : &unused;
    pta_fail(error, EINVAL, NULL, "%s=%.80s is %s", option->variable, trimmed,
             length >= 200 ? "too long" : "not valid");
    return pta_remedy(error, "valid values: %s", option->valid);
}

int pta_settings_check(const struct pta_settings *settings, struct pta_error *error)
{
    if (!pta_listen_is_local(&settings->listen) && !settings->token_file[0] &&
        !settings->scrape_token_file[0])
        return pta_fail(error, EINVAL,
                        "set PTAGENT_TOKEN_FILE or PTAGENT_SCRAPE_TOKEN_FILE, or use 127.0.0.1",
                        "PTAGENT_LISTEN is not a loopback address, so it needs a token");
    if (settings->trace.buffer_bytes > settings->memory_bytes / 8)
        return pta_fail(error, EINVAL, "valid values are up to an eighth of PTAGENT_MEMORY",
                        "PTAGENT_BUFFER is too large to be read into %zu MiB of memory",
                        (size_t)(settings->memory_bytes / PTA_MIB));
    if (!settings->trace.tsc && settings->trace.timing > PTA_TIMING_OFF)
        return pta_fail(error, EINVAL, "with TSC off, valid values are auto and off",
                        "PTAGENT_TIMING=%s needs PTAGENT_TSC=on",
                        pta_timing_names[settings->trace.timing]);
    return 0;
}

int pta_settings_load(struct pta_settings *settings, char *const *environment,
                      struct pta_error *error)
{
    pta_settings_init(settings);
    for (; environment && *environment; environment++) {
        if (strncmp(*environment, "PTAGENT_", 8) != 0)
            continue;
        for (const struct pta_option *option = pta_options; option->variable; option++) {
            size_t length = strlen(option->variable);
            if (strncmp(*environment, option->variable, length) == 0 &&
                (*environment)[length] == '=' &&
                pta_settings_set(settings, option, *environment + length + 1, error) < 0)
                return -EINVAL;
        }
    }
    return pta_settings_check(settings, error);
}
