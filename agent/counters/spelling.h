/* One event as perf spells it, resolved through sysfs. Any thread. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "decode/base/error.h"

#define PTA_EVENT_NAME_SIZE 96
#define PTA_PMU_NAME_SIZE 40
#define PTA_MAX_CORE_PMUS 3

/* What the kernel accounts for every thread without being asked. */
enum pta_basic {
    PTA_TASK_CLOCK,
    PTA_CPU_CLOCK,
    PTA_CONTEXT_SWITCHES,
    PTA_MIGRATIONS,
    PTA_PAGE_FAULTS,
    PTA_MINOR_FAULTS,
    PTA_MAJOR_FAULTS,
    PTA_BASIC_COUNT
};

struct pta_pmus {
    const char *folder;
    const char *cores[PTA_MAX_CORE_PMUS]; /* "cpu", or one for each core type */
    size_t core_count;
};

struct pta_encoding {
    uint32_t type;
    bool exclude_user, exclude_kernel;
    uint64_t config[3];
};

struct pta_spelled_event {
    char name[PTA_EVENT_NAME_SIZE];
    char pmu[PTA_PMU_NAME_SIZE]; /* "" where this machine has none for it */
    struct pta_encoding encoding;
    double scale;
    bool is_per_core_type; /* the spelling names no PMU, and means each core type's */
};

void pta_pmus_find(struct pta_pmus *pmus, const char *folder);
/* The index in `cores`, or -1. */
int pta_pmus_core(const struct pta_pmus *pmus, const char *pmu);

const char *pta_basic_name(enum pta_basic basic);
/* The basic counter that this is a name of, or -1. */
int pta_basic_find(const char *name);

/* `core` says which core type an event without a PMU is wanted for. -EINVAL lists what is valid. */
int pta_event_parse(const struct pta_pmus *pmus, const char *spelling, size_t core,
                    struct pta_spelled_event *event, struct pta_error *error);
/* The event that a PMU lists under `name`; false if it has none. */
bool pta_event_of_pmu(const struct pta_pmus *pmus, const char *pmu, const char *name,
                      struct pta_spelled_event *event);
/* Whether both count the same, modifiers aside. */
bool pta_same_event(const struct pta_encoding *a, const struct pta_encoding *b);
