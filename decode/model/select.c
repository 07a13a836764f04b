#include "decode/model/select.h"

#include <errno.h>
#include <string.h>

#include "decode/base/util.h"

/* Events looked at before the caller gets a turn. */
#define SLICE 32768

struct kept {
    struct pta_event event; /* owns its frames and text */
    uint64_t order;
};

/* The best `limit` events of some kinds, as a heap with the worst on top. */
typedef PTA_ARRAY(struct kept) kept_list;

struct selection {
    struct pta_cursor cursor;
    struct pta_cursor *all;
    struct pta_query query;
    uint64_t min_ticks;
    struct pta_map matches; /* by function: 1 for no, 2 for yes */
    bool thread_wanted;
    bool inside;           /* of a call of the function asked for, */
    uint32_t inside_depth; /* which is at this depth */
    uint64_t instructions;

    kept_list threads, spans, samples, marks;
    uint64_t order;
    bool gathered;
    size_t served;
};

static bool is_asked_for(struct selection *selection, uint32_t function)
{
    uint64_t known = pta_map_get(&selection->matches, function);
    if (!known) {
        const char *name = pta_catalog_function_name(selection->all->catalog, function);
        size_t length = strlen(selection->query.function);
        /* A C++ name matches without its parameters. */
        known = 1U + (strncmp(name, selection->query.function, length) == 0 &&
                      (name[length] == '\0' || name[length] == '('));
        pta_map_put(&selection->matches, function, known);
    }
    return known == 2;
}

static bool passes_function(struct selection *selection, const struct pta_event *event)
{
    switch (event->kind) {
    case PTA_EVENT_CALL:
        if (selection->inside && event->depth > selection->inside_depth)
            return true;
        selection->inside_depth = event->depth;
        return selection->inside = is_asked_for(selection, event->function);
    case PTA_EVENT_STACK:
        for (uint32_t i = 0; i < event->depth; i++)
            if (is_asked_for(
                    selection,
                    pta_catalog_frame(selection->all->catalog, event->frames[i])->function))
                return true;
        return false;
    case PTA_EVENT_INSTRUCTION:
        return is_asked_for(selection, event->function);
    case PTA_EVENT_GAP:
        selection->inside = false;
        return true;
    default:
        return true;
    }
}

static uint64_t ticks_of(const struct pta_event *event)
{
    return event->flags & PTA_UNTIMED ? 0 : pta_since(event->end_tsc, event->tsc);
}

static bool passes(struct selection *selection, const struct pta_event *event)
{
    const struct pta_query *query = &selection->query;
    if (event->kind == PTA_EVENT_THREAD) {
        selection->inside = false;
        return selection->thread_wanted = (!query->pid || query->pid == event->pid) &&
                                          (!query->tid || query->tid == event->tid);
    }
    if (!selection->thread_wanted || (query->function[0] && !passes_function(selection, event)))
        return false;
    if (!(event->flags & PTA_UNTIMED) && (pta_max(event->tsc, event->end_tsc) < query->from_tsc ||
                                          (query->to_tsc && event->tsc > query->to_tsc)))
        return false;
    if (event->kind == PTA_EVENT_INSTRUCTION)
        return ++selection->instructions > query->skip;
    return event->kind != PTA_EVENT_CALL || ticks_of(event) >= selection->min_ticks;
}

static int next_passing(struct selection *selection, struct pta_event *event, unsigned *budget)
{
    for (; *budget; --*budget) {
        int result = selection->all->next(selection->all, event);
        selection->cursor.truncated |= selection->all->truncated;
        selection->cursor.origin.has_calls |= selection->all->origin.has_calls;
        if (result <= 0 || passes(selection, event))
            return result;
    }
    return -EAGAIN;
}

/* Of equally long calls the outer wins, so that no call is kept without its callers. */
static bool is_worse(const struct kept *a, const struct kept *b)
{
    uint64_t a_ticks = ticks_of(&a->event), b_ticks = ticks_of(&b->event);
    if (a_ticks != b_ticks)
        return a_ticks < b_ticks;
    if (a->event.kind == PTA_EVENT_CALL && a->event.depth != b->event.depth)
        return a->event.depth > b->event.depth;
    if (a->event.kind == PTA_EVENT_INSTRUCTION)
        return a->order > b->order;
    return a->event.tsc < b->event.tsc;
}

static void release(struct kept *kept)
{
    free((void *)kept->event.frames);
    free((void *)kept->event.text);
}

static bool own_pointers(struct pta_event *event)
{
    if (event->kind == PTA_EVENT_STACK) {
        uint32_t *frames = calloc(event->depth + 1, sizeof *frames);
        if (frames && event->depth)
            memcpy(frames, event->frames, event->depth * sizeof *frames);
        event->text = NULL;
        return (event->frames = frames);
    }
    bool has_text = event->kind == PTA_EVENT_THREAD || event->kind == PTA_EVENT_COUNTER ||
                    event->kind == PTA_EVENT_INSTRUCTION;
    event->frames = NULL;
    event->text = has_text ? strdup(event->text ? event->text : "") : NULL;
    return !has_text || event->text;
}

