/* Merges each thread's samples with the calls of its windows, and marks the time between. */
#include <errno.h>

#include "agent/store/excerpt.h"
#include "decode/base/util.h"

struct listing {
    struct pta_cursor cursor;
    struct pta_excerpt excerpt;
    struct pta_excerpt_context context;

    /* The present thread's part of the excerpt. */
    size_t sample, samples_end, window, windows_end, mark, marks_end;
    uint64_t traced_until;        /* 0 before its first window */
    uint64_t first_tsc, last_tsc; /* of its samples, while the gaps around its windows are due */

    struct pta_window view;
    struct pta_cursor *inner; /* of the window being listed */
    bool inner_has_begun;
    uint64_t instructions;
    struct pta_event queue[2]; /* the next events of the windows: at most a gap and one more */
    size_t queued;
    uint64_t others_tsc; /* none of the thread's remaining samples and marks is earlier */
};

static void queue_gap_before(struct listing *listing, uint64_t tsc, bool lost_start)
{
    uint64_t from = listing->traced_until ? listing->traced_until : listing->first_tsc;
    bool older = lost_start || (!listing->traced_until && from < listing->excerpt.older_tsc);
    if (from && from < tsc)
        listing->queue[listing->queued++] =
            (struct pta_event){ .kind = PTA_EVENT_GAP,
                                .reason = older ? PTA_GAP_OLDER : PTA_GAP_UNTRACED,
                                .tsc = from,
                                .end_tsc = tsc };
}

static void begin_window(struct listing *listing, const struct pta_kept_window *kept, uint64_t tsc)
{
    if (kept->lost_start && (!listing->first_tsc || kept->open_tsc < listing->first_tsc))
        listing->first_tsc = kept->open_tsc;
    queue_gap_before(listing, kept->lost_start ? tsc : pta_min(tsc, kept->open_tsc),
                     kept->lost_start);
    listing->inner_has_begun = true;
}

static void note_window_event(struct listing *listing, const struct pta_kept_window *kept,
                              struct pta_event *event)
{
    /* Events without a time are placed among the samples by their window's. */
    if (event->flags & PTA_UNTIMED && !kept->config.tsc)
        event->tsc = event->end_tsc = kept->open_tsc;
    if (!listing->inner_has_begun)
        begin_window(listing, kept, event->tsc);
    listing->traced_until = pta_max(listing->traced_until, pta_max(event->tsc, event->end_tsc));
    if (event->kind == PTA_EVENT_INSTRUCTION)
        event->value = listing->instructions++;
}

static void leave_window(struct listing *listing, const struct pta_kept_window *kept)
{
    if (listing->inner_has_begun && !kept->cut_short)
        listing->traced_until = pta_max(listing->traced_until, kept->end_tsc);
    pta_cursor_close(listing->inner);
    listing->inner = NULL;
    listing->inner_has_begun = false;
    listing->window++;
}

static bool enter_window(struct listing *listing, const struct pta_kept_window *kept)
{
    struct pta_decoder *decoder = listing->context.decoder;
    listing->view = pta_kept_window_view(kept);
    return (listing->inner = listing->context.instructions
                                 ? pta_window_instructions(decoder, &listing->view)
                                 : pta_window_calls(decoder, &listing->view));
}

/* Returns 1 where the windows' next event is the next of all, and is left in *event alone. */
static int fill_queue(struct listing *listing, struct pta_event *event)
{
    while (!listing->queued && listing->window < listing->windows_end) {
        const struct pta_kept_window *kept = listing->excerpt.windows.items[listing->window];
        if (!listing->inner && !enter_window(listing, kept))
            return -ENOMEM;
        int result = listing->inner->next(listing->inner, event);
        if (result < 0)
            return result;
        if (!result) {
            leave_window(listing, kept);
            continue;
        }
        note_window_event(listing, kept, event);
        if (!listing->queued && event->tsc < listing->others_tsc)
            return 1;
        listing->queue[listing->queued++] = *event;
    }
    if (!listing->queued && listing->last_tsc) {
        queue_gap_before(listing, listing->last_tsc, false);
        listing->last_tsc = 0;
    }
    return 0;
}

