/* How far a long step has come. Zero shows nothing. Threads: any may advance it. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

struct pta_progress {
    /* Called now and then, by one thread at a time. */
    void (*show)(void *context, const char *activity, uint64_t done, uint64_t total);
    void *context;

    const char *activity;
    uint64_t total;
    _Atomic uint64_t done;
    atomic_bool is_showing;
};

/* Both accept NULL. Amounts are bytes, or of a like size. */
void pta_progress_begin(struct pta_progress *progress, const char *activity, uint64_t total);
/* One worker has come from *told to `reached`, which is stored there. Small steps cost nothing. */
void pta_progress_advance(struct pta_progress *progress, uint64_t *told, uint64_t reached);
