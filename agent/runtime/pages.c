#include "agent/runtime/pages.h"

#include <errno.h>
#include <linux/mman.h>
#include <string.h>
#include <sys/mman.h>

#define GROWTH_STEP (256 * PTA_KIB)

static size_t page_of(const struct pta_pages *pages, const char *address)
{
    return (size_t)(address - pages->start) / PTA_PAGE;
}

static bool is_held(const struct pta_pages *pages, size_t page)
{
    return pages->held[page / 64] >> page % 64 & 1;
}

/* How many of the pages that the range touches are not held. */
static size_t count_missing(const struct pta_pages *pages, const char *from, size_t size)
{
    size_t missing = 0;
    for (size_t page = page_of(pages, from); page <= page_of(pages, from + size - 1); page++)
        missing += !is_held(pages, page);
    return missing;
}

static bool make_accessible(struct pta_pages *pages, const char *until)
{
    if (until <= pages->accessible_end)
        return true;
    size_t size = pta_min(pta_page_up((size_t)(until - pages->accessible_end)) + GROWTH_STEP,
                          (size_t)(pages->end - pages->accessible_end));
    if (mprotect(pages->accessible_end, size, PROT_READ | PROT_WRITE) != 0)
        return false;
    pages->accessible_end += size;
    return true;
}

int pta_pages_open(struct pta_pages *pages, size_t limit_bytes)
{
    /* Addresses are cheap, and with some to spare, holes don't count against the limit. */
    size_t size = pta_page_up(2 * limit_bytes), map_size = pta_page_up(size / PTA_PAGE / 8 + 8);
    char *base =
        mmap(NULL, map_size + size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (base == MAP_FAILED)
        return -errno;
    *pages = (struct pta_pages){ .start = base + map_size,
                                 .end = base + map_size + size,
                                 .accessible_end = base,
                                 .held = (uint64_t *)base,
                                 .limit_bytes = limit_bytes };
    madvise(base, map_size + size, MADV_DONTFORK);
    madvise(base, map_size + size, MADV_NOHUGEPAGE);
    if (make_accessible(pages, pages->start))
        return 0;
    pta_pages_close(pages);
    return -ENOMEM;
}

bool pta_pages_afford(struct pta_pages *pages, const char *from, size_t size)
{
    return size <= (size_t)(pages->end - from) &&
           pages->held_bytes + count_missing(pages, from, size) * PTA_PAGE <= pages->limit_bytes &&
           make_accessible(pages, from + size);
}

void pta_pages_hold(struct pta_pages *pages, const char *from, size_t size)
{
    for (size_t page = page_of(pages, from); page <= page_of(pages, from + size - 1); page++) {
        pages->held_bytes += is_held(pages, page) ? 0 : PTA_PAGE;
        pages->held[page / 64] |= UINT64_C(1) << page % 64;
    }
}

void pta_pages_zero(struct pta_pages *pages, char *from, size_t size)
{
    for (size_t part; size > 0; from += part, size -= part) {
        part = pta_min(size, PTA_PAGE - (uintptr_t)from % PTA_PAGE);
        if (is_held(pages, page_of(pages, from)))
            memset(from, 0, part);
    }
}

void pta_pages_release(struct pta_pages *pages, char *from, const char *to)
{
    from = (char *)pta_page_up((uintptr_t)from);
    size_t size = pta_since(pta_page_down((uintptr_t)to), (uintptr_t)from);
    size_t held = size ? size - count_missing(pages, from, size) * PTA_PAGE : 0;
    /* The second form is for a host that has called mlockall. */
    if (!held || (madvise(from, size, MADV_DONTNEED) && madvise(from, size, MADV_DONTNEED_LOCKED)))
        return;
    for (size_t page = page_of(pages, from); page < page_of(pages, from + size); page++)
        pages->held[page / 64] &= ~(UINT64_C(1) << page % 64);
    pages->held_bytes -= held;
}

void pta_pages_close(struct pta_pages *pages)
{
    munmap(pages->held, (size_t)(pages->end - (char *)pages->held));
    *pages = (struct pta_pages){ 0 };
}
