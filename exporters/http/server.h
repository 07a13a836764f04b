/* The HTTP server. It creates no thread, raises no signal, and sleeps without a timer while no
 * client is connected.
 *
 * To shut down, also in the middle of an answer: pta_server_stop; wait for pta_server_run to
 * return; run every job still in the backend's queue with `cancelled` set; pta_server_free.
 * The backend must take jobs until pta_server_run has returned.
 *
 * Threads: all calls are made on threads that share one descriptor table. */
#pragma once

#include "exporters/http/backend.h"

struct pta_access_options {
    const char *token_file, *scrape_token_file; /* NULL or "" if unset; copied */
    bool is_local;                              /* a loopback address or a unix socket */
    /* May read everything without a token, as may root and the process's present user. For a
     * server that has dropped its privileges, the user that started it. */
    uint32_t owner_uid;
    /* Start even if a token file is unusable, as after a setuid; it opens nothing meanwhile. */
    bool tolerate_tokens;
};

struct pta_server;

/* `listener` is a listening TCP or unix socket. It stays the caller's, to close after
 * pta_server_free, but becomes non-blocking. Reads the token files, and fails if one is unusable.
 * NULL with *error filled on failure. */
struct pta_server *pta_server_new(int listener, struct pta_backend *backend,
                                  const struct pta_access_options *access, struct pta_error *error);
/* Serves until stopped, and closes its connections. Called once, on the HTTP thread. */
void pta_server_run(struct pta_server *server);
/* Any thread, also before pta_server_run has begun. Doesn't wait. */
void pta_server_stop(struct pta_server *server);
/* Once pta_server_run has returned: whether no answer is left, so any thread may free it now. */
bool pta_server_is_idle(const struct pta_server *server);
/* On the decode thread, since unfinished answers close their cursors. Accepts NULL. */
void pta_server_free(struct pta_server *server);
