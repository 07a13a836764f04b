/* What the cursors over a trace share: a source that is fed to a stream in slices.
 * Private to this folder. */
#pragma once

#include "decode/pt/stream.h"

/* The first member of such a cursor. */
struct pta_listing {
    struct pta_cursor cursor;
    struct pta_watcher watcher;
    struct pta_decoder *decoder;
    struct pta_pt_source *source;
    struct pta_stream *stream; /* NULL between passes */
    struct pta_piece piece;    /* what is left of it */
    uint64_t totals[PTA_TOTAL_COUNT];
    /* The source, if the trace is a window. */
    struct pta_pt_source window_source;
    struct pta_piece window;
    bool window_given;
};

/* A zeroed cursor of `size` bytes, for a source or else for a window; NULL if memory is short. */
void *pta_listing_new(size_t size, struct pta_decoder *decoder, struct pta_pt_source *source,
                      const struct pta_window *window);
/* Decodes up to `size` more bytes. Returns 1, 0 once the pass has ended, or -errno. */
int pta_listing_step(struct pta_listing *listing, struct pta_listener *listener, size_t size);

#define PTA_CONTAINER(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))
