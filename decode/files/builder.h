/* What the reader of each file format finds, on its way to becoming a recording's index. A reader
 * adds trace bytes and records in any order; finishing puts them in time order and hands each
 * thread its part. One thread at a time. */
#pragma once

#include "decode/files/directory.h"
#include "decode/files/recording.h"

/* Bytes as they were copied out of a ring. */
struct pta_chunk {
    const uint8_t *bytes;
    uint64_t size, ring_offset;
};

/* A thread's stay on a lane, which lasts until the next turn's boundary. */
struct pta_turn {
    uint64_t boundary; /* when the thread before it left */
    uint64_t tsc;      /* when it came */
    struct pta_recorded_thread *thread;
};

/* A stretch of a lane without loss, on the tape. */
struct pta_segment {
    uint64_t from, to;
};

/* One ring's trace: a CPU's or a thread's. */
struct pta_lane {
    uint32_t cpu; /* or PTA_PERF_NO_CPU */
    int32_t tid;  /* of a CPU's lane, whom to credit if no record tells */
    PTA_ARRAY(struct pta_chunk) chunks;
    PTA_ARRAY(uint64_t) stops; /* ring offsets at which it was full */
    PTA_ARRAY(struct pta_turn) turns;
    PTA_ARRAY(struct pta_segment) segments;
    const struct pta_recorded_thread *occupant; /* NULL between turns */
    uint64_t vacated;                           /* a TSC */
    bool is_cut;                                /* its file ends before it does */
};

struct pta_pending_record {
    uint64_t time;
    const uint8_t *bytes;
    uint16_t size, event; /* an index */
    uint32_t cpu;         /* for a record that doesn't tell */
};

struct pta_build_id {
    uint8_t bytes[20], size;
};

struct pta_builder {
    struct pta_recording *recording;
    const struct pta_recording_options *options;
    struct pta_pager pager;
    bool failed;         /* memory ran out, so something is missing */
    bool knows_settings; /* the config's tsc, mtc and cyc; otherwise the packets tell */
    size_t described;    /* if not 0, processes after so many are strangers that shared a CPU */
    struct pta_perf_time time;        /* mult is 0 if unknown */
    uint64_t wall_ns, wall_perf_time; /* one moment on both clocks; 0 if unknown */
    PTA_ARRAY(struct pta_pending_record) records;
    PTA_ARRAY(struct pta_lane *) lanes;
    pta_mapping_list pinned; /* named by the user, so no record overrides them */
    PTA_ARRAY(struct pta_build_id) build_ids;
    struct pta_directory cpu_lanes, thread_lanes, threads, processes;
    struct pta_map build_id_index; /* by the path's number */
};

/* Adds an item to an array, or remembers that memory ran out. The array is the spill's to free. */
#define pta_builder_push(builder, array, ...)                       \
    (pta_spill_room(&(builder)->recording->spill, array)            \
         ? (void)((array)->items[(array)->count++] = (__VA_ARGS__)) \
         : (void)((builder)->failed = true))

bool pta_is_lldb_bundle(const struct pta_input *input);
/* The readers. Each fails only if nothing can be decoded. */
int pta_read_perf_file(struct pta_builder *builder, const struct pta_input *input,
                       struct pta_error *error);
int pta_read_lldb_bundle(struct pta_builder *builder, const struct pta_input *input,
                         struct pta_error *error);
int pta_read_raw_trace(struct pta_builder *builder, const struct pta_input *input,
                       struct pta_error *error);
/* Adds a file of bare perf records; a sample_type of 0 is worked out from them. */
void pta_read_sideband(struct pta_builder *builder, const struct pta_input *input,
                       uint64_t sample_type, uint32_t cpu);

/* The recording takes over the input, or one opened here. */
void pta_builder_adopt(struct pta_builder *builder, const struct pta_input *input);
int pta_builder_input(struct pta_builder *builder, const char *path, struct pta_input *input,
                      struct pta_error *error);
/* These find or make one; NULL if memory is short. A pid of -1 is unknown. */
struct pta_lane *pta_builder_lane(struct pta_builder *builder, uint32_t cpu, int32_t tid);
struct pta_recorded_process *pta_builder_process(struct pta_builder *builder, int32_t pid);
struct pta_recorded_thread *pta_builder_thread(struct pta_builder *builder, int32_t pid,
                                               int32_t tid);
struct pta_recorded_event *pta_builder_event(struct pta_builder *builder,
                                             struct pta_perf_layout layout);
/* A fork's numbers may have belonged to others before. */
void pta_builder_forget(struct pta_builder *builder, struct pta_directory *directory,
                        int32_t number);
/* NULL unless that lane has a trace. */
struct pta_lane *pta_builder_find_lane(const struct pta_builder *builder, uint32_t cpu,
                                       int32_t tid);
/* A whole file as a lane's trace. */
void pta_builder_add_trace(struct pta_builder *builder, const struct pta_input *input, uint32_t cpu,
                           int32_t tid);
/* A copy that lasts as long as the recording; "" if memory is short. */
const char *pta_builder_keep(struct pta_builder *builder, const char *text);
/* Where to read a file that the recording names by its original path. */
const char *pta_builder_resolve(struct pta_builder *builder, const char *path);
/* Its path must last as long as the recording. */
void pta_builder_map(struct pta_builder *builder, struct pta_recorded_process *process,
                     struct pta_mapping mapping);
/* Maps the code of an ELF file. `address` is its bias, or with `is_lowest` where it starts. */
int pta_builder_map_elf(struct pta_builder *builder, struct pta_recorded_process *process,
                        const struct pta_mapping *file, uint64_t address, bool is_lowest,
                        struct pta_error *error);
/* Ignores values that make no conversion. */
void pta_builder_set_time(struct pta_builder *builder, uint64_t shift, uint64_t mult,
                          uint64_t zero);
/* 0 if unknown. */
uint64_t pta_builder_tsc(const struct pta_builder *builder, uint64_t perf_time);

/* pta_builder_finish takes the other steps, in this order. */
void pta_builder_replay(struct pta_builder *builder);
void pta_lane_join(struct pta_builder *builder, struct pta_lane *lane);
void pta_builder_slice(struct pta_builder *builder);
int pta_builder_finish(struct pta_builder *builder, const char *name, struct pta_error *error);

void pta_builder_free(struct pta_builder *builder);
