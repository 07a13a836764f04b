/* What the processes of a family say to each other, over abstract unix stream sockets. One of them,
 * the server, answers HTTP; the others are its members. Any thread. */
#pragma once

#include "agent/family/birth.h"
#include "agent/settings/listen.h"
#include "decode/model/query.h"

/* Part of every socket's name, so versions that differ never meet. */
#define PTA_PROTOCOL "ptagent2"

enum pta_message_type {
    /* The first message on a connection, and the replies to it. */
    PTA_HELLO = 1, /* struct pta_hello, with the counters' file if it has that */
    PTA_WELCOME,   /* struct pta_welcome, with the counters' file and perhaps the archive's */
    PTA_REFUSED,   /* a stranger */
    PTA_FULL,      /* no descriptor to spare */
    PTA_WHO,       /* from a command */
    PTA_ROSTER,    /* struct pta_listen_address, then a struct pta_roster_row for each process */

    /* From a member, unasked. */
    PTA_DELTA,          /* a piece of the report since the last delta */
    PTA_TOTAL,          /* the first piece of all that it has recorded, in place of what it sent */
    PTA_TOTAL_MORE,     /* a further piece of that */
    PTA_LAST_TRACE,     /* at its end, for the output file: a piece of its events */
    PTA_LAST_RECORDING, /* likewise: its perf.data */
    PTA_RELATIVE,       /* only in the archive: see journal.h */
    PTA_READINGS,
    PTA_FAREWELL, /* with an output file; returned unless the server is ending too */

    /* From the server. Each but the first begins with a struct pta_request. */
    PTA_WAIT,      /* the server is leaving, but it or a chosen heir will be back at once */
    PTA_REFRESH,   /* not answered */
    PTA_REPORT,    /* answered with pieces of a report */
    PTA_OPEN,      /* answered with the trace's origin */
    PTA_PULL,      /* answered with a byte of enum pta_pull_flag and a piece of events */
    PTA_CLOSE,     /* not answered */
    PTA_RECORDING, /* answered with a perf.data */
    PTA_CALL,      /* the route and its parameters follow, as texts; answered with JSON */
    PTA_ORDER,     /* a call that stands, for processes that join later too; not answered */
    PTA_NOTE,      /* an order that it has carried out, to pass on should it come to serve */

    /* From a member, with the request's number. */
    PTA_HEARD,  /* at once, however busy its decode thread is */
    PTA_PART,   /* more follows */
    PTA_ANSWER, /* the only or last part */
    PTA_FAILED, /* struct pta_error */
};

/* Which metrics a process follows; zero for none. */
struct pta_board_mark {
    uint64_t first_tsc; /* when they started from zero */
    uint64_t cpu_ns;    /* how far they have counted */
};

enum pta_intent {
    PTA_TO_JOIN,
    PTA_TO_LEAD,  /* asks the server to step down */
    PTA_TO_WATCH, /* wants only the counters, in case it is the next to serve */
};

struct pta_hello {
    uint64_t family, member;
    struct pta_board_mark counted; /* a server that yields to this steps down */
    struct pta_family_key key;     /* zero for a server that the sender doesn't trust */
    int32_t top;                   /* its topmost ancestor with the agent, or itself */
    int32_t lost_parent;  /* if that one is an orphan, the parent it had or was given; else 0 */
    int32_t orphan_group; /* see pta_kin_orphan_group */
    uint32_t intent;      /* enum pta_intent */
    uint32_t is_new;      /* has never been welcomed */
    uint32_t source;
    char program[64];
};

struct pta_welcome {
    uint64_t family;
    uint64_t lineage; /* of the archive */
    struct pta_family_key key;
    uint32_t port, stepped_down;
};

struct pta_roster_row {
    int32_t pid;
    uint32_t user, source;
    char program[64];
};

struct pta_request {
    struct pta_query query;
    uint64_t trace;        /* PULL, CLOSE: the number of the request that opened it */
    uint64_t hold_ns;      /* REFRESH */
    uint32_t fresh_window; /* REFRESH */
    uint32_t parts;        /* REPORT */
};

enum pta_pull_flag {
    PTA_PULL_ENDED = 1,
    PTA_PULL_TRUNCATED = 2,
    PTA_PULL_HAS_CALLS = 4,
};
