/* What the stub finds in libptagent-core.so. The core lives in a link namespace of its own, with
 * its own libc; this is the layer that makes that libc fit to run inside another program.
 *
 * Threads: agent threads only. */
#pragma once

#include "agent/core/core.h"

struct pta_runtime {
    size_t link_size; /* tells a core of another version */
    /* Once, straight after loading, while the host can neither fork nor run its destructors. */
    int (*seal)(void);
    /* First on every thread that enters the core. */
    void (*enter_thread)(void);
    /* pta_core_run. If `afresh`, whatever an earlier run left behind is forgotten first. */
    int (*run)(struct pta_link *link, bool afresh);
};

#define PTA_RUNTIME_SYMBOL "ptagent_runtime"
