/* The HTTP thread's side of the answers that jobs produce. Only a few are under way at once, each
 * with at most two chunks in memory; the next chunk is made only once the client takes the last.
 *
 * Threads: the HTTP thread. */
#pragma once

#include "exporters/http/ask.h"
#include "exporters/http/client.h"

/* Suspends the connection until there is something to say. Takes over `parameters`. */
int pta_answer_start(struct pta_client *client, json_t *parameters, const struct pta_ask *ask,
                     struct pta_error *error);
/* Once the connection has been resumed. */
enum MHD_Result pta_answer_reply(struct pta_answer *answer);
/* Its request has ended, well or not. Accepts NULL. */
void pta_answer_abandon(struct pta_answer *answer);

/* Takes back the tasks that have returned, and starts those whose turn has come. Returns the
 * ns after which it must be called again, even if nothing happens. */
uint64_t pta_answers_tend(struct pta_server *server);
/* On the decode thread, with no job left in the queue. */
void pta_answers_free(struct pta_server *server);
