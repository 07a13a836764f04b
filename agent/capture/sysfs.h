/* The kernel's one-line files, in /sys and /proc. Any thread. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define PTA_PMU_FOLDER "/sys/bus/event_source/devices"

/* FOLDER/NAME without its last newline. False, with "", if it can't be read. */
bool pta_sysfs_text(const char *folder, const char *name, char *text, size_t size);
long pta_sysfs_number(const char *folder, const char *name, int base, long absent);

/* Where a term of a PMU's format/ folder goes in a perf_event_attr. */
struct pta_pmu_term {
    unsigned word; /* 0 for config, 1 for config1, and so on */
    uint64_t mask; /* 0 if the PMU has no such term */
};

struct pta_pmu_term pta_pmu_term_read(const char *pmu_folder, const char *name);
/* The bits of `value` spread over the term's mask; false if it doesn't fit. */
bool pta_pmu_term_place(struct pta_pmu_term term, uint64_t value, uint64_t *bits);
