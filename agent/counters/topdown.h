/* Top-down analysis: which events a core needs, and the arithmetic. Any thread. */
#pragma once

#include "agent/counters/spelling.h"

#define PTA_TOPDOWN_INPUTS 9
#define PTA_TOPDOWN_LEVEL1 4
#define PTA_TOPDOWN_CATEGORIES 12

enum pta_topdown_method {
    PTA_TOPDOWN_METRICS, /* Ice Lake on: `slots` leads four or eight metric events */
    PTA_TOPDOWN_ATOM,    /* an ordinary event for each category */
    PTA_TOPDOWN_BUBBLES, /* before Ice Lake: five ordinary events */
};

enum pta_topdown_role {
    PTA_ORDINARY_EVENT,
    PTA_SLOTS_EVENT,
    PTA_METRIC_EVENT,
};

/* What one core type needs. `count` is 0 if it has no top-down events. */
struct pta_topdown_recipe {
    enum pta_topdown_method method;
    size_t count;
    struct pta_spelled_event inputs[PTA_TOPDOWN_INPUTS];
};

/* Level 1 first. Each of those is followed, at 4 + 2 * i, by its two parts. */
extern const char *const pta_topdown_names[PTA_TOPDOWN_CATEGORIES];

struct pta_topdown {
    double slots;
    size_t count; /* of categories: 4, or 12 with level 2 */
    double shares[PTA_TOPDOWN_CATEGORIES];
};

void pta_topdown_find(const struct pta_pmus *pmus, const char *pmu,
                      struct pta_topdown_recipe *recipe);
/* By encoding alone: many ordinary events have `slots` or `topdown` in their names. */
enum pta_topdown_role pta_topdown_role(const struct pta_topdown_recipe *recipe,
                                       const struct pta_encoding *encoding);
/* From the unscaled counts of the recipe's first `count` inputs; false if they are too few. */
bool pta_topdown_compute(const struct pta_topdown_recipe *recipe, const double *counts,
                         size_t count, struct pta_topdown *topdown);
