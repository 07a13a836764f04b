#include "exporters/http/task.h"

#include <errno.h>
#include <stdio.h>
#include <sys/eventfd.h>

#include "decode/base/now.h"
#include "exporters/base/text.h"
#include "exporters/scrapers.h"

#define CHUNK_SIZE (128 * PTA_KIB)
#define SLICE_NS (2 * PTA_MILLISECOND)
/* A job can't be taken back, so a long wait looks this often whether its client is still there. */
#define NAP_NS (2 * PTA_SECOND)

static void finish(struct pta_task *task)
{
    pta_writer_close(task->writer);
    task->writer = NULL;
    pta_gathered_free(&task->data);
    pta_gzip_free(&task->gzip);
    pta_buffer_free(&task->plain);
    task->stage = PTA_TASK_FINISHED;
}

void pta_task_release(struct pta_task *task)
{
    finish(task);
    pta_buffer_free(&task->chunk);
    json_decref(task->parameters);
}

/* Each stage returns true to run again, false to return to the HTTP thread. */

static bool wait_for_span(struct pta_task *task)
{
    struct pta_query *query = &task->ask.query;
    struct pta_timebase timebase;
    if (task->stage == PTA_TASK_MARKING) {
        uint64_t now_tsc;
        task->backend->refresh(task->backend, query, false, task->ask.span_ns + PTA_QUEUE_NS,
                               &timebase, &now_tsc);
        query->from_tsc = now_tsc;
        task->deadline_ns = pta_now_ns() + task->ask.span_ns;
        task->stage = PTA_TASK_WAITING;
    }
    uint64_t now = pta_now_ns(), end_tsc;
    if (now < task->deadline_ns) {
        task->job.not_before_ns = pta_min(task->deadline_ns, now + NAP_NS);
        return true;
    }
    task->backend->refresh(task->backend, query, false, PTA_QUEUE_NS, &timebase, &end_tsc);
    query->to_tsc = end_tsc;
    task->stage = PTA_TASK_READY;
    return false;
}

static struct pta_buffer *plain_of(struct pta_task *task)
{
    return task->wants_gzip ? &task->plain : &task->chunk;
}

static void compress_plain(struct pta_task *task, bool is_last)
{
    if (task->wants_gzip)
        pta_gzip_add(&task->gzip, &task->plain, is_last, &task->chunk);
    if (task->chunk.failed)
        pta_fail_memory(&task->error);
    if (is_last || task->chunk.failed)
        finish(task);
}

/* Keeps the backend's own explanation, if it gave one. */
static bool give_up(struct pta_task *task, int result)
{
    if (!task->error.code)
        pta_fail(&task->error, -result, "try again", "the agent can't answer: %s",
                 pta_errno_text(-result));
    finish(task);
    return false;
}

static bool call(struct pta_task *task)
{
    char route[64];
    snprintf(route, sizeof route, "%s %s", task->route->method, task->route->path);
    json_t *answer = NULL;
    int result = task->backend->call(task->backend, route, task->parameters, &answer, &task->error);
    task->stage = PTA_TASK_GATHERING;
    if (result < 0)
        return result == -EAGAIN || give_up(task, result);
    task->error.code = 0;
    pta_add_json(plain_of(task), answer);
    pta_buffer_text(plain_of(task), "\n");
    json_decref(answer);
    compress_plain(task, true);
    return false;
}

static bool open_writer(struct pta_task *task)
{
    const struct pta_ask *ask = &task->ask;
    struct pta_gathered *data = &task->data;
    int result = pta_gather(data, task->backend, ask->format, &ask->query, &task->error);
    if (result == 0 && task->route->kind == PTA_ROUTE_COMING)
        result = pta_fit_for_scrapers(&data->report);
    task->stage = PTA_TASK_GATHERING;
    if (result < 0)
        return result == -EAGAIN || give_up(task, result);
    task->error.code = 0;
    data->input.rows = ask->rows;
    data->input.columns = ask->columns;
    data->input.sort = ask->sort;
    task->writer = pta_writer_open(ask->format, &data->input);
    task->stage = PTA_TASK_WRITING;
    return task->writer || give_up(task, pta_fail_memory(&task->error));
}

static bool refresh(struct pta_task *task)
{
    struct pta_ask *ask = &task->ask;
    /* A window recorded now is of no use to a span that has ended. */
    bool fresh = task->route->kind == PTA_ROUTE_RECENT && task->stage == PTA_TASK_READY &&
                 !ask->to.kind && !(ask->from.kind && ask->span_ns);
    struct pta_timebase timebase;
    uint64_t now_tsc;
    uint64_t wait_ns =
        task->backend->refresh(task->backend, &ask->query, fresh, 0, &timebase, &now_tsc);
    if (fresh && wait_ns) {
        task->job.not_before_ns = pta_now_ns() + wait_ns;
        task->stage = PTA_TASK_RECORDING;
        return true;
    }
    int result = pta_ask_place(ask, &timebase, now_tsc, &task->error);
    return result < 0 ? give_up(task, result) : open_writer(task);
}

static bool write_chunk(struct pta_task *task)
{
    uint64_t end = pta_now_ns() + SLICE_NS;
    do {
        int more = pta_writer_next(task->writer, plain_of(task));
        if (more < 0)
            return give_up(task, pta_fail_export(&task->error, task->ask.format, -more));
        compress_plain(task, !more);
        if (task->stage == PTA_TASK_FINISHED || task->chunk.size >= CHUNK_SIZE)
            return false;
    } while (pta_now_ns() < end);
    return true;
}

static bool run_stage(struct pta_task *task)
{
    if (task->stage < PTA_TASK_READY)
        return wait_for_span(task);
    if (task->route->kind == PTA_ROUTE_CALL)
        return call(task);
    if (task->stage != PTA_TASK_WRITING) {
        bool placed = task->route->kind == PTA_ROUTE_COMING || task->stage == PTA_TASK_GATHERING;
        bool again = placed ? open_writer(task) : refresh(task);
        if (task->stage != PTA_TASK_WRITING)
            return again;
    }
    return write_chunk(task);
}

static void run(struct pta_job *job, bool cancelled)
{
    struct pta_task *task = (struct pta_task *)job;
    job->not_before_ns = 0;
    if (cancelled || (atomic_load(&task->abandoned) && task->stage != PTA_TASK_GATHERING)) {
        give_up(task, pta_fail(&task->error, ECANCELED, "try again", "the agent is stopping"));
    } else if (run_stage(task)) {
        task->backend->submit(task->backend, job);
        return;
    }
    int wake_fd = task->wake_fd; /* the task may be freed as soon as it has returned */
    atomic_store(&task->returned, true);
    eventfd_write(wake_fd, 1);
}

void pta_task_submit(struct pta_task *task)
{
    atomic_store(&task->returned, false);
    task->job = (struct pta_job){ .run = run };
    task->backend->submit(task->backend, &task->job);
}
