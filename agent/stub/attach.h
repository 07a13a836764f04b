/* What an injector calls in libptagent.so after dlopen(RTLD_NOW | RTLD_LOCAL). Loaded that way, the
 * stub starts nothing and interposes nothing. It is never unloaded, nor is the core: attaching
 * again reuses both.
 *
 * Threads: any host thread at a point where it may call malloc and pthread_create. Both calls
 * keep errno and the signal mask, and return without waiting for the core. */
#pragma once

#include <stdatomic.h>

#include "agent/settings/settings.h"
#include "agent/stub/calls.h"

struct pta_attach_request {
    uint32_t size; /* of this struct, so that a stub of another version refuses */
    bool follow_forks;
    pid_t family_root; /* the process that was asked for, as the target numbers it; 0 for itself */
    /* Set if the injector has read the target's seccomp filters. Otherwise a filtered target
     * tries the calls in a forked child, which stalls a large process for as long as a fork. */
    bool filters_known;
    struct pta_call_set deadly_calls;
    /* As the target sees it; "" for the usual places beside the stub. The core's libraries are
     * looked for in its folder first. It is opened later, by the agent's thread, so it must stay
     * valid while the state is STARTING; /proc/self/fd/N means the host's descriptor N. */
    char core_path[PTA_PATH_SIZE];
    struct pta_settings settings;
};

enum pta_agent_state {
    PTA_AGENT_IDLE, /* never started, detached, or gave up: see `error` */
    PTA_AGENT_STARTING,
    PTA_AGENT_RECORDING,
    PTA_AGENT_STOPPING,
};

/* For the injector to read from outside. An attached agent reports here, not on stderr. */
struct pta_agent_status {
    _Atomic int state; /* enum pta_agent_state */
    struct pta_error error;
    /* The address that was asked for, and the port that the family really has. */
    const struct pta_listen_address *listen;
    const _Atomic uint16_t *port;
};

/* Whose the status is. A child starts with a copy of both. One made by fork takes them over in a
 * fork handler: it sets the state, then `pid`, then `forks`. Any other child keeps the copy. */
struct pta_agent_owner {
    _Atomic pid_t pid; /* as the process numbers itself */
    _Atomic int forks; /* under way; a fork counts twice where the stub stands in front of it */
};

#define PTA_EXPORT __attribute__((visibility("default")))

PTA_EXPORT extern struct pta_agent_status ptagent_status;
PTA_EXPORT extern struct pta_agent_owner ptagent_owner;

/* Copies the request and starts the agent's thread. -EALREADY if an agent runs, -EPROTO for a
 * request of another version, or what pthread_create said. */
PTA_EXPORT int ptagent_attach(const struct pta_attach_request *request);
/* Asks the agent to close and free everything; the state turns IDLE when it has. The core does
 * the same from inside by setting PTA_STOP_FINAL. */
PTA_EXPORT void ptagent_detach(void);
