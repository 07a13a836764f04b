/* Keeps a trace's limit within the memory that the agent has to spare. A limit holds its candidates
 * until the last event is seen, and an answer that fills the heap makes the store drop its windows.
 *
 * Threads: the decode thread. */
#pragma once

#include "exporters/http/backend.h"

/* What one answer may hold. */
struct pta_room {
    uint64_t limit; /* for the query */
    uint64_t marks; /* gaps, waits and counters */
};

/* May give -EAGAIN, as the backend does. */
int pta_room_measure(struct pta_room *room, struct pta_backend *backend,
                     const struct pta_query *query, struct pta_error *error);
/* As pta_select, for a query with the room's limit. Marks past the room's are dropped too. */
struct pta_cursor *pta_room_select(const struct pta_room *room, struct pta_cursor *all,
                                   const struct pta_query *query);
