/* Mappings over time, and the eras between replacements. Zero is empty. Threads: as the space. */
#pragma once

#include "decode/symbols/space.h"

struct pta_placement {
    uint64_t start, end, file_offset;
    uint64_t tsc;
    uint64_t repeats[7];       /* the latest times when it was reported again, newest first */
    uint64_t order;            /* of arrival, which decides between equal times */
    uint64_t reach;            /* the highest end up to here in the array */
    struct pta_module *module; /* NULL for generated code */
    uint32_t image;            /* 0 until it is needed */
    bool is_main, is_joined;
};

struct pta_era {
    uint64_t tsc, number;
};

struct pta_timeline {
    PTA_ARRAY(struct pta_placement) placements; /* by start */
    PTA_ARRAY(struct pta_era) eras;             /* by time; before the first is era 0 */
    uint64_t arrivals, last_era;
    size_t generated_count;
};

/* The placement that shows at an address, or NULL. Fills the region's bounds and times. */
struct pta_placement *pta_timeline_find(const struct pta_timeline *timeline, uint64_t address,
                                        uint64_t tsc, struct pta_region *region);
/* The timeline becomes a user of the module. */
int pta_timeline_add(struct pta_timeline *timeline, const struct pta_placement *placement);
/* Whether newer placements cover all of it at that time. */
bool pta_timeline_hides(const struct pta_timeline *timeline, const struct pta_placement *placement,
                        uint64_t tsc);
uint64_t pta_timeline_era(const struct pta_timeline *timeline, uint64_t tsc, uint64_t *end_tsc);
void pta_timeline_forget(struct pta_timeline *timeline, uint64_t tsc);
void pta_timeline_free(struct pta_timeline *timeline);
