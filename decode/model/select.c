#include "decode/model/select.h"

#include <errno.h>
#include <string.h>

#include "decode/base/util.h"
#include "decode/model/shortlist.h"

/* Events looked at before the caller gets a turn. */
#define SLICE 32768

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

    struct pta_shortlist shortlist;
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
    return event->kind != PTA_EVENT_CALL || pta_event_ticks(event) >= selection->min_ticks;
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

static int gather(struct selection *selection)
{
    struct pta_shortlist *list = &selection->shortlist;
    struct pta_event event;
    int result;
    for (unsigned budget = SLICE; (result = next_passing(selection, &event, &budget)) > 0;
         budget--) {
        if (event.kind == PTA_EVENT_INSTRUCTION &&
            selection->instructions - selection->query.skip > selection->query.limit) {
            selection->cursor.truncated = true;
            break;
        }
        if ((result = pta_shortlist_offer(list, &event)) < 0)
            break;
    }
    if (result < 0)
        return result;
    selection->cursor.truncated |= pta_shortlist_finish(list);
    selection->gathered = true;
    return 0;
}

static int next(struct pta_cursor *cursor, struct pta_event *event)
{
    struct selection *selection = (struct selection *)cursor;
    if (!selection->query.limit) {
        unsigned budget = SLICE;
        return next_passing(selection, event, &budget);
    }
    int result = selection->gathered ? 0 : gather(selection);
    if (result < 0 || selection->served == selection->shortlist.slots.count)
        return result;
    *event = pta_shortlist_event(&selection->shortlist, selection->served++);
    return 1;
}

static void close_selection(struct pta_cursor *cursor)
{
    struct selection *selection = (struct selection *)cursor;
    pta_shortlist_free(&selection->shortlist);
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
        .shortlist = pta_shortlist_of(query->limit),
    };
    return &selection->cursor;
}
