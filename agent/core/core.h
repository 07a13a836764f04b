/* The seam between the stub, which lives on the host's libc, and the core, which has a libc and a
 * heap of its own. Nothing but this crosses it.
 *
 * Threads: pta_core_run is called on an agent thread that blocks all signals and has a descriptor
 * table of its own, with 0 to 2 reserved. Host threads only write `stop` and `flush`, and ring
 * the bell. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "agent/family/birth.h"
#include "agent/settings/settings.h"
#include "agent/watch/trigger.h"

enum pta_stop {
    PTA_RUN,
    PTA_STOP_PAUSE,       /* a later run carries on with the data kept */
    PTA_STOP_PAUSE_FILES, /* the same, and the host may lose access to its files meanwhile */
    PTA_STOP_EXIT,        /* the host is ending: hand over totals and write the output, quickly */
    PTA_STOP_FINAL,       /* as EXIT, and free everything: the agent is being detached */
};

struct pta_heap_usage {
    uint64_t used_bytes;     /* in live allocations */
    uint64_t resident_bytes; /* pages held; this is what the limit bounds */
    uint64_t limit_bytes;
    uint64_t refusals;
};

/* Owned by the stub; lives as long as the process. */
struct pta_link {
    struct pta_settings settings;
    bool attached;      /* so nothing is interposed, and earlier CPU time is not ours to report */
    pid_t resuming_tid; /* the host thread that started this run; /proc may be out of reach */
    _Atomic int stop;   /* enum pta_stop */
    _Atomic uint32_t bell; /* the decode thread sleeps on this; see pta_bell_ring */
    bool announce;         /* `ptagent run` started this very process, and wants the URL said */
    /* A host thread counts `flush` up before an exec. `flushed`, a bell, follows once the family
     * has all that was recorded. */
    _Atomic uint32_t flush, flushed;

    /* A thread made by the host's libc that shares the caller's signal mask and descriptors. */
    int (*start_thread)(pthread_t *thread, const char *name, void *(*run)(void *), void *argument);
    void (*join_thread)(pthread_t thread);
    /* One line on the host's stderr, from an agent thread. */
    void (*complain)(const struct pta_error *error);
    void (*say)(const char *line); /* the same for plain text, which has no newline */
    /* The core calls this once a run is recording and has started its threads. With `announce`
     * or PTAGENT_OUTPUT, main waits for it, or for the run to end. */
    void (*recording)(void);
    /* False if a seccomp filter might answer this system call by killing. Ask before any call
     * that agent/stub/calls.c lists as optional. Quick; any agent thread. */
    bool (*may_call)(long number);
    /* Quick; any agent thread. NULL where the core runs on an ordinary heap, as in unit tests. */
    void (*heap_usage)(struct pta_heap_usage *usage);
    _Atomic pid_t agent_tids[4]; /* of the agent's living threads; 0 where unused */
    uint64_t cpu_at_start_ns;    /* the process's CPU time that is not ours to report */
    /* Whether a mapping is one of the core's own libraries. NULL where it has none. */
    bool (*is_core_code)(uint64_t start, uint64_t end);
    struct pta_mailbox mailbox;
    struct pta_trap *trap; /* for pta_timer_open; without a stub, pta_trap() */

    struct pta_birth birth; /* see pta_birth_note */
    struct pta_core *core;  /* the core's, across pauses; NULL at first and in a forked child */
};

/* Becomes the decode thread, and returns once `stop` is set, with its other threads joined and its
 * events, rings and sockets closed. Negative if the agent gave up, having said why.
 * `stop` may be set on entry, when the host is about to lose its files before the first run. To
 * detach, the core sets PTA_STOP_FINAL itself. Descriptors don't outlive a run. */
int pta_core_run(struct pta_link *link);
