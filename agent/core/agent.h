/* The core's state, shared by the files of this folder. It lasts across pauses.
 *
 * Threads: the decode thread, except where a member's own header says otherwise. */
#pragma once

#include "agent/core/budget.h"
#include "agent/core/jobs.h"
#include "agent/core/ledger.h"
#include "agent/counters/counters.h"
#include "agent/watch/watches.h"
#include "exporters/prometheus/readings.h"

/* When the decode thread wakes, and for what. */
struct pta_tempo {
    uint64_t looked_ns; /* when the last whole round was */
    int64_t untimed_ns; /* pta_capture_untimed_ns then */
    bool ran_unseen;    /* the host used the CPU since then */
    bool is_calm;
};

struct pta_core {
    struct pta_backend backend; /* for this process alone */
    struct pta_link *link;
    struct pta_capture capture;
    struct pta_capture_state state; /* at the last round */
    struct pta_store store;
    struct pta_budget budget;
    struct pta_ledger ledger;
    struct pta_jobs jobs;
    struct pta_watches watches;
    struct pta_counters counters;
    struct pta_family *family;
    struct pta_origin origin;
    struct pta_readings readings;
    atomic_bool is_recording; /* any thread may read */

    struct pta_tempo tempo;
    uint64_t next_wake_ns, sliced_ns;
    uint64_t load_since_ns, load_host_ns;
    struct {
        uint64_t read_tsc, next_ns;
        long faults; /* when they were read */
    } mappings;
    uint64_t refusals;
    bool has_news, is_slicing;
};

/* round.c */

/* Takes in what was recorded, settles the budget, and sets `next_wake_ns`. */
void pta_core_round(struct pta_core *core);
/* As much of a round as is needed, at `next_wake_ns` or when capture has rung. */
void pta_core_wake(struct pta_core *core);
/* A round and a slice, so that answers reach up to now. */
void pta_core_refresh(struct pta_core *core);
/* Charges the agent's own CPU time to the budget. */
void pta_core_pay(struct pta_core *core);

/* slice.c: ends the current slice at the last round, and publishes it. */
void pta_core_slice(struct pta_core *core);

/* mappings.c */

/* Returns whether it read them. Without `look`, it does so only if the batch shows the need. */
bool pta_core_follow_mappings(struct pta_core *core, const struct pta_batch *batch, bool look);
/* Makes sure that all code mapped by now is known. */
void pta_core_read_mappings(struct pta_core *core);

/* backend.c */

void pta_core_init_backend(struct pta_core *core);
/* Fails with ENOENT unless `pid` is 0 or this process. */
int pta_core_check_pid(const struct pta_core *core, pid_t pid, struct pta_error *error);

/* The JSON routes. Each fills *answer, or fails as a pta_backend does. */
typedef int pta_route(struct pta_core *core, const json_t *parameters, json_t **answer,
                      struct pta_error *error);

pta_route pta_route_watches, pta_route_add_watch, pta_route_remove_watch, pta_route_captures;
pta_route pta_route_status, pta_route_start, pta_route_stop;
pta_route pta_route_counters, pta_route_set_counters;

/* control.c: a process or thread ID among the parameters; 0 if it is absent. */
int pta_core_read_id(const json_t *parameters, const char *name, pid_t *id,
                     struct pta_error *error);
/* control.c: fails with EOPNOTSUPP, saying why there is no Intel PT for `what`. */
int pta_core_lacks_pt(struct pta_core *core, const char *what, struct pta_error *error);

/* watch_routes.c: fails with NULL and ENOENT. */
const struct pta_kept_capture *pta_core_find_capture(struct pta_core *core, uint64_t id,
                                                     struct pta_error *error);

/* status.c: a thread as /status shows it. Needs the capture lock. */
json_t *pta_thread_status(struct pta_core *core, struct pta_thread *thread);

/* log.c: a line in PTAGENT_LOG, if that is set. */
void pta_core_log(const struct pta_link *link, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
