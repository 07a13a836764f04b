/* Puts questions to the members and adds up their answers. */
#include <errno.h>
#include <string.h>

#include "agent/core/bell.h"
#include "agent/family/hub.h"
#include "agent/family/merge.h"
#include "agent/family/wire.h"
#include "decode/base/now.h"

/* A member that runs at all confirms a request at once; its answer may wait for its budget. */
#define STALL_NS (2 * PTA_SECOND)
#define ANSWER_NS (9 * PTA_SECOND)

bool pta_is_stalled(const struct pta_member *member)
{
    return member->asked_ns && pta_now_ns() - member->asked_ns > STALL_NS;
}

static const struct pta_member *last_to_trace(const struct pta_hub *hub)
{
    const struct pta_member *last = NULL;
    pta_array_each (entry, &hub->members)
        if (pta_is_member(*entry) && (*entry)->traced_ns > (last ? last->traced_ns : 0))
            last = *entry;
    return last;
}

static void note_silent(struct pta_question *question, const struct pta_member *member)
{
    pid_t *silent = pta_array_push(&question->silent);
    if (silent)
        *silent = member->peer.pid;
}

void pta_canvass_start(struct pta_hub *hub, struct pta_question *question)
{
    const struct pta_query *query = &question->request.query;
    uint64_t only = question->member;
    /* Recordings are large, and only one is wanted. */
    if (question->type == PTA_RECORDING && !query->pid && !query->tid && !query->capture)
        only = last_to_trace(hub) ? last_to_trace(hub)->id : hub->family->self;
    question->asked_ns = pta_now_ns();
    question->next_open = hub->questions;
    hub->questions = question;
    pta_array_each (entry, &hub->members) {
        struct pta_member *member = *entry;
        if (!pta_is_member(member) || (only && only != member->id) ||
            (query->pid && query->pid != member->peer.pid))
            continue;
        if (pta_is_stalled(member) || !pta_map_put(&question->waiting, member->id, 1)) {
            note_silent(question, member);
            continue;
        }
        member->asked_ns = member->asked_ns ? member->asked_ns : question->asked_ns;
        pta_hub_send(hub, member, question->type, question->number,
                     pta_messages_in(&question->body));
    }
}

static void keep_larger(struct pta_question *question, struct pta_reader body)
{
    size_t size = (size_t)(body.end - body.at);
    if (size <= question->bytes.size)
        return;
    question->bytes.size = 0;
    pta_buffer_add(&question->bytes, body.at, size);
}

static int add_json(struct pta_question *question, pid_t pid, struct pta_reader body)
{
    json_error_t problem;
    json_t *answer = json_loadb(body.at, (size_t)(body.end - body.at), 0, &problem);
    if (!answer)
        return json_error_code(&problem) == json_error_out_of_memory ? -ENOMEM : -EPROTO;
    int result = pta_json_claim(answer, pid) ? pta_json_merge(&question->json, answer) : -EPROTO;
    json_decref(answer);
    return result;
}

static int add_part(struct pta_question *question, const struct pta_member *member,
                    struct pta_reader body)
{
    struct pta_origin origin;
    switch (question->type) {
    case PTA_REPORT:
        return pta_wire_get_report(body, question->request.parts, &question->report);
    case PTA_OPEN:
        if (!pta_wire_get_origin(&body, &origin))
            return -EPROTO;
        pta_origin_merge(&question->report.origin, &origin);
        return 0;
    case PTA_CALL:
        return add_json(question, member->peer.pid, body);
    default:
        keep_larger(question, body);
        return question->bytes.failed ? -ENOMEM : 0;
    }
}

static int note_answer(struct pta_question *question, const struct pta_member *member)
{
    question->has_answer = true;
    if (pta_map_get(&question->answered, member->id))
        return 0;
    struct pta_respondent *added = pta_array_push(&question->respondents);
    if (added)
        *added = (struct pta_respondent){ member->id, member->peer.pid };
    return added && pta_map_put(&question->answered, member->id, 1) ? 0 : -ENOMEM;
}

static int note_failure(struct pta_question *question, const struct pta_message *message)
{
    struct pta_error error;
    if (!pta_message_copy(message, &error, sizeof error))
        return -EPROTO;
    error.cause[sizeof error.cause - 1] = error.remedy[sizeof error.remedy - 1] = '\0';
    if (error.code <= 0 || error.code > EHWPOISON || error.code == EAGAIN)
        error.code = EIO;
    pta_keep_telling_error(&question->error, &error);
    return 0;
}

bool pta_canvass_hear(struct pta_hub *hub, struct pta_member *member,
                      const struct pta_message *message)
{
    struct pta_question *question = hub->questions;
    while (question && question->number != message->request)
        question = question->next_open;
    if (message->type > PTA_FAILED)
        return false;
    if (message->type == PTA_HEARD || !question || !pta_map_get(&question->waiting, member->id))
        return true;
    int result = 0;
    if (message->type == PTA_FAILED)
        result = note_failure(question, message);
    else if (message->body.at < message->body.end &&
             (result = add_part(question, member, message->body)) == 0)
        result = note_answer(question, member);
    question->lacks_memory |= result == -ENOMEM;
    if (message->type != PTA_PART)
        pta_map_remove(&question->waiting, member->id);
    return result != -EPROTO;
}

static bool is_awaited(const struct pta_question *question, const struct pta_member *member)
{
    return pta_is_member(member) && pta_map_get(&question->waiting, member->id);
}

static bool must_wait(const struct pta_hub *hub, const struct pta_question *question)
{
    if (pta_now_ns() - question->asked_ns > ANSWER_NS)
        return false;
    pta_array_each (entry, &hub->members)
        if (is_awaited(question, *entry) && !pta_is_stalled(*entry))
            return true;
    return false;
}

/* What they reported earlier stands in for processes that have ended or are silent. */
static void add_archived(const struct pta_hub *hub, struct pta_question *question)
{
    const struct pta_family *family = hub->family;
    int count = -ENOMEM;
    if (pta_map_put(&question->answered, family->self, 1))
        count = pta_archive_read(&family->archive, &question->request.query,
                                 question->request.parts, &question->answered, &question->report);
    question->has_answer |= count > 0;
    question->lacks_memory |= count < 0;
}

static void finish(const struct pta_hub *hub, struct pta_question *question)
{
    pta_array_each (entry, &hub->members)
        if (is_awaited(question, *entry))
            note_silent(question, *entry);
    if (question->type == PTA_REPORT || (question->type == PTA_OPEN && hub->family->is_leaving))
        add_archived(hub, question);
    question->done = true;
    pta_bell_ring(&hub->family->answers);
}

void pta_canvass_tend(struct pta_hub *hub)
{
    for (struct pta_question **link = &hub->questions, *question; (question = *link);) {
        if (must_wait(hub, question)) {
            link = &question->next_open;
        } else {
            *link = question->next_open;
            finish(hub, question);
        }
    }
}
