/* A report's functions as rows of figures, in order. Threads: as the report. */
#pragma once

#include "exporters/formats.h"

/* In the order of pta_sort_names, where "name" comes after them. */
enum pta_figure {
    PTA_FIGURE_SELF,
    PTA_FIGURE_TOTAL,
    PTA_FIGURE_CALLS,
    PTA_FIGURE_P50,
    PTA_FIGURE_P99,
    PTA_FIGURE_MAX,
    PTA_FIGURE_CPU_SELF,
    PTA_FIGURE_CPU_TOTAL,
    PTA_FIGURE_CUT_CALLS,
    PTA_FIGURE_KERNEL,
};

/* Whether this source can know such figures at all. */
bool pta_figure_is_recorded(const struct pta_origin *origin, enum pta_figure figure);
/* False where it is unknown. */
bool pta_figure_of(const struct pta_report *report, const struct pta_function_stats *stats,
                   enum pta_figure figure, uint64_t *value);

struct pta_row {
    const struct pta_function_stats *stats;
    const char *name, *module;
    uint64_t keys[3];
};

struct pta_rows {
    struct pta_row *items; /* the caller frees it */
    size_t count;
};

/* Sorted and cut as the export asks. False if memory is short. */
bool pta_rows_of(const struct pta_export *input, struct pta_rows *rows);
