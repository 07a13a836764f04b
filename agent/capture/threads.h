/* The host's living threads, and how each is recorded. Threads: under the capture lock. */
#pragma once

#include "agent/capture/batch.h"
#include "agent/settings/settings.h"
#include "decode/base/array.h"
#include "decode/base/map.h"

enum pta_trace_mode {
    PTA_MODE_WINDOWS,    /* as much as the budget can decode */
    PTA_MODE_CONTINUOUS, /* without pause, into a ring that overwrites */
};

/* As POST /start takes them; ends with NULL. */
extern const char *const pta_trace_mode_names[];

/* What is wanted of a thread. */
struct pta_thread_plan {
    enum {
        PTA_CHOSEN_BY_NAME, /* PTAGENT_THREADS decides */
        PTA_CHOSEN,
        PTA_NOT_CHOSEN,
    } choice;
    enum pta_trace_mode mode;
    struct pta_trace_settings trace;
    struct pta_pt_filter filter;
};

struct pta_thread {
    pid_t tid;
    char name[PTA_THREAD_NAME_SIZE];
    uint64_t name_read_tsc; /* 0 if the name may be out of date */
    struct pta_thread_plan plan;
    bool selected; /* the plan's choice, for its present name */
    bool ended;    /* it stays until its trace is read */
    uint32_t scan; /* the last one that saw it */
    size_t index;

    enum pta_source sampler; /* PERF, TIMER, or NONE so far */
    uint32_t root;           /* PERF: whose events it has; 0 until a sample tells */
    uint64_t covered_tsc;    /* PERF: threads it starts after this inherit all its events */

    uint64_t born_tsc; /* 0 if it wasn't seen */
    struct pta_lookout *lookout;
    uint64_t watch_retry_ns;

    struct pta_open_window *window;
    uint64_t config, ring_bytes; /* of its latest window under this plan; else config is 0 */
    bool running;                /* it used the CPU since its last window */
    bool had_window;             /* or failed to get one */
    uint64_t waiting_since_ns, retry_ns;
};

struct pta_threads {
    PTA_ARRAY(struct pta_thread *) all;
    struct pta_map by_tid;
    struct pta_thread_plan plan; /* for threads yet to come */
    const char *patterns;        /* PTAGENT_THREADS */
    size_t ended;
    uint32_t scan;
    bool has_new; /* set by each that is added */
};

static inline struct pta_thread *pta_threads_find(const struct pta_threads *threads, pid_t tid)
{
    return (struct pta_thread *)pta_map_get(&threads->by_tid, (uint64_t)tid);
}

/* The thread, added if new; NULL if memory is short. */
struct pta_thread *pta_threads_add(struct pta_threads *threads, pid_t tid);
/* Also decides again whether it is selected. A NULL name is read from /proc. */
void pta_threads_rename(struct pta_threads *threads, struct pta_thread *thread, const char *name);
void pta_threads_plan(struct pta_threads *threads, struct pta_thread *thread,
                      const struct pta_thread_plan *plan);
void pta_threads_end(struct pta_threads *threads, struct pta_thread *thread);
/* The last thread takes its place in `all`. */
void pta_threads_remove(struct pta_threads *threads, struct pta_thread *thread);
void pta_threads_free(struct pta_threads *threads);

/* An item about a thread; NULL if memory is short. */
struct pta_item *pta_thread_item(const struct pta_thread *thread, enum pta_item_kind kind,
                                 uint64_t tsc, size_t size);
/* The same with a copy of a sample. */
struct pta_item *pta_thread_sample_item(const struct pta_thread *thread,
                                        const struct pta_snapshot *snapshot, uint64_t cpu_ns);
