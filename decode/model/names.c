/* The words that stand for the model's enumerations in every format. */
#include "decode/model/events.h"
#include "decode/model/totals.h"

const struct pta_total_info pta_total_info[PTA_TOTAL_COUNT] = {
#define ROW(identifier, name, group, help) { name, PTA_GROUP_##group, help },
    PTA_TOTALS(ROW)
#undef ROW
};

const char *const pta_gap_names[PTA_GAP_COUNT] = {
    [PTA_GAP_UNTRACED] = "untraced",
    [PTA_GAP_OVERFLOW] = "overflow",
    [PTA_GAP_DECODE_ERROR] = "decode_error",
    [PTA_GAP_MISSING_CODE] = "missing_code",
    [PTA_GAP_KERNEL] = "kernel",
    [PTA_GAP_LOST] = "lost",
    [PTA_GAP_STACK_SWITCH] = "stack_switch",
    [PTA_GAP_OLDER] = "older",
};

const char *const pta_source_names[] = { "none", "intel_pt", "perf", "timer", NULL };

const char *const pta_conversion_names[] = { "none", "perf_page", "calibrated", "nominal", NULL };
