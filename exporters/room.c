#include "exporters/room.h"

#include <errno.h>
#include <unistd.h>

#include "decode/base/util.h"
#include "decode/model/select.h"

/* Up to here a limit isn't worth asking about, and it is never lowered below this. */
#define SMALL_LIMIT 10000
/* The most that a candidate takes, with the slack of its list while that is being moved. */
#define CALL_BYTES 80
#define MARK_BYTES 176
#define INSTRUCTION_BYTES 240
/* Of PTAGENT_MEMORY, this much isn't heap. */
#define STACKS_AND_DATA (2 * PTA_MIB)

static uint64_t number_in(const json_t *status, const char *group, const char *name)
{
    return (uint64_t)json_integer_value(json_object_get(json_object_get(status, group), name));
}

int pta_room_measure(struct pta_room *room, struct pta_backend *backend,
                     const struct pta_query *query, struct pta_error *error)
{
    *room = (struct pta_room){ query->limit, UINT64_MAX };
    if (query->limit <= SMALL_LIMIT)
        return 0;
    json_t *status = NULL, *own = json_pack("{so}", "pid", json_sprintf("%d", getpid()));
    int result =
        own ? backend->call(backend, "GET /status", own, &status, error) : pta_fail_memory(error);
    json_decref(own);
    if (result < 0)
        return result == -EAGAIN || result == -ENOMEM ? result : 0;
    uint64_t memory = number_in(status, "settings", "memory");
    /* The store gives way at 14/16, and a sixteenth is for the samples and the writer. */
    uint64_t spare =
        pta_since(memory / 16 * 13, STACKS_AND_DATA + number_in(status, "cost", "heap_bytes"));
    json_decref(status);
    if (!memory)
        return 0;
    uint64_t each = query->instructions ? INSTRUCTION_BYTES : CALL_BYTES;
    room->limit = pta_min(query->limit, pta_max(spare / 4 * 3 / each, SMALL_LIMIT));
    /* The limit bounds the marks too, and by their length, which is better where it will do. */
    uint64_t marks = pta_since(spare, room->limit * each) / MARK_BYTES;
    room->marks = marks < room->limit ? pta_max(marks, SMALL_LIMIT / 2) : UINT64_MAX;
    return 0;
}

struct bounded {
    struct pta_cursor cursor;
    struct pta_cursor *all;
    uint64_t marks_left;
};

static int next(struct pta_cursor *cursor, struct pta_event *event)
{
    struct bounded *bounded = (struct bounded *)cursor;
    int result = bounded->all->next(bounded->all, event);
    cursor->truncated |= bounded->all->truncated;
    cursor->origin.has_calls |= bounded->all->origin.has_calls;
    if (result <= 0 || (event->kind != PTA_EVENT_GAP && event->kind != PTA_EVENT_OFF_CPU &&
                        event->kind != PTA_EVENT_COUNTER))
        return result;
    if (bounded->marks_left) {
        bounded->marks_left--;
        return result;
    }
    cursor->truncated = true;
    return -EAGAIN;
}

static void close_bounded(struct pta_cursor *cursor)
{
    pta_cursor_close(((struct bounded *)cursor)->all);
    free(cursor);
}

struct pta_cursor *pta_room_select(const struct pta_room *room, struct pta_cursor *all,
                                   const struct pta_query *query)
{
    if (room->marks == UINT64_MAX)
        return pta_select(all, query);
    /* The filters come first: they need every gap, and what they drop takes no room. */
    struct pta_query filters = *query;
    filters.limit = 0;
    all = pta_select(all, &filters);
    struct bounded *bounded = all ? malloc(sizeof *bounded) : NULL;
    if (!bounded) {
        pta_cursor_close(all);
        return NULL;
    }
    *bounded = (struct bounded){ { next, close_bounded, all->catalog, all->origin, all->truncated },
                                 all,
                                 room->marks };
    return pta_select(&bounded->cursor, &(struct pta_query){ .limit = query->limit });
}
