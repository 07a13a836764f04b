#include "agent/counters/names.h"

#include <linux/perf_event.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "decode/base/util.h"

// clang-format off
#define SOFTWARE(id) PERF_TYPE_SOFTWARE, PERF_COUNT_SW_##id
#define HARDWARE(id) PERF_TYPE_HARDWARE, PERF_COUNT_HW_##id
// clang-format on

static const struct {
    const char *name, *alias;
    uint32_t type, config;
} events[] = {
    [PTA_TASK_CLOCK] = { "task-clock", "", SOFTWARE(TASK_CLOCK) },
    [PTA_CPU_CLOCK] = { "cpu-clock", "", SOFTWARE(CPU_CLOCK) },
    [PTA_CONTEXT_SWITCHES] = { "context-switches", "cs", SOFTWARE(CONTEXT_SWITCHES) },
    [PTA_MIGRATIONS] = { "cpu-migrations", "migrations", SOFTWARE(CPU_MIGRATIONS) },
    [PTA_PAGE_FAULTS] = { "page-faults", "faults", SOFTWARE(PAGE_FAULTS) },
    [PTA_MINOR_FAULTS] = { "minor-faults", "", SOFTWARE(PAGE_FAULTS_MIN) },
    [PTA_MAJOR_FAULTS] = { "major-faults", "", SOFTWARE(PAGE_FAULTS_MAJ) },
    { "alignment-faults", "", SOFTWARE(ALIGNMENT_FAULTS) },
    { "emulation-faults", "", SOFTWARE(EMULATION_FAULTS) },
    { "cycles", "cpu-cycles", HARDWARE(CPU_CYCLES) },
    { "instructions", "", HARDWARE(INSTRUCTIONS) },
    { "cache-references", "", HARDWARE(CACHE_REFERENCES) },
    { "cache-misses", "", HARDWARE(CACHE_MISSES) },
    { "branches", "branch-instructions", HARDWARE(BRANCH_INSTRUCTIONS) },
    { "branch-misses", "", HARDWARE(BRANCH_MISSES) },
    { "bus-cycles", "", HARDWARE(BUS_CYCLES) },
    { "stalled-cycles-frontend", "idle-cycles-frontend", HARDWARE(STALLED_CYCLES_FRONTEND) },
    { "stalled-cycles-backend", "idle-cycles-backend", HARDWARE(STALLED_CYCLES_BACKEND) },
    { "ref-cycles", "", HARDWARE(REF_CPU_CYCLES) },
};

static int find(const char *name)
{
    for (int i = 0; *name && i < (int)PTA_COUNT(events); i++)
        if (strcasecmp(name, events[i].name) == 0 || strcasecmp(name, events[i].alias) == 0)
            return i;
    return -1;
}

const char *pta_basic_name(enum pta_basic basic)
{
    return events[basic].name;
}

int pta_basic_find(const char *name)
{
    int index = find(name);
    return index < PTA_BASIC_COUNT ? index : -1;
}

/* The lists are in the order of the kernel's numbers; results alternate between access and miss. */
static bool find_cache_event(const char *name, uint64_t *config)
{
    static const char *const caches[] = { "L1-dcache", "L1-icache", "LLC", "dTLB",
                                          "iTLB",      "branch",    "node" };
    static const char *const results[] = { "loads",        "load-misses", "stores",
                                           "store-misses", "prefetches",  "prefetch-misses" };
    for (size_t cache = 0; cache < PTA_COUNT(caches); cache++) {
        for (size_t result = 0; result < PTA_COUNT(results); result++) {
            char spelling[32];
            snprintf(spelling, sizeof spelling, "%s-%s", caches[cache], results[result]);
            if (strcasecmp(name, spelling) == 0) {
                *config = cache | result / 2 << 8 | result % 2 << 16;
                return true;
            }
        }
    }
    return false;
}

static bool read_raw_event(const char *name, uint64_t *config)
{
    if (*name != 'r' && *name != 'R')
        return false;
    const char *digits = name + (strncasecmp(name + 1, "0x", 2) == 0 ? 3 : 1);
    size_t count = strspn(digits, "0123456789abcdefABCDEF");
    if (!count || count > 16 || digits[count])
        return false;
    *config = strtoull(digits, NULL, 16);
    return true;
}

bool pta_generic_event(const char *name, struct pta_encoding *encoding)
{
    int index = find(name);
    if (index >= 0) {
        encoding->type = events[index].type;
        encoding->config[0] = events[index].config;
    } else if (find_cache_event(name, encoding->config)) {
        encoding->type = PERF_TYPE_HW_CACHE;
    } else if (read_raw_event(name, encoding->config)) {
        encoding->type = PERF_TYPE_RAW;
    } else {
        return false;
    }
    return true;
}
