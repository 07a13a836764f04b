/* A recording on disk, indexed: its processes and threads, and where each thread's trace and
 * samples lie. The trace itself stays in the files.
 *
 * Threads: once it is open, any may read it and add notes. */
#pragma once

#include "decode/files/perf_record.h"
#include "decode/files/progress.h"
#include "decode/files/scanner.h"
#include "decode/files/spill.h"
#include "decode/model/events.h"
#include "decode/model/query.h"

struct pta_elf_option {
    const char *path;
    uint64_t bias;
};

/* Zero leaves a value to the recording. */
struct pta_recording_options {
    const char *path;         /* perf.data, an LLDB bundle, the folder of either, raw PT, or "-" */
    const char *spool_folder; /* for a copy of a pipe, unpacked records and a large index */
    unsigned jobs;            /* cores to use */
    struct pta_progress *progress; /* or NULL; it must outlive the recording */
    const char *symfs; /* holds the files that the recording names by their original paths */
    struct pta_pt_config config; /* its `mtc` says that mtc_period is given */
    /* For raw PT. */
    PTA_ARRAY(struct pta_elf_option) elves;
    PTA_ARRAY(const char *) sidebands;
    uint64_t sample_type;
    struct pta_perf_time time;
    uint64_t tsc_offset; /* the trace's TSC less the sideband's, as inside a virtual machine */
};

typedef PTA_ARRAY(struct pta_mapping) pta_mapping_list;

/* The range of its parent's mappings that a forked process starts with. */
struct pta_inheritance {
    const struct pta_recorded_process *parent; /* NULL for none */
    size_t from, to;
    bool goes_further; /* what the parent inherited comes before them */
};

struct pta_recorded_process {
    int32_t pid;
    struct pta_inheritance inheritance;
    pta_mapping_list mappings; /* in time order */
    size_t since_exec;         /* the first that belongs to its latest program */
    bool has_main, has_execed;
    struct pta_recorded_thread *first_thread, *last_thread;
};

enum pta_slice_kind {
    PTA_SLICE_PLAIN,
    PTA_SLICE_RESUMED, /* cut from a CPU's trace: pta_packets_resume(&state) goes before it */
    PTA_SLICE_LOST,    /* no bytes: the trace breaks here */
    PTA_SLICE_EXEC,    /* likewise */
};

struct pta_slice {
    uint64_t turn_tsc; /* when the thread came to this CPU */
    uint64_t from, to; /* on the tape */
    struct pta_packet_state state;
    uint8_t kind;
};

struct pta_recorded_sample {
    uint64_t tsc;
    const uint8_t *record;
    const struct pta_recorded_event *event;
};

struct pta_recorded_off_cpu {
    uint64_t tsc, end_tsc;
    bool preempted;
};

/* Its lists are in time order. */
struct pta_recorded_thread {
    int32_t tid;
    char name[16];
    struct pta_recorded_process *process;
    struct pta_recorded_thread *next; /* in its process */
    PTA_ARRAY(struct pta_slice) slices;
    PTA_ARRAY(struct pta_recorded_sample) samples;
    PTA_ARRAY(struct pta_recorded_off_cpu) off_cpu;
    uint64_t trace_size;
    uint64_t running_ticks;     /* as far as switch records tell */
    uint64_t arrived, departed; /* the TSC of its last switch, in one of the two */
    bool preempted;
    bool has_trace;
    bool has_profile; /* some of its samples stand for CPU time */
};

/* One of the events that perf had open. */
struct pta_recorded_event {
    struct pta_perf_layout layout;
    bool is_profile;    /* its samples stand for CPU time */
    bool counts_ns;     /* and otherwise cycles */
    uint64_t period;    /* for samples that don't tell theirs */
    uint64_t frequency; /* samples a second, where perf varies the period */
};

struct pta_recording {
    struct pta_spill spill; /* holds its processes and threads, and their lists */
    unsigned jobs;          /* at least 1 */
    struct pta_progress *progress;
    PTA_ARRAY(struct pta_input) inputs;
    struct pta_tape tape;
    struct pta_pt_config config;
    const char *filter; /* perf's text for its address filters; or NULL */
    struct pta_origin origin;
    const char *symfs;       /* NULL if some paths are local ones; the others then start with it */
    const char *code_remedy; /* how the user can add a file to this kind of recording */
    bool has_switches;
    bool is_snapshot;       /* its rings were overwritten, so their copies may overlap */
    bool has_tsc_rate;      /* otherwise there are only samples, and their "TSC" counts ns */
    bool has_sideband_time; /* records have TSC values; otherwise those are all 0 */
    PTA_ARRAY(struct pta_recorded_event *) events;
    PTA_ARRAY(struct pta_recorded_process *) processes;
    struct pta_pool paths;
    uint64_t last_tsc; /* of its records */
    uint64_t lost_records;
    pthread_mutex_t notes_lock;
    /* What is wrong with it, short of being unreadable; only the first few are kept. */
    PTA_ARRAY(struct pta_error) notes;
    atomic_size_t damage_count;
    atomic_bool has_unknown_code;
};

/* Close it after a failure too; its notes may explain that. */
int pta_recording_open(struct pta_recording *recording, const struct pta_recording_options *options,
                       struct pta_error *error);
/* The same for bytes already at hand, which must outlive it. */
int pta_recording_read(struct pta_recording *recording, const struct pta_input *input,
                       const struct pta_recording_options *options, struct pta_error *error);
void pta_recording_close(struct pta_recording *recording);

/* For reading its inputs while holding at most `granules` of them. */
struct pta_pager pta_recording_pager(const struct pta_recording *recording, unsigned granules);

/* Goes through the threads that a query's pid and tid admit, and of which anything was recorded.
 * Zero is its start. */
struct pta_thread_walk {
    size_t process; /* the index of the next */
    const struct pta_recorded_thread *thread;
};

/* NULL after the last. */
const struct pta_recorded_thread *pta_next_thread(const struct pta_recording *recording,
                                                  const struct pta_query *query,
                                                  struct pta_thread_walk *walk);

/* The file that holds a position on the tape, and the offset there. */
const char *pta_recording_locate(const struct pta_recording *recording, uint64_t position,
                                 uint64_t *offset);
void pta_recording_note(struct pta_recording *recording, const struct pta_error *note);
/* Notes the files that these modules could not use. */
void pta_recording_note_modules(struct pta_recording *recording, const struct pta_modules *modules);
/* Notes that some of a file is unreadable. */
void pta_recording_damage(struct pta_recording *recording, const char *name, uint64_t offset,
                          const char *what);
/* The same for the trace at a position on the tape. */
void pta_recording_bad_trace(struct pta_recording *recording, uint64_t position, const char *what);
