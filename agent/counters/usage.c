#include "agent/counters/usage.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "agent/capture/sysfs.h"
#include "decode/base/now.h"

/* How many spaces lie between the name and these fields of `stat`, and between the two. */
enum {
    SPACES_TO_MINOR_FAULTS = 8,
    SPACES_TO_MAJOR_FAULTS = 2
};

static void set(struct pta_usage *usage, enum pta_basic basic, uint64_t value)
{
    usage->values[basic] = value;
    usage->known |= 1U << basic;
}

static void set_faults(struct pta_usage *usage, uint64_t minor, uint64_t major)
{
    set(usage, PTA_MINOR_FAULTS, minor);
    set(usage, PTA_MAJOR_FAULTS, major);
    set(usage, PTA_PAGE_FAULTS, minor + major);
}

void pta_usage_set_clock(struct pta_usage *usage, uint64_t cpu_ns)
{
    set(usage, PTA_TASK_CLOCK, cpu_ns);
    set(usage, PTA_CPU_CLOCK, cpu_ns);
}

static const char *skip_spaces(const char *text, int count)
{
    while (text && count-- > 0)
        text = strchr(text + 1, ' ');
    return text;
}

static void parse_stat(struct pta_usage *usage, const char *text, char *name)
{
    const char *start = strchr(text, '('), *end = strrchr(text, ')');
    const char *minor = skip_spaces(end, SPACES_TO_MINOR_FAULTS);
    const char *major = skip_spaces(minor, SPACES_TO_MAJOR_FAULTS);
    if (!start || !major)
        return;
    snprintf(name, PTA_THREAD_NAME_SIZE, "%.*s", (int)(end - start - 1), start + 1);
    set_faults(usage, strtoull(minor, NULL, 10), strtoull(major, NULL, 10));
}

/* From a line "key : value". */
static bool find_number(const char *text, const char *key, uint64_t *value)
{
    const char *line = strstr(text, key), *colon = line ? strchr(line, ':') : NULL;
    if (colon)
        *value = strtoull(colon + 1, NULL, 10);
    return colon;
}

void pta_usage_read_thread(struct pta_usage *usage, pid_t tid,
                           char name[static PTA_THREAD_NAME_SIZE])
{
    char folder[48], text[8192];
    snprintf(folder, sizeof folder, "/proc/self/task/%d", tid);
    if (!pta_sysfs_text(folder, "stat", text, sizeof text))
        return;
    parse_stat(usage, text, name);

    /* Both files begin with the thread's name, which is too short to pass for these keys. */
    uint64_t first, second;
    if (pta_sysfs_text(folder, "sched", text, sizeof text) &&
        find_number(text, "\nse.nr_migrations ", &first) &&
        find_number(text, "\nnr_switches     ", &second)) {
        set(usage, PTA_MIGRATIONS, first);
        set(usage, PTA_CONTEXT_SWITCHES, second);
    } else if (pta_sysfs_text(folder, "status", text, sizeof text) &&
               find_number(text, "\nvoluntary_ctxt_switches", &first) &&
               find_number(text, "\nnonvoluntary_ctxt_switches", &second)) {
        set(usage, PTA_CONTEXT_SWITCHES, first + second);
    }
}

void pta_usage_read_process(struct pta_usage *usage)
{
    struct rusage totals;
    pta_usage_set_clock(usage, pta_clock_ns(CLOCK_PROCESS_CPUTIME_ID));
    if (getrusage(RUSAGE_SELF, &totals) != 0)
        return;
    set(usage, PTA_CONTEXT_SWITCHES, (uint64_t)(totals.ru_nvcsw + totals.ru_nivcsw));
    set_faults(usage, (uint64_t)totals.ru_minflt, (uint64_t)totals.ru_majflt);
}
