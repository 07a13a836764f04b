/* What the files of this folder share.
 *
 * Threads: the process's place in the family is held by the family thread while that runs, and by
 * the decode thread before and after. */
#pragma once

#include "agent/family/archive.h"
#include "agent/family/board.h"
#include "agent/family/family.h"
#include "agent/family/kin.h"
#include "agent/family/mail.h"
#include "agent/family/question.h"
#include "agent/family/service.h"
#include "agent/family/survivors.h"

enum pta_role {
    PTA_SEEKING,
    PTA_JOINING, /* it has greeted its server, which is slow to reply */
    PTA_MEMBER,
    PTA_SERVER,
};

struct pta_lent_trace {
    uint64_t number;
    struct pta_cursor *cursor;
};

struct pta_family {
    struct pta_backend backend; /* the whole family's */
    struct pta_backend *local;
    struct pta_link *link;
    struct pta_kin kin;
    uint64_t self; /* its number as a member */

    /* Any thread. */
    struct pta_mail mail;
    struct pta_board board;
    struct pta_gauge_share share; /* under the board's lock */
    _Atomic uint64_t lineage;     /* of the archive that gets its reports; 0 if none does */
    atomic_bool has_gap;          /* some of its deltas reached no archive */
    _Atomic uint32_t source;      /* enum pta_source */
    atomic_bool has_members, has_tracing_members;
    _Atomic uint32_t answers; /* a bell, rung as questions end */
    atomic_bool is_stopping;
    struct pta_job restating;
    atomic_bool is_restating;
    _Atomic uint32_t flush; /* see pta_family_flush */

    /* The holder of the place. */
    _Atomic enum pta_role role; /* the decode thread reads it too */
    uid_t real_user;            /* as kin.user was read */
    struct pta_channel uplink;
    struct pta_hub *hub;
    struct pta_service service;
    struct pta_archive archive;
    struct pta_survivors survivors;
    uint64_t claim_after_ns; /* until then it leaves serving to others */
    bool was_placed;
    bool has_estranged_kin; /* a relative that it can't join may hold the address */
    bool could_not_lead;    /* so it asks no server to step down again */
    bool is_leaving;        /* the process is ending; it serves no HTTP and answers nothing */
    bool awaits_farewell;
    bool has_handed_over; /* its events, to an archive */
    bool wants_lead;
    char program[sizeof((struct pta_origin *)0)->program];

    /* The decode thread. */
    pthread_t thread;
    bool has_thread;
    struct pta_question *asked;
    PTA_ARRAY(struct pta_lent_trace) lent;
    uint64_t stated_lineage; /* of the archive that has its history */
    uint64_t delta_count;
    uint64_t unsent[PTA_TOTAL_COUNT];
};

/* Where the family answers, or is to. Any thread. */
struct pta_listen_address pta_family_address(const struct pta_family *family);

/* seek.c: the holder of the place. */

/* Joins the family's server or becomes it. -EAGAIN if that isn't settled by the deadline. */
int pta_seek(struct pta_family *family, uint64_t deadline_ns, struct pta_error *error);
/* Waits for the reply to a greeting; the role tells the outcome. */
int pta_await_welcome(struct pta_family *family, uint64_t deadline_ns);
/* False if the wait was cut short, because the agent is stopping. */
bool pta_nap(struct pta_family *family, uint64_t ns);

/* follow.c: the holder of the place. */

/* One turn of a member: sends what is posted, waits, and takes requests. */
void pta_follow(struct pta_family *family, int timeout_ms);
/* Whether all that was posted has been handed over. Only without the family thread. */
bool pta_is_delivered(const struct pta_family *family);
void pta_unfollow(struct pta_family *family);

/* answer.c */

/* Has the decode thread answer a server's request. False if it can't be read. */
bool pta_answer_later(struct pta_family *family, const struct pta_message *message);
/* Appends a byte of enum pta_pull_flag and the next events. As pta_wire_put_events. */
int pta_put_trace_piece(struct pta_buffer *out, struct pta_cursor *cursor);
void pta_close_lent_traces(struct pta_family *family);

/* publish.c */

/* Its reports go to this archive from now on. The holder of the place. */
void pta_set_lineage(struct pta_family *family, uint64_t lineage);
/* Posts its whole history. The decode thread. */
void pta_post_total(struct pta_family *family, const struct pta_report *total);

/* routes.c, trace.c: the decode thread. */

void pta_routes_init(struct pta_family *family);
/* Takes over `local`, which may be NULL, and the question's respondents, also on failure (NULL). */
struct pta_cursor *pta_family_trace(struct pta_family *family, struct pta_cursor *local,
                                    struct pta_question *opened);

/* leave.c */

/* Hands over what the process recorded, and writes the output file if that falls to it. */
void pta_leave(struct pta_family *family, const struct pta_report *total);
