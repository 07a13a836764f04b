/* A door is the abstract unix socket on which a server admits members. Its name is
 * PROTOCOL/SCOPE/FAMILY. Anyone can take any name, so a name proves nothing, and a server that
 * finds its own taken adds /RANDOM to it and is found by listing. Any thread. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "agent/settings/listen.h"
#include "decode/base/array.h"

struct pta_door {
    uint64_t scope, family;
    uint64_t spare; /* 0 for the usual name */
};

typedef PTA_ARRAY(struct pta_door) pta_doors;

void pta_door_address(const struct pta_door *door, struct pta_listen_address *address);
/* Both give a non-blocking socket or -errno, and never wait. */
int pta_door_open(const struct pta_door *door);
int pta_door_knock(const struct pta_door *door);
/* The open doors in the network namespace of `pid`, or with 0 of the caller. */
int pta_doors_list(pid_t pid, pta_doors *doors);

/* Not 0, and not to be guessed by another process. */
uint64_t pta_random_id(void);
