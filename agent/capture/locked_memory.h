/* How much of RLIMIT_MEMLOCK the rings may take. They are charged to the same counters as the
 * host's io_uring buffers and zero-copy sends, so at least half is left to it where possible.
 *
 * Threads: under the capture lock. */
#pragma once

#include <stddef.h>

struct pta_capture;

/* For all rings together; SIZE_MAX where the process has no limit. */
size_t pta_locked_allowance(void);
size_t pta_locked_in_use(const struct pta_capture *capture);