// NOLINTBEGIN(clang-analyzer-core.NullDereference): an array with a count has items
static bool begin_thread(struct listing *listing, struct pta_event *event)
{
    const struct pta_excerpt *excerpt = &listing->excerpt;
    const struct pta_logged_sample *const *samples = excerpt->samples.items;
    struct pta_kept_window *const *windows = excerpt->windows.items;
    int32_t tid =
        listing->sample < excerpt->samples.count ? samples[listing->sample]->tid : INT32_MAX;
    if (listing->window < excerpt->windows.count && windows[listing->window]->tid < tid)
        tid = windows[listing->window]->tid;
    if (listing->mark < excerpt->marks.count && excerpt->marks.items[listing->mark].tid < tid)
        tid = excerpt->marks.items[listing->mark].tid;
    if (tid == INT32_MAX)
        return false;

    *event = (struct pta_event){ .kind = PTA_EVENT_THREAD,
                                 .pid = listing->context.pid,
                                 .tid = tid,
                                 .text = excerpt->thread_name };
    for (; listing->marks_end < excerpt->marks.count &&
           excerpt->marks.items[listing->marks_end].tid == tid;
         listing->marks_end++)
        listing->mark += excerpt->marks.items[listing->marks_end].kind == PTA_EVENT_THREAD;
    listing->traced_until = listing->first_tsc = listing->last_tsc = listing->instructions = 0;
    listing->others_tsc = 0;
    uint64_t named_tsc = 0;
    for (;
         listing->windows_end < excerpt->windows.count && windows[listing->windows_end]->tid == tid;
         listing->windows_end++) {
        event->text = windows[listing->windows_end]->thread_name;
        named_tsc = windows[listing->windows_end]->end_tsc;
    }
    while (listing->samples_end < excerpt->samples.count &&
           samples[listing->samples_end]->tid == tid)
        listing->samples_end++;
    if (listing->sample == listing->samples_end)
        return true;
    const struct pta_logged_sample *last = samples[listing->samples_end - 1];
    if (last->tsc > named_tsc)
        event->text = pta_catalog_text(listing->context.catalog, last->thread_name);
    if (listing->context.origin.has_calls) {
        listing->first_tsc = samples[listing->sample]->tsc;
        listing->last_tsc = last->tsc;
    }
    return true;
}

// NOLINTEND(clang-analyzer-core.NullDereference)

static int next(struct pta_cursor *cursor, struct pta_event *event)
{
    struct listing *listing = (struct listing *)cursor;
    int result = fill_queue(listing, event);
    if (result)
        return result;
    const struct pta_logged_sample *sample = listing->sample < listing->samples_end
                                                 ? listing->excerpt.samples.items[listing->sample]
                                                 : NULL;
    const struct pta_event *mark =
        listing->mark < listing->marks_end ? &listing->excerpt.marks.items[listing->mark] : NULL;
    listing->others_tsc = pta_min(sample ? sample->tsc : UINT64_MAX, mark ? mark->tsc : UINT64_MAX);
    if (mark && (!sample || mark->tsc <= sample->tsc) &&
        (!listing->queued || mark->tsc < listing->queue[0].tsc)) {
        listing->mark++;
        *event = *mark;
        return 1;
    }
    if (listing->queued && (!sample || listing->queue[0].tsc <= sample->tsc)) {
        *event = listing->queue[0];
        if (--listing->queued)
            listing->queue[0] = listing->queue[1];
        return 1;
    }
    if (!sample)
        return begin_thread(listing, event);
    listing->sample++;
    *event = (struct pta_event){
        .kind = PTA_EVENT_STACK,
        .flags = sample->truncated ? PTA_TRUNCATED : 0,
        .function = pta_catalog_frame(cursor->catalog, sample->frames[sample->depth - 1])->function,
        .depth = sample->depth,
        .tsc = sample->tsc,
        .value = sample->cpu_ns,
        .frames = sample->frames,
    };
    return 1;
}

static void close_listing(struct pta_cursor *cursor)
{
    struct listing *listing = (struct listing *)cursor;
    pta_cursor_close(listing->inner);
    pta_excerpt_free(&listing->excerpt);
    free(listing);
}

struct pta_cursor *pta_excerpt_events(struct pta_excerpt *excerpt,
                                      const struct pta_excerpt_context *context)
{
    struct listing *listing = malloc(sizeof *listing);
    if (!listing) {
        pta_excerpt_free(excerpt);
        return NULL;
    }
    *listing = (struct listing){
        .cursor = { next, close_listing, context->catalog, context->origin, false },
        .excerpt = *excerpt,
        .context = *context,
    };
    *excerpt = (struct pta_excerpt){ 0 };
    return &listing->cursor;
}