static int keep(struct selection *selection, kept_list *heap, uint64_t limit,
                const struct pta_event *event)
{
    struct kept kept = { *event, selection->order++ };
    size_t at = heap->count;
    /* Short of memory, what has been gathered so far is the limit. */
    bool full = at >= limit || !pta_array_reserve(heap, at + 1);
    selection->cursor.truncated |= full;
    if (full && (!at || limit == UINT64_MAX))
        return -ENOMEM;
    if (full && !is_worse(&heap->items[0], &kept))
        return 0;
    if (!own_pointers(&kept.event))
        return -ENOMEM;
    if (full) {
        release(&heap->items[0]);
        at = 0;
        for (size_t child; (child = 2 * at + 1) < heap->count; at = child) {
            child +=
                child + 1 < heap->count && is_worse(&heap->items[child + 1], &heap->items[child]);
            if (!is_worse(&heap->items[child], &kept))
                break;
            heap->items[at] = heap->items[child];
        }
    } else {
        for (heap->count++; at && is_worse(&kept, &heap->items[(at - 1) / 2]); at = (at - 1) / 2)
            heap->items[at] = heap->items[(at - 1) / 2];
    }
    heap->items[at] = kept;
    return 0;
}

static int by_order(const void *a, const void *b)
{
    return pta_compare(((const struct kept *)a)->order, ((const struct kept *)b)->order);
}

static int best_first(const void *a, const void *b)
{
    return is_worse(a, b) - is_worse(b, a);
}

static void drop_worst(struct selection *selection, kept_list *list, size_t wanted)
{
    if (list->count <= wanted)
        return;
    selection->cursor.truncated = true;
    qsort(list->items, list->count, sizeof *list->items, best_first);
    while (list->count > wanted)
        release(&list->items[--list->count]);
}

static bool move_into(kept_list *to, kept_list *from)
{
    if (!pta_array_reserve(to, to->count + from->count))
        return false;
    pta_array_each (kept, from)
        to->items[to->count++] = *kept;
    pta_array_free(from);
    return true;
}

/* Leaves everything kept in `spans`, in its first order. */
static int finish_gathering(struct selection *selection)
{
    /* Calls and samples share the limit; when both overflow, samples get a quarter. */
    uint64_t limit = selection->query.limit;
    drop_worst(selection, &selection->samples,
               pta_max(limit / 4, pta_since(limit, selection->spans.count)));
    drop_worst(selection, &selection->spans, limit - selection->samples.count);
    if (!move_into(&selection->spans, &selection->samples) ||
        !move_into(&selection->spans, &selection->marks) ||
        !move_into(&selection->spans, &selection->threads))
        return -ENOMEM;
    if (selection->spans.count)
        qsort(selection->spans.items, selection->spans.count, sizeof(struct kept), by_order);
    selection->gathered = true;
    return 0;
}

static int gather(struct selection *selection)
{
    uint64_t limit = selection->query.limit;
    struct pta_event event;
    int result;
    for (unsigned budget = SLICE; (result = next_passing(selection, &event, &budget)) > 0;
         budget--) {
        if (event.kind == PTA_EVENT_THREAD)
            result = keep(selection, &selection->threads, UINT64_MAX, &event);
        else if (event.kind == PTA_EVENT_STACK)
            result = keep(selection, &selection->samples, limit, &event);
        else if (event.kind == PTA_EVENT_CALL || event.kind == PTA_EVENT_INSTRUCTION)
            result = keep(selection, &selection->spans, limit, &event);
        else /* A small limit must not hide where the trace is broken. */
            result = keep(selection, &selection->marks, pta_max(limit, 4096), &event);
        if (result < 0 || (event.kind == PTA_EVENT_INSTRUCTION && selection->cursor.truncated))
            break;
    }
    return result < 0 ? result : finish_gathering(selection);
}

static int next(struct pta_cursor *cursor, struct pta_event *event)
{
    struct selection *selection = (struct selection *)cursor;
    if (!selection->query.limit) {
        unsigned budget = SLICE;
        return next_passing(selection, event, &budget);
    }
    int result = selection->gathered ? 0 : gather(selection);
    if (result < 0 || selection->served == selection->spans.count)
        return result;
    *event = selection->spans.items[selection->served++].event;
    return 1;
}

static void close_selection(struct pta_cursor *cursor)
{
    struct selection *selection = (struct selection *)cursor;
    kept_list *lists[] = { &selection->threads, &selection->spans, &selection->samples,
                           &selection->marks };
    for (size_t i = 0; i < PTA_COUNT(lists); i++) {
        pta_array_each (kept, lists[i])
            release(kept);
        pta_array_free(lists[i]);
    }
    pta_map_free(&selection->matches);
    pta_cursor_close(selection->all);
    free(selection);
}

struct pta_cursor *pta_select(struct pta_cursor *all, const struct pta_query *query)
{
    struct selection *selection = all ? malloc(sizeof *selection) : NULL;
    if (!selection) {
        pta_cursor_close(all);
        return NULL;
    }
    *selection = (struct selection){
        .cursor = { next, close_selection, all->catalog, all->origin, all->truncated },
        .all = all,
        .query = *query,
        .min_ticks = pta_ns_to_ticks(&all->origin.timebase, query->min_duration_ns),
        .thread_wanted = true,
    };
    return &selection->cursor;
}
