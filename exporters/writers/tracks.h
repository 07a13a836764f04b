/* A trace as slices on tracks, strictly nested and in order on each, for timeline viewers.
 *
 * Threads: as the writer. */
#pragma once

#include "decode/model/report.h"
#include "exporters/writers/writer.h"

enum pta_track {
    PTA_TRACK_CALLS,
    PTA_TRACK_SAMPLES, /* runs of stack samples that share a frame */
    PTA_TRACK_GAPS,
    PTA_TRACK_OFF_CPU,
    PTA_TRACK_COUNT
};

/* Times are in ns, or in ticks where the trace has no clock. */
struct pta_bar {
    enum pta_track track;
    const char *label; /* static text; NULL where `function` names it */
    uint32_t function;
    uint8_t flags;       /* of a call */
    uint64_t begin, end; /* a sample's end is known only when it ends */
};

struct pta_tracks;

/* What a format does with the slices. */
struct pta_tracks_sink {
    void (*thread)(struct pta_tracks *timeline, const struct pta_event *thread,
                   struct pta_buffer *out);
    void (*begin)(struct pta_tracks *timeline, const struct pta_bar *slice, struct pta_buffer *out);
    void (*end)(struct pta_tracks *timeline, const struct pta_bar *slice, struct pta_buffer *out);
    /* A stack sample or a counter's value. */
    void (*point)(struct pta_tracks *timeline, const struct pta_event *event, uint64_t time,
                  struct pta_buffer *out);
};

struct pta_open_call {
    struct pta_bar slice;
    uint32_t depth;
};

/* The first member of a timeline's writer. */
struct pta_tracks {
    struct pta_writer base;
    const struct pta_tracks_sink *sink;
    int32_t pid, tid;
    bool in_thread, is_new_process;
    struct pta_map processes;          /* by pid; a format may keep a value of its own here */
    uint64_t reached[PTA_TRACK_COUNT]; /* nothing may begin before this */
    PTA_ARRAY(struct pta_open_call) calls;
    struct pta_bar frames[PTA_MAX_STACK_DEPTH + 1];
    uint32_t frame_count;
    uint64_t wait_begin;   /* of the last time off the CPU */
    uint64_t sample_end;   /* of the last sample, if no other follows */
    uint64_t sample_reach; /* one that comes by then does follow */
};

/* As pta_writer_pull. */
int pta_tracks_step(struct pta_tracks *timeline, const struct pta_tracks_sink *sink,
                    struct pta_buffer *out);
/* The program's name, with a warning if the axis is not time. */
void pta_tracks_title(const struct pta_tracks *timeline, char *title, size_t size);
/* "start", "end" or "both"; NULL for a whole call. */
const char *pta_cut_name(unsigned flags);
void pta_tracks_free(struct pta_tracks *timeline);
