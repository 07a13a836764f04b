/* The family's events as one cursor: this process's, then each member's, fetched a piece at a time,
 * and for the output file those that ended processes left behind. */
#include <errno.h>

#include "agent/family/state.h"
#include "agent/family/wire.h"

struct trace {
    struct pta_cursor cursor;
    struct pta_family *family;
    struct pta_catalog catalog;
    uint64_t number;

    struct pta_cursor *local;
    struct pta_map functions, frames; /* the catalog's numbers for the local ones */

    pta_respondents members;
    size_t finished;             /* how many of them */
    struct pta_map seen;         /* members that have given a piece */
    size_t first_record, record; /* in the archive: the present process's first, and the next */

    struct pta_buffer bytes;
    struct pta_wire_piece piece;
    struct pta_respondent source;
    bool has_thread; /* the source has named one */
};

static uint32_t import(struct trace *trace, struct pta_map *known, uint32_t id,
                       uint32_t (*fetch)(struct pta_catalog *to, const struct pta_catalog *from,
                                         uint32_t id))
{
    uint32_t own = (uint32_t)pta_map_get(known, id);
    if (!own && (own = fetch(&trace->catalog, trace->local->catalog, id)))
        pta_map_put(known, id, own);
    return own;
}

static int next_local(struct trace *trace, struct pta_event *event)
{
    int result = trace->local->next(trace->local, event);
    trace->cursor.truncated |= trace->local->truncated;
    trace->cursor.origin.has_calls |= trace->local->origin.has_calls;
    if (result <= 0)
        return result;
    event->function =
        import(trace, &trace->functions, event->function, pta_catalog_import_function);
    if (event->kind == PTA_EVENT_STACK) {
        uint32_t depth = (uint32_t)pta_min(event->depth, PTA_MAX_STACK_DEPTH);
        for (uint32_t i = 0; i < depth; i++)
            trace->piece.frames[i] =
                import(trace, &trace->frames, event->frames[event->depth - depth + i],
                       pta_catalog_import_frame);
        event->frames = trace->piece.frames;
        event->depth = depth;
    }
    return 1;
}

/* Returns the piece's flags. */
static unsigned begin_piece(struct trace *trace, struct pta_respondent source)
{
    uint8_t flags = 0;
    trace->has_thread &= source.member == trace->source.member;
    trace->source = source;
    pta_wire_piece_clear(&trace->piece);
    trace->piece.in = pta_messages_in(&trace->bytes);
    pta_reader_copy(&trace->piece.in, &flags, 1);
    trace->cursor.truncated |= (flags & PTA_PULL_TRUNCATED) != 0;
    trace->cursor.origin.has_calls |= (flags & PTA_PULL_HAS_CALLS) != 0;
    return flags;
}

static int pull(struct trace *trace)
{
    struct pta_respondent source = trace->members.items[trace->finished];
    const struct pta_asking asking = { .type = PTA_PULL,
                                       .member = source.member,
                                       .request.trace = trace->number };
    struct pta_question *question;
    int result = pta_ask(trace->family, &asking, &question, NULL);
    if (result < 0)
        return result;
    if (question->has_answer) {
        pta_buffer_free(&trace->bytes);
        trace->bytes = question->bytes;
        question->bytes = (struct pta_buffer){ 0 };
        trace->finished += (begin_piece(trace, source) & PTA_PULL_ENDED) != 0;
        result = pta_map_put(&trace->seen, source.member, 1) ? 0 : -ENOMEM;
    } else {
        trace->cursor.truncated |= trace->family->has_thread;
        trace->finished++;
    }
    pta_question_free(question);
    return result < 0 ? result : 1;
}

/* Processes that ended together have their pieces interleaved. */
static int fetch_archived(struct trace *trace)
{
    const struct pta_archive *archive = &trace->family->archive;
    const struct pta_record *records = archive->records.items;
    for (; trace->first_record < archive->records.count; trace->record = ++trace->first_record) {
        const struct pta_record *first = &records[trace->first_record];
        if (first->type != PTA_LAST_TRACE || first->member == trace->family->self ||
            pta_map_get(&trace->seen, first->member))
            continue;
        while (trace->record < archive->records.count) {
            const struct pta_record *record = &records[trace->record++];
            if (record->type != PTA_LAST_TRACE || record->member != first->member)
                continue;
            int result = pta_archive_fetch(archive, record, &trace->bytes);
            begin_piece(trace, (struct pta_respondent){ record->member, record->pid });
            return result < 0 ? result : 1;
        }
        if (!pta_map_put(&trace->seen, first->member, 1))
            return -ENOMEM;
    }
    return 0;
}

static int next_in_piece(struct trace *trace, struct pta_event *event)
{
    int result;
    while ((result = pta_wire_get_event(&trace->piece, event)) > 0) {
        trace->has_thread |= event->kind == PTA_EVENT_THREAD;
        event->pid = trace->source.pid;
        if (trace->has_thread)
            return 1;
    }
    trace->cursor.truncated |= result == -EPROTO;
    pta_wire_piece_clear(&trace->piece);
    return result == -EPROTO ? 0 : result;
}

static int next(struct pta_cursor *cursor, struct pta_event *event)
{
    struct trace *trace = (struct trace *)cursor;
    int result = trace->local ? next_local(trace, event) : next_in_piece(trace, event);
    if (result != 0)
        return result;
    pta_cursor_close(trace->local);
    trace->local = NULL;
    if (trace->finished < trace->members.count)
        result = pull(trace);
    else if (!trace->family->has_thread)
        result = fetch_archived(trace);
    if (result <= 0)
        return result;
    result = next_in_piece(trace, event);
    return result == 0 ? -EAGAIN : result;
}

static void close_trace(struct pta_cursor *cursor)
{
    struct trace *trace = (struct trace *)cursor;
    if (trace->finished < trace->members.count)
        pta_tell(trace->family,
                 &(struct pta_asking){ .type = PTA_CLOSE, .request.trace = trace->number });
    pta_cursor_close(trace->local);
    pta_wire_piece_clear(&trace->piece);
    pta_buffer_free(&trace->bytes);
    pta_array_free(&trace->members);
    pta_map_free(&trace->functions);
    pta_map_free(&trace->frames);
    pta_map_free(&trace->seen);
    pta_catalog_free(&trace->catalog);
    free(trace);
}

struct pta_cursor *pta_family_trace(struct pta_family *family, struct pta_cursor *local,
                                    struct pta_question *opened)
{
    struct trace *trace = malloc(sizeof *trace);
    if (!trace) {
        pta_cursor_close(local);
        return NULL;
    }
    *trace = (struct trace){
        .cursor = { next, close_trace, &trace->catalog, .truncated = opened->silent.count > 0 },
        .family = family,
        .number = opened->number,
        .local = local,
        .members = opened->respondents,
        .piece.catalog = &trace->catalog,
    };
    opened->respondents = (pta_respondents){ 0 };
    if (local)
        trace->cursor.origin = local->origin;
    pta_origin_merge(&trace->cursor.origin, &opened->report.origin);
    return &trace->cursor;
}
