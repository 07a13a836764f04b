/* A member's answers to its server, made by jobs on the decode thread. */
#include <errno.h>
#include <string.h>

#include "agent/family/state.h"
#include "agent/family/wire.h"
#include "decode/model/select.h"
#include "exporters/base/text.h"

/* More than the HTTP server streams at once; the oldest is then one that was abandoned. */
#define MAX_LENT 16

struct errand {
    struct pta_job job;
    struct pta_family *family;
    uint32_t type;
    uint64_t number;
    struct pta_request request;
    char route[64];
    json_t *parameters;
    struct pta_buffer out;
    struct pta_error error;
};

static void close_lent(struct pta_family *family, struct pta_lent_trace *lent)
{
    pta_cursor_close(lent->cursor);
    size_t later = --family->lent.count - (size_t)(lent - family->lent.items);
    memmove(lent, lent + 1, later * sizeof *lent);
}

void pta_close_lent_traces(struct pta_family *family)
{
    pta_array_each (lent, &family->lent)
        pta_cursor_close(lent->cursor);
    pta_array_free(&family->lent);
}

static struct pta_lent_trace *find_lent(struct errand *errand)
{
    pta_array_each (lent, &errand->family->lent)
        if (lent->number == errand->request.trace)
            return lent;
    return NULL;
}

static int end_answer(struct errand *errand, size_t start)
{
    return pta_message_end(&errand->out, start) ? 0 : pta_fail_memory(&errand->error);
}

static int open_trace(struct errand *errand, struct pta_backend *local)
{
    struct pta_family *family = errand->family;
    struct pta_query *query = &errand->request.query;
    struct pta_cursor *cursor = NULL;
    if (family->lent.count == MAX_LENT)
        close_lent(family, family->lent.items);
    if (!pta_array_reserve(&family->lent, family->lent.count + 1))
        return pta_fail_memory(&errand->error);
    int result = local->open_trace(local, query, &cursor, &errand->error);
    if (result < 0)
        return result;
    /* The server narrows it again, and skips then. */
    query->limit += query->limit ? query->skip : 0;
    query->skip = 0;
    if (!(cursor = pta_select(cursor, query)))
        return pta_fail_memory(&errand->error);
    family->lent.items[family->lent.count++] = (struct pta_lent_trace){ errand->number, cursor };
    size_t start = pta_message_begin(&errand->out, PTA_ANSWER, errand->number);
    pta_wire_put_origin(&errand->out, &cursor->origin);
    return end_answer(errand, start);
}

int pta_put_trace_piece(struct pta_buffer *out, struct pta_cursor *cursor)
{
    size_t flags = out->size;
    pta_buffer_add(out, "", 1);
    int more = pta_wire_put_events(out, cursor);
    if (!out->failed)
        out->bytes[flags] = (char)((more <= 0 ? PTA_PULL_ENDED : 0) |
                                   (cursor->truncated || more < 0 ? PTA_PULL_TRUNCATED : 0) |
                                   (cursor->origin.has_calls ? PTA_PULL_HAS_CALLS : 0));
    return more;
}

static int pull(struct errand *errand)
{
    struct pta_lent_trace *lent = find_lent(errand);
    if (!lent)
        return pta_fail(&errand->error, ENOENT, "ask again", "the trace is no longer open");
    size_t start = pta_message_begin(&errand->out, PTA_ANSWER, errand->number);
    if (pta_put_trace_piece(&errand->out, lent->cursor) <= 0)
        close_lent(errand->family, lent);
    return end_answer(errand, start);
}

static int report(struct errand *errand, struct pta_backend *local)
{
    static const uint32_t types[] = { PTA_PART, PTA_PART };
    struct pta_catalog catalog = { 0 };
    struct pta_report read = { .catalog = &catalog };
    int result = local->read_report(local, &errand->request.query,
                                    errand->request.parts & PTA_REPORT_ALL, &read, &errand->error);
    if (result >= 0 && !(pta_message_add_report(&errand->out, types, errand->number, &read) &&
                         pta_message_add(&errand->out, PTA_ANSWER, errand->number, NULL, 0)))
        result = pta_fail_memory(&errand->error);
    pta_report_clear(&read);
    pta_catalog_free(&catalog);
    return result;
}

