/* The commands' HTTP client. It reaches an agent from inside that agent's namespaces. */
#pragma once

#include <sys/types.h>

#include "agent/settings/listen.h"
#include "decode/base/buffer.h"
#include "decode/base/error.h"

struct pta_client {
    pid_t pid;                         /* whose namespaces the address is in; 0 for ours */
    struct pta_listen_address address; /* as the agent sees it */
    const char *token;                 /* or NULL */
    uint64_t timeout_ns;               /* for each silence; 0 for none */
};

/* A socket connected to the address, or -errno. */
int pta_client_connect(const struct pta_client *client, int type, struct pta_error *error);

/* Replaces *body with the answer's, followed by a NUL. Returns 0 for a 2xx status. Any other gives
 * -EPROTO, or -EACCES for 401 and 403, with the agent's own cause and remedy. */
int pta_client_request(const struct pta_client *client, const char *method, const char *target,
                       struct pta_buffer *body, struct pta_error *error);
