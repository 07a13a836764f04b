/* The server's side: its door and its members. Threads: the holder of the process's place. */
#pragma once

#include "agent/family/state.h"

struct pta_member {
    struct pta_channel channel; /* closed once it is dropped */
    struct ucred peer;
    uint64_t id; /* 0 until it is welcomed */
    struct pta_roster_row row;
    uint64_t asked_ns;  /* of the oldest request since its last message; 0 if there is none */
    uint64_t traced_ns; /* when it last reported an Intel PT window */
    bool waits_to_send;
    struct pta_gauge_share share;
};

struct pta_hub {
    struct pta_family *family;
    int door, events;
    PTA_ARRAY(struct pta_member *) members; /* the oldest first; also those not yet welcomed */
    struct pta_question *questions;
    struct pta_member *heir; /* the one that it steps down for */
    bool must_reopen;        /* from counters that a member brought */
    bool has_sent_away;      /* a process that will serve next, to write the output again */
    bool is_closing;
    size_t counted; /* processes, as the metrics have it */
    struct pta_gauge_share share;
};

/* hub.c */

/* Takes over `door` and `listener`, which is -1 for a process that is leaving, also on failure. */
int pta_hub_open(struct pta_family *family, int door, int listener, struct pta_error *error);
/* One turn: waits, and does what is due. May step down, and so close the hub. */
void pta_hub_turn(struct pta_family *family, int timeout_ms);
/* Takes in what members have sent, and lets go of everything. With `will_return`, they wait for a
 * moment before one takes over. */
void pta_hub_close(struct pta_family *family, bool will_return);
/* Nothing is sent to a member that has stopped reading. */
void pta_hub_send(struct pta_hub *hub, struct pta_member *member, uint32_t type, uint64_t request,
                  struct pta_reader body);
/* Takes in all that it has sent, and closes the connection. */
void pta_hub_dismiss(struct pta_hub *hub, struct pta_member *member);

static inline bool pta_is_member(const struct pta_member *member)
{
    return member->id && member->channel.fd >= 0;
}

/* admit.c */

/* Deals with a connection's first message. False if the connection has served its purpose. */
bool pta_admit(struct pta_hub *hub, struct pta_member *member, const struct pta_message *message);
bool pta_send_welcome(struct pta_hub *hub, const struct pta_member *member);

/* intake.c */

/* Counts and archives a report or readings; `member` is NULL for the process's own. False if it is
 * not well formed. */
bool pta_take_in(struct pta_hub *hub, struct pta_member *member, const struct pta_message *message);

/* canvass.c */

void pta_canvass_start(struct pta_hub *hub, struct pta_question *question);
/* False if the reply is not well formed. */
bool pta_canvass_hear(struct pta_hub *hub, struct pta_member *member,
                      const struct pta_message *message);
/* Ends the questions that have nothing more to wait for. */
void pta_canvass_tend(struct pta_hub *hub);
bool pta_is_stalled(const struct pta_member *member);
