#include "agent/counters/spelling.h"

#include <dirent.h>
#include <errno.h>
#include <linux/perf_event.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "agent/capture/sysfs.h"
#include "agent/counters/names.h"
#include "decode/base/util.h"

#define FOLDER_SIZE 400

static const char *const core_pmus[] = { "cpu", "cpu_core", "cpu_atom", "cpu_lowpower" };

static const char *folder_of(char folder[static FOLDER_SIZE], const struct pta_pmus *pmus,
                             const char *pmu, const char *part)
{
    snprintf(folder, FOLDER_SIZE, "%.256s/%.64s%s", pmus->folder, pmu, part);
    return folder;
}

static long type_of(const struct pta_pmus *pmus, const char *pmu)
{
    char folder[FOLDER_SIZE];
    return pta_sysfs_number(folder_of(folder, pmus, pmu, ""), "type", 10, -1);
}

void pta_pmus_find(struct pta_pmus *pmus, const char *folder)
{
    *pmus = (struct pta_pmus){ .folder = folder };
    for (size_t i = 0; i < PTA_COUNT(core_pmus) && pmus->core_count < PTA_MAX_CORE_PMUS; i++)
        if (type_of(pmus, core_pmus[i]) >= 0)
            pmus->cores[pmus->core_count++] = core_pmus[i];
}

int pta_pmus_core(const struct pta_pmus *pmus, const char *pmu)
{
    for (size_t i = 0; i < pmus->core_count; i++)
        if (strcmp(pmu, pmus->cores[i]) == 0)
            return (int)i;
    return -1;
}

bool pta_same_event(const struct pta_encoding *a, const struct pta_encoding *b)
{
    return a->type == b->type && memcmp(a->config, b->config, sizeof a->config) == 0;
}

/* Those that list no events trace or probe, and count nothing. */
static bool is_counting_pmu(const struct pta_pmus *pmus, const char *pmu)
{
    char folder[FOLDER_SIZE];
    return !strchr(pmu, '.') && access(folder_of(folder, pmus, pmu, "/events"), F_OK) == 0;
}

/* Appends a folder's names to the remedy; with `pmus`, only those of PMUs that count. */
static int suggest(struct pta_error *error, const char *path, const struct pta_pmus *pmus)
{
    DIR *folder = error ? opendir(path) : NULL;
    if (!folder)
        return -EINVAL;
    const char *separator = " ";
    for (const struct dirent *entry; (entry = readdir(folder));) {
        if (strchr(entry->d_name, '.') || (pmus && !is_counting_pmu(pmus, entry->d_name)))
            continue;
        size_t used = strlen(error->remedy), room = sizeof error->remedy - used;
        bool fits = strlen(entry->d_name) + sizeof ", , ..." <= room;
        snprintf(error->remedy + used, room, "%s%s", separator, fits ? entry->d_name : "...");
        if (!fits)
            break;
        separator = ", ";
    }
    closedir(folder);
    return -EINVAL;
}

static int set_term(const char *folder, const char *name, const char *text,
                    struct pta_spelled_event *event, struct pta_error *error)
{
    static const char *const words[] = { "config", "config1", "config2" };
    struct pta_pmu_term term = pta_pmu_term_read(folder, name);
    for (unsigned i = 0; i < PTA_COUNT(words); i++)
        if (strcmp(name, words[i]) == 0)
            term = (struct pta_pmu_term){ i, UINT64_MAX };
    if (!term.mask || term.word >= PTA_COUNT(words))
        return -ENOENT;
    char *end;
    errno = 0;
    uint64_t bits, value = strtoull(text, &end, strncmp(text, "0x", 2) == 0 ? 16 : 10);
    if (*text < '0' || *text > '9' || *end || errno || !pta_pmu_term_place(term, value, &bits)) {
        pta_fail(error, EINVAL, NULL, "%s=%.40s is not valid in %s", name, text, event->name);
        pta_remedy(error, "valid values: 0 to %#llx",
                   ~0ULL >> (64 - __builtin_popcountll(term.mask)));
        return -EINVAL;
    }
    uint64_t *word = &event->encoding.config[term.word];
    *word = (*word & ~term.mask) | bits;
    return 0;
}

