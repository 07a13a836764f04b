/* The socket that HTTP clients connect to. Any thread. */
#pragma once

#include "agent/settings/listen.h"
#include "decode/base/error.h"

#define PTA_URL_SIZE 128

/* A listening socket at *address, or -errno; -EADDRINUSE if something else answers there. A socket
 * file that nothing answers on is replaced. Port 0 in *address becomes the port given. */
int pta_listener_open(struct pta_listen_address *address, struct pta_error *error);
/* The same, but a default port that is taken gives way to a free one. */
int pta_listener_open_or_move(struct pta_listen_address *address, struct pta_error *error);
/* Removes the socket file, if the address has one and nothing answers on it. */
void pta_listener_remove_file(const struct pta_listen_address *address);
/* http://127.0.0.1:7426, or unix:PATH. */
void pta_listener_url(const struct pta_listen_address *address, char url[PTA_URL_SIZE]);