static int recording(struct errand *errand, struct pta_backend *local)
{
    struct pta_buffer file = { 0 };
    int result = local->read_recording(local, &errand->request.query, &file, &errand->error);
    if (result >= 0 && file.size > PTA_MAX_MESSAGE)
        result = pta_fail(&errand->error, EFBIG, "set PTAGENT_BUFFER to 8M or less",
                          "the window is too large to pass between processes");
    else if (result >= 0 &&
             !pta_message_add(&errand->out, PTA_ANSWER, errand->number, file.bytes, file.size))
        result = pta_fail_memory(&errand->error);
    pta_buffer_free(&file);
    return result;
}

static int call(struct errand *errand, struct pta_backend *local)
{
    json_t *answer = NULL;
    int result = local->call(local, errand->route, errand->parameters, &answer, &errand->error);
    if (result < 0)
        return result;
    size_t start = pta_message_begin(&errand->out, PTA_ANSWER, errand->number);
    pta_add_json(&errand->out, answer);
    json_decref(answer);
    return end_answer(errand, start);
}

static int perform(struct errand *errand)
{
    struct pta_backend *local = errand->family->local;
    const struct pta_request *request = &errand->request;
    switch (errand->type) {
    case PTA_REFRESH:
        local->refresh(local, &request->query, request->fresh_window, request->hold_ns,
                       &(struct pta_timebase){ 0 }, &(uint64_t){ 0 });
        return 0;
    case PTA_CLOSE:
        if (find_lent(errand))
            close_lent(errand->family, find_lent(errand));
        return 0;
    case PTA_REPORT:
        return report(errand, local);
    case PTA_OPEN:
        return open_trace(errand, local);
    case PTA_PULL:
        return pull(errand);
    case PTA_RECORDING:
        return recording(errand, local);
    default:
        return call(errand, local);
    }
}

static void run(struct pta_job *job, bool cancelled)
{
    struct errand *errand = (struct errand *)job;
    if (!cancelled && perform(errand) < 0) {
        pta_buffer_free(&errand->out);
        pta_message_add(&errand->out, PTA_FAILED, errand->number, &errand->error,
                        sizeof errand->error);
    }
    if (errand->number && errand->out.size)
        pta_mail_post(&errand->family->mail, &errand->out, SIZE_MAX);
    pta_buffer_free(&errand->out);
    json_decref(errand->parameters);
    free(errand);
}

static bool read_request(struct errand *errand, struct pta_reader body)
{
    struct pta_query *query = &errand->request.query;
    pta_reader_copy(&body, &errand->request, sizeof errand->request);
    unsigned char instructions;
    memcpy(&instructions, &query->instructions, 1);
    query->instructions = instructions != 0;
    query->function[sizeof query->function - 1] = '\0';
    /* The server has chosen the process, and may know it by another ID. */
    query->pid = 0;
    if (errand->type < PTA_CALL)
        return !body.failed;
    snprintf(errand->route, sizeof errand->route, "%s", pta_reader_text(&body));
    errand->parameters = json_loads(pta_reader_text(&body), 0, NULL);
    json_object_del(errand->parameters, "pid");
    return json_is_object(errand->parameters);
}

bool pta_answer_later(struct pta_family *family, const struct pta_message *message)
{
    struct errand *errand = calloc(1, sizeof *errand);
    if (!errand)
        return false;
    errand->job.run = run;
    errand->family = family;
    errand->type = message->type;
    errand->number = message->request;
    bool is_sound = read_request(errand, message->body);
    if (is_sound)
        family->local->submit(family->local, &errand->job);
    else
        run(&errand->job, true);
    return is_sound;
}
