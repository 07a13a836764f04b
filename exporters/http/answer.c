#include "exporters/http/answer.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "decode/base/now.h"
#include "exporters/http/reply.h"
#include "exporters/http/task.h"

/* With those whose clients have gone, but whose jobs are still queued. */
#define MAX_ANSWERS 512
/* A reader that takes nothing for this long gives way to one that waits. */
#define STALL_NS (2 * PTA_SECOND)
#define BLOCK_SIZE 16384

/* Two lanes, so that /status and /stop never wait for large answers. */
enum lane {
    CALLS,
    DATA,
    LANE_COUNT
};

#define LANE_WIDTH 4

struct pta_answer {
    struct pta_answer *next;
    struct pta_client *client; /* NULL once abandoned */
    bool submitted;            /* the task is the decode thread's */
    bool admitted;             /* it has a place in its lane */
    uint64_t since_ns;         /* it joined the queue, or last made progress */
    uint64_t checked_ns;       /* its client was last known to be there */
    struct pta_buffer sending;
    size_t sent;
    struct pta_task task;
};

static enum lane lane_of(const struct pta_answer *answer)
{
    return answer->task.route->kind == PTA_ROUTE_CALL ? CALLS : DATA;
}

static bool is_queued(const struct pta_answer *answer)
{
    return !answer->submitted && !answer->admitted && answer->task.stage == PTA_TASK_READY;
}

static void submit(struct pta_answer *answer)
{
    answer->submitted = true;
    pta_task_submit(&answer->task);
}

int pta_answer_start(struct pta_client *client, json_t *parameters, const struct pta_ask *ask,
                     struct pta_error *error)
{
    struct pta_server *server = client->server;
    size_t count = 0;
    struct pta_answer *answer;
    for (answer = server->answers; answer; answer = answer->next)
        count++;
    answer = count < MAX_ANSWERS ? calloc(1, sizeof *answer) : NULL;
    if (!answer) {
        json_decref(parameters);
        return count < MAX_ANSWERS ? pta_fail_memory(error)
                                   : pta_fail(error, EAGAIN, "try again in a few seconds",
                                              "too many requests are under way");
    }
    answer->client = client;
    answer->since_ns = answer->checked_ns = pta_now_ns();
    answer->task = (struct pta_task){
        .backend = server->backend,
        .wake_fd = server->wake_fd,
        .route = client->route,
        .parameters = parameters,
        .ask = *ask,
        .wants_gzip =
            pta_request_accepts_gzip(client) && !(ask->format && ask->format->is_compressed),
        .stage = client->route->kind == PTA_ROUTE_COMING ? PTA_TASK_MARKING : PTA_TASK_READY,
    };
    answer->next = server->answers;
    server->answers = answer;
    client->answer = answer;
    pta_client_suspend(client);
    if (!is_queued(answer))
        submit(answer);
    return 0;
}

static void take_chunk(struct pta_answer *answer)
{
    struct pta_buffer spent = answer->sending;
    spent.size = answer->sent = 0;
    answer->sending = answer->task.chunk;
    answer->task.chunk = spent;
    if (answer->task.stage != PTA_TASK_FINISHED)
        submit(answer);
}

static ssize_t read_block(void *context, uint64_t position, char *block, size_t size)
{
    (void)position;
    struct pta_answer *answer = context;
    if (answer->client->dismissed)
        return MHD_CONTENT_READER_END_WITH_ERROR;
    if (answer->sent == answer->sending.size) {
        if (answer->submitted) {
            pta_client_suspend(answer->client);
            return 0;
        }
        /* The connection ends without the last chunk, so the client knows the answer is broken. */
        if (answer->task.error.code)
            return MHD_CONTENT_READER_END_WITH_ERROR;
        if (!answer->task.chunk.size)
            return MHD_CONTENT_READER_END_OF_STREAM;
        take_chunk(answer);
    }
    size = pta_min(size, answer->sending.size - answer->sent);
    memcpy(block, answer->sending.bytes + answer->sent, size);
    answer->sent += size;
    answer->since_ns = answer->checked_ns = pta_now_ns();
    return (ssize_t)size;
}

