/* Recent Intel PT windows: decoded into figures as their bytes arrive, and kept raw so that single
 * calls can be listed on request.
 *
 * Threads: the decode thread. */
#pragma once

#include "agent/capture/batch.h"
#include "decode/base/buffer.h"
#include "decode/pt/decoder.h"

/* Shared by the log and the answers that list it, and never changed while it is shared. */
struct pta_kept_window {
    unsigned users;
    uint64_t number;
    int32_t tid;
    char thread_name[PTA_THREAD_NAME_SIZE];
    struct pta_pt_config config; /* its reference_tsc is just before the window opened */
    uint64_t open_tsc, end_tsc;  /* it recorded between these, */
    bool lost_start, cut_short;  /* unless its first bytes are gone, or it stopped by itself */
    struct pta_buffer bytes;
    PTA_ARRAY(struct pta_anchor) anchors; /* the newest few; owns their addresses */
};

struct pta_window_entry {
    struct pta_kept_window *kept;
    bool is_open;
    struct pta_stream *stream; /* while it is open, from its first bytes on */
    uint64_t bytes_tsc;        /* none of its kept bytes is older */
    uint64_t anchored_tsc;     /* the stream has the anchors up to here */
};

/* Empty with `decoder` set. */
struct pta_window_log {
    struct pta_decoder *decoder;
    PTA_ARRAY(struct pta_window_entry) entries; /* in the order they opened */
    uint64_t forgotten_tsc; /* the end of the newest window that was dropped for its age */
};

/* Takes a WINDOW_ item, and counts what is lost in `totals`. */
void pta_window_log_add(struct pta_window_log *log, const struct pta_item *item, uint64_t *totals);
/* Copies a stack sample that was taken during that window. */
void pta_window_log_anchor(struct pta_window_log *log, uint64_t window,
                           const struct pta_anchor *anchor);
/* Drops the oldest trace until at most `bytes` are left. Returns how many windows lost some. */
unsigned pta_window_log_fit(struct pta_window_log *log, size_t bytes);
/* Drops the trace that began before `tsc`, and returns when the oldest of the rest did, or
 * UINT64_MAX. Until then the mappings of that time are needed. */
uint64_t pta_window_log_expire(struct pta_window_log *log, uint64_t tsc);
void pta_window_log_free(struct pta_window_log *log);

/* Valid until the caller's share is released. */
struct pta_window pta_kept_window_view(const struct pta_kept_window *kept);
/* A share is taken by adding to `users`. Accepts NULL. */
void pta_kept_window_release(struct pta_kept_window *kept);
