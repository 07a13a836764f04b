/* Address filters, which narrow Intel PT to some code. Threads: the one that uses the space. */
#pragma once

#include "decode/pt/config.h"
#include "decode/symbols/space.h"

/* Where the module or else the function of that name is mapped now. The kernel also takes a file
 * and an offset, but may then pick another mapping of that file. */
int pta_filter_for(struct pta_space *space, const char *name, struct pta_pt_filter *filter,
                   struct pta_error *error);
