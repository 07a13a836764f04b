#include "agent/family/question.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "agent/core/bell.h"
#include "agent/family/door.h"
#include "agent/family/hub.h"
#include "decode/base/now.h"
#include "exporters/base/text.h"

#define NAP_NS (10 * PTA_MILLISECOND)
#define FORGOTTEN_NS (30 * PTA_SECOND)

/* Field by field, since padding must neither leave the process nor make equal requests differ. */
static void put_body(struct pta_buffer *out, const struct pta_asking *asking)
{
    const struct pta_query *query = &asking->request.query;
    struct pta_request request;
    memset(&request, 0, sizeof request);
    memcpy(&request.query, query, offsetof(struct pta_query, function));
    snprintf(request.query.function, sizeof request.query.function, "%s", query->function);
    request.trace = asking->request.trace;
    request.hold_ns = asking->request.hold_ns;
    request.fresh_window = asking->request.fresh_window;
    request.parts = asking->request.parts;
    pta_buffer_add(out, &request, sizeof request);
    if (asking->route) {
        pta_buffer_add(out, asking->route, strlen(asking->route) + 1);
        pta_add_json(out, asking->parameters);
        pta_buffer_add(out, "", 1);
    }
}

void pta_tell(struct pta_family *family, const struct pta_asking *asking)
{
    struct pta_buffer out = { 0 };
    size_t start = pta_message_begin(&out, asking->type, 0);
    put_body(&out, asking);
    struct pta_message message;
    bool is_whole = pta_message_end(&out, start);
    struct pta_reader all = pta_messages_in(&out);
    if (asking->type == PTA_NOTE && is_whole && pta_message_take(&all, &message))
        pta_mail_keep_order(&family->mail, message.body);
    pta_mail_post(&family->mail, &out, SIZE_MAX);
}

void pta_question_free(struct pta_question *question)
{
    if (!question)
        return;
    pta_buffer_free(&question->body);
    pta_map_free(&question->waiting);
    pta_map_free(&question->answered);
    pta_array_free(&question->respondents);
    pta_array_free(&question->silent);
    pta_report_clear(&question->report);
    pta_catalog_free(&question->catalog);
    pta_buffer_free(&question->bytes);
    json_decref(question->json);
    free(question);
}

static void free_unwanted(struct pta_family *family, uint64_t wanted_before_ns)
{
    for (struct pta_question **link = &family->asked, *question; (question = *link);) {
        if (question->done && question->wanted_ns < wanted_before_ns) {
            *link = question->next_asked;
            pta_question_free(question);
        } else {
            link = &question->next_asked;
        }
    }
}

void pta_questions_free(struct pta_family *family)
{
    free_unwanted(family, UINT64_MAX);
}

static bool is_same(const struct pta_question *a, const struct pta_question *b)
{
    return a->type == b->type && a->member == b->member && a->body.size == b->body.size &&
           memcmp(a->body.bytes, b->body.bytes, a->body.size) == 0;
}

/* The link to the question in the list of those asked; NULL if memory is short. */
static struct pta_question **find_or_start(struct pta_family *family,
                                           const struct pta_asking *asking)
{
    struct pta_question *fresh = calloc(1, sizeof *fresh), **link = &family->asked;
    if (!fresh)
        return NULL;
    fresh->type = asking->type;
    fresh->member = asking->member;
    put_body(&fresh->body, asking);
    while (*link && !fresh->body.failed && !is_same(*link, fresh))
        link = &(*link)->next_asked;
    if (*link || fresh->body.failed) {
        link = fresh->body.failed ? NULL : link;
        pta_question_free(fresh);
        return link;
    }
    fresh->number = pta_random_id();
    fresh->request = asking->request;
    fresh->report.catalog = &fresh->catalog;
    *link = fresh;
    if (!pta_mail_ask(&family->mail, fresh))
        fresh->done = true;
    return link;
}

static void await(struct pta_family *family, const struct pta_question *question)
{
    /* While the output file is written, this thread has the family thread's job as well. */
    while (!family->has_thread && family->hub && !question->done)
        pta_hub_turn(family, -1);
    uint64_t deadline = pta_now_ns() + NAP_NS;
    for (uint32_t seen; seen = family->answers, !question->done && pta_now_ns() < deadline;)
        pta_bell_wait(&family->answers, seen, deadline);
}

int pta_ask(struct pta_family *family, const struct pta_asking *asking,
            struct pta_question **question, struct pta_error *error)
{
    free_unwanted(family, pta_since(pta_now_ns(), FORGOTTEN_NS));
    struct pta_question **link = find_or_start(family, asking);
    *question = NULL;
    if (!link)
        return pta_fail_memory(error);
    struct pta_question *found = *link;
    found->wanted_ns = pta_now_ns();
    await(family, found);
    if (!found->done)
        return -EAGAIN;
    *link = found->next_asked;
    if (found->lacks_memory) {
        pta_question_free(found);
        return pta_fail_memory(error);
    }
    *question = found;
    return 0;
}
