/* The text of PTAGENT_WATCH. Any thread; needs only libc. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct pta_watch_request {
    char name[512];
    bool has_threshold;
    uint64_t threshold_ns;
};

/* Reads FUNCTION or FUNCTION>DURATION, and moves *list past it and its comma. Commas inside
 * brackets belong to a C++ name. 1 with a request, 0 at the end, -1 for wrong text. */
int pta_watch_list_next(const char **list, struct pta_watch_request *request);
