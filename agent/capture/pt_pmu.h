/* What this CPU's Intel PT can do, and settings turned into an event's config. Any thread. */
#pragma once

#include "agent/capture/sysfs.h"
#include "agent/settings/settings.h"
#include "decode/pt/config.h"

#define PTA_PT_FOLDER PTA_PMU_FOLDER "/intel_pt"

enum pta_pt_term {
    PTA_TERM_PT,
    PTA_TERM_BRANCH,
    PTA_TERM_TSC,
    PTA_TERM_MTC,
    PTA_TERM_MTC_PERIOD,
    PTA_TERM_CYC,
    PTA_TERM_CYC_THRESHOLD,
    PTA_TERM_PSB_PERIOD,
    PTA_TERM_COUNT
};

struct pta_pt_pmu {
    uint32_t type;
    struct pta_pmu_term terms[PTA_TERM_COUNT];
    /* Bit n is set if n is valid; 0 if the CPU lacks the feature. */
    uint32_t psb_periods, mtc_periods, cyc_thresholds;
    uint32_t address_ranges;  /* for filters */
    struct pta_pt_config cpu; /* the fields that describe the CPU */
};

/* One way to record, and to decode what is recorded. */
struct pta_pt_setup {
    uint32_t type;
    uint64_t config; /* perf_event_attr.config */
    unsigned psb_period;
    enum pta_timing timing; /* never AUTO */
    struct pta_pt_config decoding;
};

/* `folder` is PTA_PT_FOLDER. -ENODEV if the machine has no Intel PT. */
int pta_pt_pmu_read(struct pta_pt_pmu *pmu, const char *folder, struct pta_error *error);
/* -EINVAL, listing the valid values, for a setting that this CPU doesn't allow. */
int pta_pt_pmu_configure(const struct pta_pt_pmu *pmu, const struct pta_trace_settings *settings,
                         struct pta_pt_setup *setup, struct pta_error *error);