enum MHD_Result pta_answer_reply(struct pta_answer *answer)
{
    const struct pta_task *task = &answer->task;
    const struct pta_format *format = task->ask.format;
    if (task->error.code)
        return pta_reply_error(answer->client, &task->error);
    struct MHD_Response *response = MHD_create_response_from_callback(
        task->stage == PTA_TASK_FINISHED ? task->chunk.size : MHD_SIZE_UNKNOWN, BLOCK_SIZE,
        read_block, answer, NULL);
    /* libmicrohttpd 0.9.75 follows these headers with a last chunk, which spoils the next answer.
     */
    if (response && answer->client->wants_only_headers)
        MHD_add_response_header(response, MHD_HTTP_HEADER_CONNECTION, "close");
    if (response && format && format->is_binary) {
        char disposition[64];
        snprintf(disposition, sizeof disposition, "attachment; filename=\"ptagent%s\"",
                 format->endings[0]);
        MHD_add_response_header(response, "Content-Disposition", disposition);
    }
    return pta_reply(answer->client, MHD_HTTP_OK, response,
                     format ? format->content_type : PTA_JSON_TYPE, task->wants_gzip);
}

void pta_answer_abandon(struct pta_answer *answer)
{
    if (!answer)
        return;
    answer->client = NULL;
    atomic_store(&answer->task.abandoned, true);
}

static void remove_answer(struct pta_answer **place)
{
    struct pta_answer *answer = *place;
    *place = answer->next;
    pta_task_release(&answer->task);
    pta_buffer_free(&answer->sending);
    free(answer);
}

/* False if it has ended and can be freed. */
static bool take_back(struct pta_answer *answer, uint64_t now)
{
    if (answer->submitted && atomic_load(&answer->task.returned)) {
        answer->submitted = false;
        answer->since_ns = now;
        if (answer->client && !is_queued(answer))
            pta_client_resume(answer->client);
    }
    if (answer->client || answer->submitted)
        return true;
    if (answer->task.stage == PTA_TASK_WRITING) {
        submit(answer); /* to close its cursor */
        return true;
    }
    return false;
}

/* Sends a stalled reader away, unless a place is about to be free anyway. */
static void make_way(struct pta_server *server, enum lane lane, uint64_t now)
{
    struct pta_answer *answer, *stalled = NULL;
    for (answer = server->answers; answer; answer = answer->next) {
        if (!answer->admitted || lane_of(answer) != lane)
            continue;
        if (!answer->client || answer->client->dismissed)
            return;
        if (!answer->client->suspended && pta_since(now, answer->since_ns) > STALL_NS)
            stalled = answer;
    }
    if (stalled)
        pta_client_dismiss(stalled->client);
}

/* libmicrohttpd doesn't watch a suspended connection. A client that has only finished sending looks
 * like one that has left, so it is given a while. */
static void check_presence(struct pta_answer *answer, uint64_t now)
{
    struct pta_client *client = answer->client;
    if (!client || !client->suspended || pta_since(now, answer->checked_ns) < STALL_NS)
        return;
    answer->checked_ns = now;
    if (pta_client_has_hung_up(client))
        pta_client_dismiss(client);
}

/* False if it no longer waits. */
static bool keep_waiting(struct pta_answer *answer, uint64_t now)
{
    if (answer->client->dismissed)
        return false;
    if (pta_since(now, answer->since_ns) <= PTA_QUEUE_NS)
        return true;
    pta_fail(&answer->task.error, EAGAIN, "ask for less at once, or raise PTAGENT_CPU_BUDGET",
             "the agent is busy with other requests");
    answer->task.stage = PTA_TASK_FINISHED;
    pta_client_resume(answer->client);
    return false;
}

uint64_t pta_answers_tend(struct pta_server *server)
{
    uint64_t now = pta_now_ns();
    unsigned admitted[LANE_COUNT] = { 0 };
    bool waiting[LANE_COUNT] = { false };
    for (struct pta_answer **place = &server->answers; *place;) {
        check_presence(*place, now);
        if (take_back(*place, now)) {
            admitted[lane_of(*place)] += (*place)->admitted;
            place = &(*place)->next;
        } else {
            remove_answer(place);
        }
    }
    /* The newest go first, so that a backlog of stuck clients doesn't hold up the next user. */
    for (struct pta_answer *answer = server->answers; answer; answer = answer->next) {
        if (!is_queued(answer) || !keep_waiting(answer, now))
            continue;
        if (admitted[lane_of(answer)] == LANE_WIDTH) {
            waiting[lane_of(answer)] = true;
            continue;
        }
        admitted[lane_of(answer)]++;
        answer->admitted = true;
        submit(answer);
    }
    for (enum lane lane = 0; lane < LANE_COUNT; lane++)
        if (waiting[lane])
            make_way(server, lane, now);
    if (!server->answers)
        return UINT64_MAX;
    return waiting[CALLS] || waiting[DATA] ? STALL_NS / 16 : STALL_NS;
}

void pta_answers_free(struct pta_server *server)
{
    while (server->answers)
        remove_answer(&server->answers);
}
