/* A window of Intel PT as a perf.data that `perf script` and `ptagent decode` read. Any thread. */
#pragma once

#include "decode/base/buffer.h"
#include "decode/pt/decoder.h"

struct pta_perf_export {
    const struct pta_window *window; /* its anchors become samples with call chains */
    int32_t pid, tid;
    const char *thread_name;
    const struct pta_mapping *mappings; /* oldest first */
    size_t mapping_count;
    /* perf time counts from TSC 0 at tsc_hz. With start_unix_ns, the file also tells wall time. */
    struct pta_timebase timebase;
};

/* Appends the file to `out`. -ENOMEM if memory is short. */
int pta_perf_write(const struct pta_perf_export *export, struct pta_buffer *out);
