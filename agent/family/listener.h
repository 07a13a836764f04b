/* The socket that HTTP clients connect to. Any thread. */
#pragma once

#include "agent/settings/listen.h"
#include "decode/base/error.h"

#define PTA_URL_SIZE 128

/* A listening socket at *address, or -errno; -EADDRINUSE if something else answers there. A socket
 * file that nothing answers on is replaced. Port 0 in *address becomes the port given. */
int pta_listener_open(struct pta_listen_address *address, struct pta_error *error);
/* In network order; 0 for a path. */
uint16_t pta_listener_port(const struct pta_listen_address *address);
/* Whether any free port will do: for the default address, and for port 0. */
bool pta_listener_may_move(const struct pta_listen_address *address);
/* A copy with another port, if it may move. */
struct pta_listen_address pta_listener_moved(const struct pta_listen_address *address,
                                             uint16_t port);
/* Removes the socket file, if the address has one and nothing answers on it. */
void pta_listener_remove_file(const struct pta_listen_address *address);
/* http://127.0.0.1:7426, or unix:PATH. */
void pta_listener_url(const struct pta_listen_address *address, char url[PTA_URL_SIZE]);
/* For an address that another process gave, which may hold anything. Puts it in its usual form. */
bool pta_listener_is_sound(struct pta_listen_address *address);
