/* A short-lived thread in the target that calls functions for us. It blocks all signals, has
 * descriptors of its own, and may wait for any lock without holding up the program. It ends, and
 * leaves nothing behind, when we stop it or die. For the command only. */
#pragma once

#include "agent/attach/hold.h"
#include "agent/attach/payload.h"
#include "agent/attach/target.h"

struct pta_helper {
    const struct pta_target *target;
    pid_t tid;
    int requests, replies;
    uint64_t data;              /* the address, in the target, of message.data */
    struct pta_message message; /* its data goes with each call, and comes back changed */
    struct pta_error failure;   /* the first; no call is made after it */

    struct pta_judge *judge; /* freed only when no thread is held */
    struct pta_hold hold;
    uint64_t pause_ns; /* how long the borrowed thread was held */
};

/* With `keep_holding`, the only thread of a process stays held until pta_helper_release or a short
 * limit, so that it can't fork in the middle of the first calls. Stop the helper in any case. */
int pta_helper_start(struct pta_helper *helper, const struct pta_target *target, bool keep_holding,
                     struct pta_error *error);
void pta_helper_release(struct pta_helper *helper);
void pta_helper_stop(struct pta_helper *helper);
/* Waits for the helpers of commands that were killed. True if there was one. */
bool pta_helper_outwait_others(pid_t pid);

/* Gives 0 after a failure. */
uint64_t pta_helper_call(struct pta_helper *helper, uint64_t function, uint64_t first,
                         uint64_t second, uint64_t third);
uint64_t pta_helper_call_libc(struct pta_helper *helper, const char *name, uint64_t first,
                              uint64_t second, uint64_t third);
/* Puts text in the next call's data, and returns its address in the target. */
uint64_t pta_helper_text(struct pta_helper *helper, const char *text);
/* Opens one of the helper's pipes or memory files, and refuses any other kind. */
int pta_helper_open(const struct pta_helper *helper, int fd, int flags);
