/* The decode thread's side of an answer: jobs that produce it chunk by chunk.
 *
 * Threads: a task is the decode thread's from pta_task_submit until `returned` is set, and the HTTP
 * thread's otherwise. Either may touch the atomics at any time. */
#pragma once

#include <stdatomic.h>

#include "exporters/base/gzip.h"
#include "exporters/gather.h"
#include "exporters/http/ask.h"

/* How long an answer may wait for its turn. */
#define PTA_QUEUE_NS (30 * PTA_SECOND)

enum pta_task_stage {
    /* Only for the coming seconds. These hold next to nothing, so any number may run at once. */
    PTA_TASK_MARKING,
    PTA_TASK_WAITING,

    PTA_TASK_READY,
    PTA_TASK_RECORDING, /* a fresh window */
    PTA_TASK_GATHERING, /* the backend may ask to be called again */
    PTA_TASK_WRITING,
    PTA_TASK_FINISHED, /* it holds nothing but its last chunk or its error */
};

struct pta_task {
    struct pta_job job;
    struct pta_backend *backend;
    int wake_fd; /* an eventfd, written once `returned` is set */
    const struct pta_route *route;
    json_t *parameters;
    struct pta_ask ask;
    bool wants_gzip;

    atomic_bool returned;
    atomic_bool abandoned; /* nobody waits for it: finish at once */
    enum pta_task_stage stage;
    struct pta_buffer chunk;
    struct pta_error error;

    uint64_t deadline_ns;
    struct pta_gathered data;
    struct pta_writer *writer;
    struct pta_gzip gzip;
    struct pta_buffer plain; /* on its way into gzip */
};

/* The task comes back when it is ready, has a chunk, or has finished. */
void pta_task_submit(struct pta_task *task);
/* Frees what the task holds. Once it is past READY and until it has finished, only on the decode
 * thread. */
void pta_task_release(struct pta_task *task);
