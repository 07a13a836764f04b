/* Any thread. */
#pragma once

#include <stdbool.h>
#include <unistd.h>

/* The user who may see this process's data. A server that acts as somebody for a while, and keeps
 * the right to change back, is not theirs: as for ptrace, only root may look then. */
static inline uid_t pta_own_user(void)
{
    uid_t real, effective, saved;
    bool is_settled =
        getresuid(&real, &effective, &saved) == 0 && real == effective && saved == effective;
    return is_settled ? effective : 0;
}
