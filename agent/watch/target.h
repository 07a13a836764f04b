/* Where to put the breakpoints that time a function. Threads: the one that uses the space. */
#pragma once

#include "decode/symbols/lookup.h"

/* What x86 offers each thread. */
#define PTA_BREAKPOINTS 4

struct pta_watch_target {
    uint32_t function; /* in the catalog */
    uint64_t entry;
    unsigned exit_count; /* breakpoints besides the entry's */
    uint64_t exits[PTA_BREAKPOINTS - 1];
    /* It leaves by a tail call, or by more returns than there are breakpoints. So `exits` is
     * unset, and each thread learns the places that its calls return to. */
    bool by_return_address;
    bool loops_to_entry; /* so a second hit on the entry need not be a new call */
};

/* Uses at most `breakpoints`, which is 2 or more. */
void pta_watch_target_of(struct pta_space *space, const struct pta_match *match,
                         unsigned breakpoints, struct pta_watch_target *target);
