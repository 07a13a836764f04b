/* Finds running agents by asking each family's server. A user is told of its own processes, and
 * root of all. */
#pragma once

#include <sys/types.h>

#include "agent/family/listener.h"
#include "decode/base/array.h"
#include "decode/model/origin.h"

struct pta_found_agent {
    pid_t pid;    /* from pta_discover, as the process itself sees it */
    pid_t server; /* as the caller sees it */
    uid_t user;
    enum pta_source source;
    char program[64];
    struct pta_listen_address address; /* as the agent sees it; see pta_listener_url */
};

typedef PTA_ARRAY(struct pta_found_agent) pta_found_agents;

/* The agents in this network namespace, family by family. The caller frees the array. */
int pta_discover_all(pta_found_agents *agents, struct pta_error *error);
/* The agent in one process, which may be in other namespaces. -ENOENT until it has joined a family
 * that answers. */
int pta_discover(pid_t pid, struct pta_found_agent *agent, struct pta_error *error);
