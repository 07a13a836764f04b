/* Whether a held thread could call pthread_create where it stands, judged from its whole stack.
 * For the command only. */
#pragma once

#include "agent/attach/borrow.h"

struct pta_judge;

struct pta_verdict {
    const char *objection; /* completes "the thread was ..."; NULL at a safe point */
    uint64_t way_out;      /* with an objection: where the thread will return to safety, or 0 */
    bool is_passing;       /* with an objection: a running thread soon leaves such a place */
    bool is_partial;       /* the stack could not be followed to its start */
    bool holds_loader_lock;
};

/* Reads the symbols that it will need, so that no thread waits for that. NULL if memory is short.
 */
struct pta_judge *pta_judge_new(const struct pta_target *target, const struct pta_gadgets *gadgets);
/* Reads the mappings again, for new threads and libraries. */
void pta_judge_refresh(struct pta_judge *judge);
struct pta_verdict pta_judge_thread(struct pta_judge *judge, const struct pta_hold *hold);
void pta_judge_free(struct pta_judge *judge);
