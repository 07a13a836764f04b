/* Turns what a stack's listener hears into CALL and GAP events, in order of entry.
 *
 * An event needs facts that come later: its call's end, and how many callers its epoch will reveal.
 * So the trace is heard twice. The first pass keeps those facts for the few calls and epochs that
 * span many events; the second queues the others until they end. Memory thus stays small.
 *
 * Threads: one at a time. */
#pragma once

#include "decode/calls/stack.h"

struct pta_call_list;

/* Without `timed`, events are numbered from `first_tsc`. NULL if memory is short. */
struct pta_call_list *pta_call_list_new(bool timed, uint64_t first_tsc);
struct pta_listener *pta_call_list_listener(struct pta_call_list *list);
/* A gap that the open calls span. */
void pta_call_list_add_gap(struct pta_call_list *list, uint64_t from_tsc, uint64_t to_tsc,
                           enum pta_gap_reason reason);
void pta_call_list_end_pass(struct pta_call_list *list);
/* 1 with an event, 0 if more must be heard first, or -ENOMEM. */
int pta_call_list_next(struct pta_call_list *list, struct pta_event *event);
void pta_call_list_free(struct pta_call_list *list);
