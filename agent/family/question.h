/* A request that a server puts to its members, and their answers added up. It always comes to an
 * end: a member that is stopped or dying is left out.
 *
 * Threads: the decode thread makes and frees it; in between it is the family thread's, until `done`
 * is set. */
#pragma once

#include <jansson.h>
#include <stdatomic.h>

#include "agent/family/protocol.h"
#include "decode/base/buffer.h"
#include "decode/base/error.h"
#include "decode/model/report.h"

struct pta_family;

struct pta_respondent {
    uint64_t member;
    pid_t pid;
};

typedef PTA_ARRAY(struct pta_respondent) pta_respondents;

struct pta_asking {
    uint32_t type;   /* PTA_REPORT, PTA_OPEN, PTA_PULL, PTA_RECORDING or PTA_CALL */
    uint64_t member; /* 0 for all that the query's pid allows */
    struct pta_request request;
    const char *route; /* and `parameters`: for a call */
    const json_t *parameters;
};

struct pta_question {
    struct pta_question *next_asked; /* the decode thread's list, */
    uint64_t wanted_ns;              /* and when it last looked */
    uint32_t type;
    uint64_t member, number;
    struct pta_request request;
    struct pta_buffer body; /* as it is sent */
    atomic_bool done;

    struct pta_question *next_open;
    uint64_t asked_ns;
    struct pta_map waiting, answered; /* by member */

    bool has_answer, lacks_memory;
    struct pta_error error; /* the most telling of the members' */
    pta_respondents respondents;
    PTA_ARRAY(pid_t) silent;
    struct pta_catalog catalog;
    struct pta_report report; /* REPORT; for OPEN, its origin */
    struct pta_buffer bytes;  /* PULL, RECORDING */
    json_t *json;             /* CALL */
};

/* The finished question, which the caller frees; or -EAGAIN, to be asked again later in the same
 * words; or another failure. Sleeps for a few milliseconds at most. */
int pta_ask(struct pta_family *family, const struct pta_asking *asking,
            struct pta_question **question, struct pta_error *error);
/* Sends PTA_REFRESH, PTA_CLOSE or PTA_NOTE, which get no answer. */
void pta_tell(struct pta_family *family, const struct pta_asking *asking);
/* Accepts NULL. */
void pta_question_free(struct pta_question *question);
/* Frees those that nobody came back for, once this process has stopped serving. */
void pta_questions_free(struct pta_family *family);
