/* The watches that users have set, and their figures. Threads: the decode thread. */
#pragma once

#include "agent/capture/capture.h"
#include "agent/settings/watch_list.h"
#include "agent/watch/captures.h"
#include "exporters/prometheus/readings.h"

#define PTA_MAX_WATCHES 8

struct pta_watch {
    uint32_t number;
    struct pta_watch_request request;
    struct pta_trap_plan *trap; /* NULL while it waits for its function or for breakpoints */
    uint32_t function;
    struct pta_error note; /* why it waits, or what it can't see */
    struct pta_histogram durations;
    uint64_t total_ns, max_ns, untimed, slow, rate_limited;
};

/* Empty with the three pointers set. */
struct pta_watches {
    struct pta_capture *capture;
    struct pta_store *store;
    struct pta_readings *readings;
    struct pta_watch all[PTA_MAX_WATCHES];
    size_t count;
    uint32_t last_number;
    struct pta_captures captures;
};

/* Replaces a watch of the same function. With `may_wait`, a function that isn't loaded is no
 * error. The result is valid until the next add or remove. */
struct pta_watch *pta_watches_add(struct pta_watches *watches,
                                  const struct pta_watch_request *request, bool may_wait,
                                  struct pta_error *error);
/* NULL removes all. Returns how many went. */
size_t pta_watches_remove(struct pta_watches *watches, const char *name);
/* After code was mapped: finds waiting functions, and lets go of unloaded ones. */
void pta_watches_follow_code(struct pta_watches *watches);
/* Sets the breakpoints again after a pause. */
void pta_watches_resume(struct pta_watches *watches);
/* Takes in the calls that were timed. */
void pta_watches_collect(struct pta_watches *watches);
/* Turns what the program has posted into triggers, for the next batch. */
void pta_watches_read_mail(struct pta_watches *watches, struct pta_mailbox *mailbox);
void pta_watches_take_trigger(struct pta_watches *watches, const struct pta_item *item,
                              uint64_t id_base, const struct pta_timebase *timebase);
json_t *pta_watch_json(struct pta_watches *watches, const struct pta_watch *watch);
void pta_watches_free(struct pta_watches *watches);
