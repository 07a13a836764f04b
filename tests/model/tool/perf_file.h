/* Writes the perf.data format. There is one such file in a process. */
#pragma once

#include "tests/model/tool/base.h"

#include <linux/perf_event.h>

/* Bytes in two pieces, as they lie in a ring. */
struct pieces {
    const uint8_t *bytes[2];
    uint64_t sizes[2];
};

/* The event of attrs[i] has the ID i + 1. */
void perf_file_open(const char *path, const struct perf_event_attr *attrs, uint32_t count);
void perf_file_add_records(struct pieces records);
void perf_file_add_trace(struct pieces trace, uint32_t stream, uint32_t tid, uint64_t offset);
void perf_file_end_round(void);
/* Writes the header and the trailing features. Adding more afterwards replaces them. */
void perf_file_complete(void);
