/* A reserved range of addresses that knows which of its pages are in use, and stays under a limit
 * on those. A forked child doesn't inherit it.
 *
 * Threads: one at a time. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "decode/base/util.h"

#define PTA_PAGE ((uintptr_t)4096)

struct pta_pages {
    char *start, *end;
    char *accessible_end; /* beyond it is PROT_NONE, which mlockall doesn't fill */
    uint64_t *held;       /* a bit a page, in front of `start`; a page not held reads as zero */
    size_t held_bytes, limit_bytes;
};

static inline uintptr_t pta_page_down(uintptr_t address)
{
    return address & ~(PTA_PAGE - 1);
}

static inline uintptr_t pta_page_up(uintptr_t address)
{
    return pta_page_down(address + PTA_PAGE - 1);
}

int pta_pages_open(struct pta_pages *pages, size_t limit_bytes);
/* Whether the pages that the range touches can all be held. */
bool pta_pages_afford(struct pta_pages *pages, const char *from, size_t size);
/* Only after pta_pages_afford agreed. */
void pta_pages_hold(struct pta_pages *pages, const char *from, size_t size);
/* Zeroes a range, without touching the pages that aren't held. */
void pta_pages_zero(struct pta_pages *pages, char *from, size_t size);
/* Gives the pages wholly inside the range back to the kernel. */
void pta_pages_release(struct pta_pages *pages, char *from, const char *to);
void pta_pages_close(struct pta_pages *pages);
