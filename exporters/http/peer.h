/* Who is at the other end of a local connection. Any thread. */
#pragma once

#include <stdint.h>

/* The user that owns the far end of a unix socket, or of a TCP connection within this machine.
 * Returns -errno wherever that is not certain. */
int pta_peer_uid(int fd, uint32_t *uid);
