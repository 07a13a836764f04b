/* The server's state, shared by the files of this folder. Threads: the HTTP thread. */
#pragma once

#include <microhttpd.h>
#include <stdatomic.h>
#include <sys/queue.h>

#include "exporters/http/routes.h"

/* One connection. */
struct pta_client {
    LIST_ENTRY(pta_client) link;
    struct pta_server *server;
    struct MHD_Connection *connection;
    int fd;
    uint64_t since_ns; /* its last request began or ended, or it connected */
    bool suspended, dismissed;

    /* The present request. */
    const struct pta_route *route;
    bool wants_only_headers;
    struct pta_buffer body;
    struct pta_answer *answer;
};

struct pta_server {
    struct pta_backend *backend;
    struct pta_access access;
    struct MHD_Daemon *daemon;
    int listener, wake_fd;
    atomic_bool stopping;
    LIST_HEAD(, pta_client) clients;
    unsigned client_count, client_limit;
    uint64_t accept_after_ns;
    bool has_resumed;           /* libmicrohttpd must run, though no descriptor says so */
    struct pta_answer *answers; /* the newest first */
};

void pta_client_suspend(struct pta_client *client);
/* Does nothing unless it is suspended. */
void pta_client_resume(struct pta_client *client);
/* Makes libmicrohttpd close the connection, in its next runs. */
void pta_client_dismiss(struct pta_client *client);
/* Whether it has closed its side, or only finished sending: the two look alike. */
bool pta_client_has_hung_up(const struct pta_client *client);
