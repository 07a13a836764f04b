#include "agent/counters/topdown.h"

#include <stdio.h>

#include "decode/base/util.h"

enum {
    SLOTS_CONFIG = 0x0400,
    FIRST_METRIC_UMASK = 0x80,
    LAST_METRIC_UMASK = 0x87
};

enum {
    RETIRING,
    BAD_SPECULATION,
    FRONTEND,
    BACKEND
};

enum {
    TOTAL,
    RETIRED,
    FETCH_BUBBLES,
    ISSUED,
    RECOVERY_BUBBLES
};

const char *const pta_topdown_names[] = {
    "retiring",         "bad_speculation",  "frontend_bound",     "backend_bound",
    "heavy_operations", "light_operations", "branch_mispredicts", "machine_clears",
    "fetch_latency",    "fetch_bandwidth",  "memory_bound",       "core_bound",
};

static const struct {
    size_t needed;
    const char *names[PTA_TOPDOWN_INPUTS];
} methods[] = {
    [PTA_TOPDOWN_METRICS] = { 5,
                              { "slots", "topdown-retiring", "topdown-bad-spec", "topdown-fe-bound",
                                "topdown-be-bound", "topdown-heavy-ops", "topdown-br-mispredict",
                                "topdown-fetch-lat", "topdown-mem-bound" } },
    [PTA_TOPDOWN_ATOM] = { 4,
                           { "topdown-retiring", "topdown-bad-spec", "topdown-fe-bound",
                             "topdown-be-bound" } },
    [PTA_TOPDOWN_BUBBLES] = { 5,
                              { "topdown-total-slots", "topdown-slots-retired",
                                "topdown-fetch-bubbles", "topdown-slots-issued",
                                "topdown-recovery-bubbles" } },
};

void pta_topdown_find(const struct pta_pmus *pmus, const char *pmu,
                      struct pta_topdown_recipe *recipe)
{
    for (size_t method = 0; method < PTA_COUNT(methods); method++) {
        *recipe = (struct pta_topdown_recipe){ .method = (enum pta_topdown_method)method };
        for (; recipe->count < PTA_TOPDOWN_INPUTS; recipe->count++) {
            const char *name = methods[method].names[recipe->count];
            struct pta_spelled_event *input = &recipe->inputs[recipe->count];
            if (!name || !pta_event_of_pmu(pmus, pmu, name, input))
                break;
            snprintf(input->name, sizeof input->name, "%s/%s/", pmu, name);
        }
        if (recipe->count >= methods[method].needed)
            return;
    }
    recipe->count = 0;
}

enum pta_topdown_role pta_topdown_role(const struct pta_topdown_recipe *recipe,
                                       const struct pta_encoding *encoding)
{
    uint64_t code = encoding->config[0] & 0xffff, umask = code >> 8;
    if (!recipe->count || recipe->method != PTA_TOPDOWN_METRICS ||
        encoding->type != recipe->inputs[0].encoding.type || code & 0xff)
        return PTA_ORDINARY_EVENT;
    if (code == SLOTS_CONFIG)
        return PTA_SLOTS_EVENT;
    return umask >= FIRST_METRIC_UMASK && umask <= LAST_METRIC_UMASK ? PTA_METRIC_EVENT
                                                                     : PTA_ORDINARY_EVENT;
}

/* Rounding and multiplexing can put a part outside its whole. */
static double within(double part, double whole)
{
    return part < 0 ? 0 : part > whole ? whole : part;
}

static void share_bubbles(const double *slots, double *shares)
{
    double wasted = slots[ISSUED] - slots[RETIRED] + slots[RECOVERY_BUBBLES];
    shares[RETIRING] = within(slots[RETIRED] / slots[TOTAL], 1);
    double rest = 1 - shares[RETIRING];
    rest -= shares[FRONTEND] = within(slots[FETCH_BUBBLES] / slots[TOTAL], rest);
    rest -= shares[BAD_SPECULATION] = within(wasted / slots[TOTAL], rest);
    shares[BACKEND] = rest;
}

bool pta_topdown_compute(const struct pta_topdown_recipe *recipe, const double *counts,
                         size_t count, struct pta_topdown *topdown)
{
    double slots[PTA_TOPDOWN_INPUTS] = { 0 }, *shares = topdown->shares;
    for (size_t i = 0; i < count; i++)
        slots[i] = counts[i] * recipe->inputs[i].scale;
    bool is_atom = recipe->method == PTA_TOPDOWN_ATOM;
    topdown->slots = is_atom ? slots[0] + slots[1] + slots[2] + slots[3] : slots[TOTAL];
    topdown->count = count == PTA_TOPDOWN_INPUTS ? PTA_TOPDOWN_CATEGORIES : PTA_TOPDOWN_LEVEL1;
    if (count < methods[recipe->method].needed || topdown->slots <= 0)
        return false;
    if (recipe->method == PTA_TOPDOWN_BUBBLES) {
        share_bubbles(slots, shares);
        return true;
    }
    const double *level1 = is_atom ? slots : slots + 1, *level2 = level1 + PTA_TOPDOWN_LEVEL1;
    for (size_t i = 0; i < PTA_TOPDOWN_LEVEL1; i++) {
        double *parts = &shares[PTA_TOPDOWN_LEVEL1 + 2 * i];
        shares[i] = within(level1[i] / topdown->slots, 1);
        parts[0] = within(level2[i] / topdown->slots, shares[i]);
        parts[1] = shares[i] - parts[0];
    }
    return true;
}
