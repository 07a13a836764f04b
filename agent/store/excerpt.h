/* Some of the store's samples and windows, set aside so that they can be listed while recording
 * goes on. Threads: the decode thread. */
#pragma once

#include "agent/store/sample_log.h"
#include "agent/store/window_log.h"
#include "decode/model/query.h"

/* Zero is empty. */
struct pta_excerpt {
    struct pta_buffer sample_bytes;
    PTA_ARRAY(const struct pta_logged_sample *) samples; /* by thread, then time */
    PTA_ARRAY(struct pta_kept_window *) windows;         /* likewise */
    PTA_ARRAY(struct pta_event) marks; /* likewise: other events, with `tid` set and static text */
    char thread_name[PTA_THREAD_NAME_SIZE]; /* for a thread that has only marks */
    uint64_t older_tsc; /* windows that ended up to here may have been left out */
};

/* What the query's thread and span cover. Listing costs by the byte, so a query with a limit and no
 * span gets only the newest windows. -ENOMEM leaves it empty. */
int pta_excerpt_take(struct pta_excerpt *excerpt, const struct pta_sample_log *samples,
                     const struct pta_window_log *windows, const struct pta_query *query);
int pta_excerpt_copy(struct pta_excerpt *copy, const struct pta_excerpt *excerpt);
void pta_excerpt_free(struct pta_excerpt *excerpt);

struct pta_excerpt_context {
    struct pta_decoder *decoder;
    const struct pta_catalog *catalog;
    struct pta_origin origin;
    int32_t pid;
    bool instructions; /* in place of calls and samples */
};

/* Its events, thread by thread, with the time between windows as gaps. Takes over the excerpt, also
 * on failure (NULL). */
struct pta_cursor *pta_excerpt_events(struct pta_excerpt *excerpt,
                                      const struct pta_excerpt_context *context);
