#include "decode/pt/listing.h"

#include <errno.h>

static int next_of_window(struct pta_pt_source *source, struct pta_piece *piece)
{
    struct pta_listing *listing = PTA_CONTAINER(source, struct pta_listing, window_source);
    bool given = listing->window_given;
    listing->window_given = true;
    if (!given)
        *piece = listing->window;
    return !given;
}

static int rewind_window(struct pta_pt_source *source)
{
    PTA_CONTAINER(source, struct pta_listing, window_source)->window_given = false;
    return 0;
}

void *pta_listing_new(size_t size, struct pta_decoder *decoder, struct pta_pt_source *source,
                      const struct pta_window *window)
{
    struct pta_listing *listing = calloc(1, size);
    if (!listing)
        return NULL;
    if (!source) {
        listing->window = (struct pta_piece){ .bytes = window->bytes, .size = window->size };
        source = &listing->window_source;
        *source = (struct pta_pt_source){ next_of_window, rewind_window, window->config,
                                          window->anchors, window->anchor_count };
    }
    listing->decoder = decoder;
    listing->source = source;
    listing->cursor.catalog = pta_space_catalog(decoder->code.space);
    listing->cursor.origin =
        (struct pta_origin){ .source = PTA_SOURCE_INTEL_PT,
                             .has_calls = true,
                             .has_call_time = source->config.tsc,
                             .timebase.tsc_hz = source->config.tsc_hz,
                             .resolution_ns = pta_pt_resolution_ns(&source->config) };
    return listing;
}

int pta_listing_step(struct pta_listing *listing, struct pta_listener *listener, size_t size)
{
    struct pta_piece *piece = &listing->piece;
    if (!listing->stream)
        listing->stream = pta_stream_open_listed(listing->decoder, listing->source, listener,
                                                 &listing->watcher, listing->totals);
    if (!listing->stream)
        return -ENOMEM;
    if (!piece->size) {
        int result = listing->source->next(listing->source, piece);
        if (result <= 0)
            piece->size = 0;
        if (result == 0) {
            pta_stream_close(listing->stream);
            listing->stream = NULL;
        }
        if (result <= 0)
            return result;
        if (piece->after_gap)
            pta_stream_gap(listing->stream, piece->reason);
    }
    size = pta_min(size, piece->size);
    if (!size)
        return 1;
    pta_stream_feed(listing->stream, piece->bytes, size);
    piece->bytes += size;
    piece->size -= size;
    return listing->totals[PTA_TOTAL_FAILED_ALLOCATIONS] ? -ENOMEM : 1;
}
