/* Narrows a trace to what a query asks for. Threads: as the cursor it wraps. */
#pragma once

#include "decode/model/events.h"
#include "decode/model/query.h"

/* Takes over `all`, also on failure (NULL: memory is short).
 *
 * `function` keeps its calls, the calls inside them, and the samples that have it on their stack.
 * Past `limit`, the longest calls and the newest samples are kept, and `truncated` is set; memory
 * then grows with the limit (see shortlist.h), and otherwise not at all. */
struct pta_cursor *pta_select(struct pta_cursor *all, const struct pta_query *query);
