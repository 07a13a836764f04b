/* Judges an agent's /trace against what the workload is known to have done. Any thread. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "decode/base/error.h"

/* Both leave a summary in `result->cause`, whether they pass or not. */

/* `expected` is the workload's answer to `calls`. With `timed`, each call needs a duration. */
int pta_check_known_calls(const json_t *trace, const char *expected, bool timed,
                          struct pta_error *result);
int pta_check_known_stacks(const json_t *trace, struct pta_error *result);
