/* What the decode thread leaves for the family thread, which does all the talking. Any thread. */
#pragma once

#include <pthread.h>

#include "agent/family/channel.h"
#include "exporters/prometheus/readings.h"

struct pta_question;

struct pta_mail {
    pthread_mutex_t lock;
    int wake;                 /* an eventfd; -1 between runs */
    struct pta_buffer posted; /* messages, for this process's server or, in one, for its members */
    bool takes_questions;
    struct pta_question *questions;
    PTA_ARRAY(struct pta_series) gauges; /* the latest level of each */
    struct pta_buffer orders;            /* PTA_ORDER messages, the oldest first */
};

void pta_mail_init(struct pta_mail *mail);
void pta_mail_free(struct pta_mail *mail);
void pta_mail_wake(struct pta_mail *mail);

/* Posts all of `messages`, and frees them. False, with none posted, if more than `limit` bytes are
 * waiting or memory is short. */
bool pta_mail_post(struct pta_mail *mail, struct pta_buffer *messages, size_t limit);
/* What was posted. The caller frees it. */
struct pta_buffer pta_mail_collect(struct pta_mail *mail);

/* False unless this process serves. */
bool pta_mail_ask(struct pta_mail *mail, struct pta_question *question);
/* The questions asked since the last call, as a list. */
struct pta_question *pta_mail_questions(struct pta_mail *mail, bool takes_more);

void pta_mail_note_gauges(struct pta_mail *mail, const struct pta_readings *readings);
/* For a new server, since an idle process doesn't publish. */
void pta_mail_repeat_gauges(struct pta_mail *mail);

void pta_mail_keep_order(struct pta_mail *mail, struct pta_reader body);
void pta_mail_copy_orders(struct pta_mail *mail, struct pta_buffer *out);