/* As sysfs describes an event. A value of ? is the user's to give. */
static bool set_listed_event(const char *folder, const char *name, struct pta_spelled_event *event)
{
    char file[PTA_EVENT_NAME_SIZE + 16], text[256], *rest = text;
    snprintf(file, sizeof file, "events/%s", name);
    if (strchr(name, '.') || !pta_sysfs_text(folder, file, text, sizeof text))
        return false;
    for (char *value; (value = strsep(&rest, ","));) {
        const char *term = strsep(&value, "=");
        if (!(value && *value == '?') && set_term(folder, term, value ? value : "1", event, NULL))
            return false;
    }
    snprintf(file, sizeof file, "events/%s.scale", name);
    event->scale = pta_sysfs_text(folder, file, text, sizeof text) ? strtod(text, NULL) : 1;
    return true;
}

static void set_pmu(const struct pta_pmus *pmus, const char *pmu, struct pta_spelled_event *event)
{
    snprintf(event->pmu, sizeof event->pmu, "%.*s", PTA_PMU_NAME_SIZE - 1, pmu);
    event->encoding.type = (uint32_t)type_of(pmus, pmu);
}

bool pta_event_of_pmu(const struct pta_pmus *pmus, const char *pmu, const char *name,
                      struct pta_spelled_event *event)
{
    char folder[FOLDER_SIZE];
    memset(event->encoding.config, 0, sizeof event->encoding.config);
    if (!set_listed_event(folder_of(folder, pmus, pmu, ""), name, event))
        return false;
    set_pmu(pmus, pmu, event);
    return true;
}

static bool set_generic(const struct pta_pmus *pmus, const char *name, size_t core,
                        struct pta_spelled_event *event)
{
    struct pta_encoding *encoding = &event->encoding;
    if (!pta_generic_event(name, encoding))
        return false;
    bool is_software = encoding->type == PERF_TYPE_SOFTWARE;
    const char *pmu = is_software ? "software" : pmus->core_count ? pmus->cores[core] : "";
    snprintf(event->pmu, sizeof event->pmu, "%s", pmu);
    event->is_per_core_type = !is_software;
    if (is_software || pmus->core_count < 2)
        return true;
    if (encoding->type == PERF_TYPE_RAW)
        set_pmu(pmus, pmu, event);
    else
        encoding->config[0] |= (uint64_t)type_of(pmus, pmu) << 32;
    return true;
}

static int parse_name(const struct pta_pmus *pmus, const char *name, size_t core,
                      struct pta_spelled_event *event, struct pta_error *error)
{
    if (set_generic(pmus, name, core, event))
        return 0;
    for (size_t i = 0; i < pmus->core_count; i++) {
        struct pta_spelled_event other = *event;
        event->is_per_core_type |=
            pta_event_of_pmu(pmus, pmus->cores[i], name, i == core ? event : &other);
    }
    /* One list of events serves a fleet, in which not every machine has these. */
    if (event->is_per_core_type || strcmp(name, "slots") == 0 || strncmp(name, "topdown-", 8) == 0)
        return 0;
    pta_fail(error, EINVAL,
             "valid values: cycles, instructions, branches, branch-misses, cache-references, "
             "cache-misses, ref-cycles, cache events like LLC-load-misses, topdown, rHEX, "
             "PMU/NAME/ or PMU/TERM=VALUE,.../; PMUs here:",
             "there is no event '%s'", event->name);
    return suggest(error, pmus->folder, pmus);
}

static int refuse_term(const struct pta_pmus *pmus, const char *term, bool has_value,
                       const struct pta_spelled_event *event, struct pta_error *error)
{
    char folder[FOLDER_SIZE];
    pta_fail(error, EINVAL, "valid values:", "the PMU %s has no %s '%s'", event->pmu,
             has_value ? "term" : "event", term);
    return suggest(error, folder_of(folder, pmus, event->pmu, has_value ? "/format" : "/events"),
                   NULL);
}

