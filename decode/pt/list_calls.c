/* The cursor over a trace's calls. */
#include <errno.h>

#include "decode/calls/list.h"
#include "decode/pt/listing.h"

/* Bounds the events that one step of the second pass queues. */
#define SLICE_SIZE (16 * PTA_KIB)
#define SLICES_PER_TURN 16

struct calls {
    struct pta_listing listing;
    struct pta_call_list *list;
    unsigned passes; /* that have ended */
};

static void hear_kernel(struct pta_watcher *watcher, uint64_t from_tsc, uint64_t to_tsc)
{
    struct calls *calls = PTA_CONTAINER(watcher, struct calls, listing.watcher);
    pta_call_list_add_gap(calls->list, from_tsc, to_tsc, PTA_GAP_KERNEL);
}

static int next_call(struct pta_cursor *cursor, struct pta_event *event)
{
    struct calls *calls = (struct calls *)cursor;
    struct pta_listing *listing = &calls->listing;
    for (unsigned slices = 0; slices < SLICES_PER_TURN; slices++) {
        int result = pta_call_list_next(calls->list, event);
        if (result || calls->passes == 2)
            return result;
        result = pta_listing_step(listing, pta_call_list_listener(calls->list), SLICE_SIZE);
        if (result == 0) {
            pta_call_list_end_pass(calls->list);
            if (++calls->passes == 1)
                result = listing->source->rewind(listing->source);
        }
        if (result < 0)
            return result;
    }
    return -EAGAIN;
}

static void close_calls(struct pta_cursor *cursor)
{
    struct calls *calls = (struct calls *)cursor;
    pta_stream_free(calls->listing.stream);
    pta_call_list_free(calls->list);
    free(calls);
}

static struct pta_cursor *open_calls(struct pta_decoder *decoder, struct pta_pt_source *source,
                                     const struct pta_window *window)
{
    struct calls *calls = pta_listing_new(sizeof *calls, decoder, source, window);
    if (!calls)
        return NULL;
    const struct pta_pt_config *config = &calls->listing.source->config;
    if (!(calls->list = pta_call_list_new(config->tsc, config->reference_tsc))) {
        free(calls);
        return NULL;
    }
    calls->listing.watcher.kernel = config->kernel ? hear_kernel : NULL;
    calls->listing.cursor.next = next_call;
    calls->listing.cursor.close = close_calls;
    return &calls->listing.cursor;
}

struct pta_cursor *pta_source_calls(struct pta_decoder *decoder, struct pta_pt_source *source)
{
    return open_calls(decoder, source, NULL);
}

struct pta_cursor *pta_window_calls(struct pta_decoder *decoder, const struct pta_window *window)
{
    return open_calls(decoder, NULL, window);
}
