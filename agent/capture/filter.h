/* Address filters, which narrow Intel PT to some code. Threads: the one that uses the space. */
#pragma once

#include "decode/symbols/space.h"

/* The kernel's filter for a module or else a function of that name, as a text in the catalog; NULL
 * on failure. */
const char *pta_filter_for(struct pta_space *space, struct pta_catalog *catalog, const char *name,
                           struct pta_error *error);
