/* Decodes this process's own trace with libipt, to compare it with the model's truth. */
#pragma once

#include "tests/model/truth_format.h"

#include <stddef.h>

enum {
    MAX_STEPS = 1 << 18
};

/* Calls, returns, and interrupts or samples (as TRUTH_SAMPLE), with `tsc` and `from` set. */
struct steps {
    size_t count, overflows;
    struct truth_record at[MAX_STEPS];
};

/* Both results are valid until the function's next call. A decoding error fails the check. */
const struct steps *decode(uint8_t *trace, size_t size, uint64_t config);
/* What the thread did while traced, from the file named by $TRUTH. */
const struct steps *read_truth(int tid);