static int parse_terms(const struct pta_pmus *pmus, const char *pmu, char *terms,
                       struct pta_spelled_event *event, struct pta_error *error)
{
    char folder[FOLDER_SIZE];
    folder_of(folder, pmus, pmu, "");
    set_pmu(pmus, pmu, event);
    int core = pta_pmus_core(pmus, pmu);
    if (core >= 0 && set_generic(pmus, terms, (size_t)core, event) &&
        event->encoding.type != PERF_TYPE_SOFTWARE) {
        event->is_per_core_type = false;
        return 0;
    }
    event->encoding.config[0] = 0;
    set_pmu(pmus, pmu, event);
    for (char *value; (value = strsep(&terms, ","));) {
        const char *term = strsep(&value, "=");
        int result = 0;
        if (value && *value && strcmp(term, "name") == 0)
            snprintf(event->name, sizeof event->name, "%s", value);
        else if (value || !set_listed_event(folder, term, event))
            result = set_term(folder, term, value ? value : "1", event, error);
        if (result < 0)
            return result == -ENOENT ? refuse_term(pmus, term, value, event, error) : result;
    }
    return 0;
}

static int parse_of_pmu(const struct pta_pmus *pmus, const char *pmu, char *terms,
                        struct pta_spelled_event *event, struct pta_error *error)
{
    if (is_counting_pmu(pmus, pmu))
        return parse_terms(pmus, pmu, terms, event, error);
    for (size_t i = 0; i < PTA_COUNT(core_pmus); i++)
        if (strcmp(pmu, core_pmus[i]) == 0)
            return 0;
    pta_fail(error, EINVAL, "valid values:", "there is no PMU '%s' that counts", pmu);
    return suggest(error, pmus->folder, pmus);
}

int pta_event_parse(const struct pta_pmus *pmus, const char *spelling, size_t core,
                    struct pta_spelled_event *event, struct pta_error *error)
{
    *event = (struct pta_spelled_event){ .scale = 1 };
    char text[2 * PTA_EVENT_NAME_SIZE] = "", *rest = text;
    if (strlen(spelling) >= (strstr(spelling, "name=") ? sizeof text : sizeof event->name))
        return pta_fail(error, EINVAL, "spell it in under 96 characters, or 192 with name=",
                        "the event '%.40s...' is too long", spelling);
    snprintf(event->name, sizeof event->name, "%.*s", PTA_EVENT_NAME_SIZE - 1, spelling);
    for (size_t i = 0; spelling[i]; i++) {
        if (spelling[i] <= ' ' || spelling[i] > '~')
            return pta_fail(error, EINVAL, "spell events in printable ASCII",
                            "an event holds the byte %#x", (unsigned char)spelling[i]);
        text[i] = (char)(spelling[i] | (spelling[i] >= 'A' && spelling[i] <= 'Z') << 5);
    }

    bool has_pmu = strchr(text, '/');
    const char *first = strsep(&rest, has_pmu ? "/" : ":");
    char *terms = has_pmu ? strsep(&rest, "/") : NULL;
    if (has_pmu && !rest)
        return pta_fail(error, EINVAL, "write PMU/NAME/ or PMU/TERM=VALUE,.../",
                        "the event '%s' lacks its closing /", spelling);
    int result = has_pmu ? parse_of_pmu(pmus, first, terms, event, error)
                         : parse_name(pmus, first, core, event, error);
    const char *modifiers = rest ? rest + (*rest == ':') : "";
    if (result == 0 && modifiers[strspn(modifiers, "uk")])
        return pta_fail(error, EINVAL, "valid values: u for user code, k for the kernel",
                        "the modifier of '%s' is not valid", spelling);
    event->encoding.exclude_user = *modifiers && !strchr(modifiers, 'u');
    event->encoding.exclude_kernel = *modifiers && !strchr(modifiers, 'k');
    return result;
}
