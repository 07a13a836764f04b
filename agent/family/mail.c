#include "agent/family/mail.h"

#include <string.h>
#include <sys/eventfd.h>

#include "agent/family/protocol.h"
#include "agent/family/question.h"
#include "agent/family/wire.h"

#define MAX_ORDER_BYTES (64 * PTA_KIB)

void pta_mail_init(struct pta_mail *mail)
{
    *mail = (struct pta_mail){ .lock = PTHREAD_MUTEX_INITIALIZER, .wake = -1 };
}

void pta_mail_free(struct pta_mail *mail)
{
    pta_buffer_free(&mail->posted);
    pta_buffer_free(&mail->orders);
    pta_array_free(&mail->gauges);
}

void pta_mail_wake(struct pta_mail *mail)
{
    if (mail->wake >= 0)
        eventfd_write(mail->wake, 1);
}

bool pta_mail_post(struct pta_mail *mail, struct pta_buffer *messages, size_t limit)
{
    pthread_mutex_lock(&mail->lock);
    bool posted = mail->posted.size <= limit && pta_messages_append(&mail->posted, messages);
    pthread_mutex_unlock(&mail->lock);
    pta_buffer_free(messages);
    pta_mail_wake(mail);
    return posted;
}

struct pta_buffer pta_mail_collect(struct pta_mail *mail)
{
    pthread_mutex_lock(&mail->lock);
    struct pta_buffer posted = mail->posted;
    mail->posted = (struct pta_buffer){ 0 };
    pthread_mutex_unlock(&mail->lock);
    return posted;
}

bool pta_mail_ask(struct pta_mail *mail, struct pta_question *question)
{
    pthread_mutex_lock(&mail->lock);
    bool taken = mail->takes_questions;
    struct pta_question **end = &mail->questions;
    while (*end)
        end = &(*end)->next_open;
    if (taken)
        *end = question;
    pthread_mutex_unlock(&mail->lock);
    pta_mail_wake(mail);
    return taken;
}

struct pta_question *pta_mail_questions(struct pta_mail *mail, bool takes_more)
{
    pthread_mutex_lock(&mail->lock);
    struct pta_question *questions = mail->questions;
    mail->questions = NULL;
    mail->takes_questions = takes_more;
    pthread_mutex_unlock(&mail->lock);
    return questions;
}

static struct pta_series *find_gauge(struct pta_mail *mail, const struct pta_series_id *id)
{
    pta_array_each (gauge, &mail->gauges)
        if (memcmp(&gauge->id, id, sizeof *id) == 0)
            return gauge;
    return mail->gauges.count < PTA_MAX_SERIES ? pta_array_push(&mail->gauges) : NULL;
}

void pta_mail_note_gauges(struct pta_mail *mail, const struct pta_readings *readings)
{
    pthread_mutex_lock(&mail->lock);
    for (uint32_t i = 0; i < readings->series_count; i++) {
        const struct pta_series *series = &readings->series[i];
        struct pta_series *gauge =
            series->id.kind == PTA_GAUGE ? find_gauge(mail, &series->id) : NULL;
        if (gauge)
            *gauge = *series;
    }
    pthread_mutex_unlock(&mail->lock);
}

void pta_mail_repeat_gauges(struct pta_mail *mail)
{
    pthread_mutex_lock(&mail->lock);
    size_t start = pta_message_begin(&mail->posted, PTA_READINGS, 0);
    pta_wire_put_readings(&mail->posted, NULL, 0, mail->gauges.items, mail->gauges.count);
    pta_message_end(&mail->posted, start);
    pthread_mutex_unlock(&mail->lock);
}

void pta_mail_keep_order(struct pta_mail *mail, struct pta_reader body)
{
    pthread_mutex_lock(&mail->lock);
    pta_message_add(&mail->orders, PTA_ORDER, 0, body.at, (size_t)(body.end - body.at));
    struct pta_reader rest = pta_messages_in(&mail->orders);
    struct pta_message oldest;
    while ((size_t)(rest.end - rest.at) > MAX_ORDER_BYTES && pta_message_take(&rest, &oldest))
        continue;
    if (mail->orders.size > MAX_ORDER_BYTES)
        pta_buffer_drop(&mail->orders, (size_t)(rest.at - mail->orders.bytes));
    pthread_mutex_unlock(&mail->lock);
}

void pta_mail_copy_orders(struct pta_mail *mail, struct pta_buffer *out)
{
    pthread_mutex_lock(&mail->lock);
    pta_messages_append(out, &mail->orders);
    pthread_mutex_unlock(&mail->lock);
}
