/* The CPUs that the model can pose as. Used with and without libc. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* The numbers in sysfs `type` files. The first core PMU has PERF_TYPE_RAW. */
enum {
    PMU_TYPE_ATOM = 10,
    PMU_TYPE_PT = 11,
};

/* The bits of an intel_pt event's config. */
enum {
    PT_PT = 0,
    PT_CYC = 1,
    PT_PWR_EVT = 4,
    PT_FUP_ON_PTW = 5,
    PT_MTC = 9,
    PT_TSC = 10,
    PT_NORETCOMP = 11,
    PT_PTW = 12,
    PT_BRANCH = 13,
    PT_MTC_PERIOD = 14,
    PT_CYC_THRESH = 19,
    PT_PSB_PERIOD = 24,
    PT_EVENT = 31,
    PT_NOTNT = 55,
};

/* Legal but less common ways to write a trace. */
enum quirk {
    QUIRK_DEFERRED_TIPS = 1 << 0,
    QUIRK_LONG_TNT = 1 << 1,
    QUIRK_PADDING = 1 << 2,
    QUIRK_WIDE_IPS = 1 << 3,
    QUIRK_BDM70 = 1 << 4,
    QUIRK_MTC_DROPS = 1 << 5,
    QUIRK_TIME_STEPS = 1 << 6,
    QUIRK_RETURNS_ACROSS_GAPS = 1 << 7,
    QUIRK_SKL014 = 1 << 8,
};

enum core_kind {
    CORE_NONE,
    CORE_SKYLAKE,     /* top-down by ordinary events */
    CORE_SKYLAKE_SMT, /* the same, counting both siblings */
    CORE_GOLDEN_COVE, /* slots and metric events */
    CORE_GRACEMONT,   /* the metric events' names on ordinary events */
};

struct profile {
    const char *name;
    uint8_t model, stepping; /* of family 6 */
    uint8_t nonturbo_ratio;
    uint32_t tsc_ticks, crystal_ticks; /* the ratio of CPUID leaf 0x15 */
    uint32_t mtc_periods, psb_periods, cycle_thresholds;
    uint32_t address_ranges;
    bool ptwrite;
    bool first_generation; /* single-entry ToPA, and a kernel with few caps files */
    uint32_t quirks;
    enum core_kind cores[2]; /* a second kind makes it hybrid */
};

/* The first is the default; a NULL name ends the table. */
extern const struct profile profiles[];
