/* What was kept of slow calls: the slowest and the newest. Threads: the decode thread. */
#pragma once

#include <jansson.h>

#include "agent/store/excerpt.h"
#include "agent/store/store.h"

struct pta_kept_capture {
    uint64_t id;
    struct pta_trigger trigger;
    uint64_t from_tsc; /* the span that it shows ends with the trigger */
    char thread_name[PTA_THREAD_NAME_SIZE];
    struct pta_excerpt excerpt;
    uint64_t blocked_ns, preempted_ns;
    double traced_share; /* of the span, by Intel PT */
    uint32_t culprit;    /* the function that its samples give the most time */
};

/* Zero is empty. */
struct pta_captures {
    PTA_ARRAY(struct pta_kept_capture) all; /* oldest first */
    uint64_t last_number;
};

/* Takes a TRIGGER item, whose samples and trace the store has already. Its ID is `id_base` plus its
 * number. Returns that, or 0 if there is no capture. */
uint64_t pta_captures_add(struct pta_captures *captures, struct pta_store *store,
                          const struct pta_item *item, uint64_t id_base,
                          const struct pta_timebase *timebase);
const struct pta_kept_capture *pta_captures_find(const struct pta_captures *captures, uint64_t id);
json_t *pta_capture_json(const struct pta_kept_capture *capture, const struct pta_store *store,
                         const struct pta_timebase *timebase);
/* NULL if memory is short. */
struct pta_cursor *pta_capture_events(const struct pta_kept_capture *capture,
                                      const struct pta_excerpt_context *context);
/* When the oldest of their trace began, or UINT64_MAX. */
uint64_t pta_captures_oldest_tsc(const struct pta_captures *captures);
void pta_captures_free(struct pta_captures *captures);
