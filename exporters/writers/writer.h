/* What the formats' writers have in common. Threads: as in formats.h. */
#pragma once

#include <errno.h>

#include "exporters/formats.h"

/* A writer stops once it has added this much. */
#define PTA_CHUNK_SIZE 65536

/* The first member of every writer; the others start as zero. */
struct pta_writer {
    const struct pta_writer_type *type;
    struct pta_export input;
    uint64_t steps; /* how many have been made */
    size_t chunk_end;
    unsigned events_left; /* in this step */
    bool ended;           /* the cursor has */
};

struct pta_writer_type {
    size_t size;
    /* As pta_writer_next, except that a failure may be left in `out`. */
    int (*step)(struct pta_writer *writer, struct pta_buffer *out);
    void (*release)(struct pta_writer *writer); /* may be NULL */
};

static inline bool pta_writer_has_room(const struct pta_writer *writer,
                                       const struct pta_buffer *out)
{
    return out->size < writer->chunk_end && !out->failed;
}

/* Calls `use` for the cursor's events until the chunk is full. 0 once they have all been used, and
 * otherwise the step's result. */
static inline int pta_writer_pull(struct pta_writer *writer, struct pta_buffer *out,
                                  void (*use)(struct pta_writer *writer,
                                              const struct pta_event *event,
                                              struct pta_buffer *out))
{
    struct pta_cursor *cursor = writer->input.cursor;
    for (; !writer->ended; writer->events_left--) {
        if (!writer->events_left || !pta_writer_has_room(writer, out))
            return 1;
        struct pta_event event;
        int result = cursor->next(cursor, &event);
        if (result < 0)
            return result == -EAGAIN ? 1 : result;
        writer->ended = result == 0;
        if (result)
            use(writer, &event, out);
    }
    return 0;
}

extern const struct pta_writer_type pta_trace_writer, pta_functions_writer, pta_table_writer,
    pta_chrome_writer, pta_pftrace_writer, pta_pprof_writer, pta_folded_writer, pta_tree_writer,
    pta_svg_writer, pta_html_writer, pta_instructions_writer, pta_recording_writer;
