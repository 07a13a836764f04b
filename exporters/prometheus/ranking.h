/* Counters for the hottest few of any number of functions. Plain data without pointers; zero is
 * empty.
 *
 * A function that loses its place keeps its counts out of sight, so that it carries on from them
 * if it returns. They are not moved to `other`, whose rate would jump.
 *
 * Threads: one at a time. */
#pragma once

#include <stdint.h>

#define PTA_RANKING_ROWS 512
#define PTA_RANKING_PLACES 100
#define PTA_RANKING_VALUES 12

struct pta_ranking_row {
    uint64_t key;   /* a hash of the names; 0 marks a free row */
    uint64_t heat;  /* recent weight */
    uint64_t place; /* from 1; 0 while not shown */
    uint64_t values[PTA_RANKING_VALUES];
};

struct pta_ranking_place {
    uint32_t row;
    char labels[380]; /* function="parse",module="server" */
};

struct pta_ranking {
    uint32_t place_count;
    uint64_t hottest; /* the greatest heat at the last cooling */
    uint64_t other[PTA_RANKING_VALUES];
    struct pta_ranking_place places[PTA_RANKING_PLACES];
    struct pta_ranking_row rows[PTA_RANKING_ROWS];
};

/* Where to count a function that gained `heat`: its own values if it has or now wins one of
 * `places` places, and otherwise `other`. */
uint64_t *pta_ranking_values(struct pta_ranking *ranking, uint32_t places, const char *function,
                             const char *module, uint64_t heat);
/* Lets old weight fade; called once for each second that passes. */
void pta_ranking_cool(struct pta_ranking *ranking);
/* Drops places that don't agree with their rows. */
void pta_ranking_repair(struct pta_ranking *ranking);
