/* The listener, the HTTP server and its thread.
 *
 * Threads: whichever holds the process's place; pta_service_free only the decode thread. */
#pragma once

#include "agent/core/core.h"
#include "decode/base/array.h"
#include "exporters/http/server.h"

/* Zero is stopped. */
struct pta_service {
    PTA_ARRAY(struct pta_server *)
    all; /* the last one runs; the others may still have jobs queued */
    bool is_running;
    int listener;
    pthread_t thread;
    struct pta_listen_address address;
};

/* Takes over `listener`, which is at service->address, also on failure. */
int pta_service_start(struct pta_service *service, struct pta_link *link, int listener,
                      struct pta_backend *backend, const struct pta_access_options *access,
                      struct pta_error *error);
/* Joins the thread and lets go of the address. Does nothing unless it runs. */
void pta_service_stop(struct pta_service *service, struct pta_link *link);
/* Once it is stopped and no job is left. */
void pta_service_free(struct pta_service *service);
