/* Several processes' answers as one. Threads: one at a time for each value. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <sys/types.h>

#include "decode/base/error.h"

/* Sets every "pid" in a member's answer to the one that the kernel gives for it. False if it is
 * nested too deeply, or memory is short. */
bool pta_json_claim(json_t *answer, pid_t pid);

/* Adds `from` to *to, which may be NULL, and may share parts with it. Objects merge by key. Arrays
 * concatenate, where equal rows without a "pid" come once. Numbers add under "totals" and "losses",
 * as do the costs; the best "source" wins; any other value stays, unless it is null. */
int pta_json_merge(json_t **to, json_t *from);

/* Most processes say only that the thing asked for isn't theirs. */
void pta_keep_telling_error(struct pta_error *kept, const struct pta_error *error);
