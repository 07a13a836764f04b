#pragma once

#include "agent/settings/listen.h"
#include "decode/base/buffer.h"

/* Whether the answer to a request such as "GET /status" was a 200. It is appended to `answer`, and
 * ends with a NUL. */
bool ask_agent(const struct pta_listen_address *address, const char *request,
               struct pta_buffer *answer);
/* Whether the answer was a 200 that holds `wanted`. */
bool agent_answers(const struct pta_listen_address *address, const char *request,
                   const char *wanted);
