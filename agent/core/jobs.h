/* The decode thread's queue of work for requests, first come first served.
 *
 * Threads: any thread submits; the decode thread takes. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "exporters/http/backend.h"

struct pta_jobs {
    pthread_mutex_t lock;
    struct pta_job *first;
    _Atomic uint32_t *bell;
    _Atomic uint32_t rings; /* of the bell, by submitters */
};

void pta_jobs_submit(struct pta_jobs *jobs, struct pta_job *job);
/* The first job that is due at `now_ns`, or NULL. */
struct pta_job *pta_jobs_take(struct pta_jobs *jobs, uint64_t now_ns);
/* When the next is due; UINT64_MAX if there is none. */
uint64_t pta_jobs_due_ns(struct pta_jobs *jobs);
void pta_jobs_cancel(struct pta_jobs *jobs);
