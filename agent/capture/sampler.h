/* Stack samples, mappings and thread changes from perf clock events, through one ring per CPU.
 * Threads that exist at the start get events of their own, a "root"; later ones inherit.
 *
 * Threads: under the capture lock. Zero is closed. */
#pragma once

#include "agent/clock/clock.h"
#include "decode/base/array.h"
#include "decode/base/map.h"
#include "decode/files/perf_record.h"

#define PTA_SAMPLE_TYPE                                                            \
    (PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ID | PERF_SAMPLE_REGS_USER | \
     PERF_SAMPLE_STACK_USER)

struct pta_cpu_ring {
    int cpu, fd; /* the descriptor is readable when there is something to drain */
    struct pta_ring ring;
    uint64_t next_tsc; /* while draining */
};

struct pta_sampler {
    const struct pta_clock *clock;
    struct perf_event_attr attr;
    struct pta_perf_layout layout;
    PTA_ARRAY(struct pta_cpu_ring) cpus;
    PTA_ARRAY(struct pta_root *) roots;
    struct pta_map root_by_event;
    uint32_t last_root;
    size_t max_roots;
    uint64_t *scratch; /* for pta_ring_next */
};

/* With `eager`, a ring is readable at every record; otherwise when half full or more. */
int pta_sampler_open(struct pta_sampler *sampler, const struct pta_clock *clock, int cpu_count,
                     uint64_t period_ns, bool eager, struct pta_error *error);
void pta_sampler_close(struct pta_sampler *sampler);

static inline bool pta_sampler_is_open(const struct pta_sampler *sampler)
{
    return sampler->cpus.count;
}

/* Covers a thread and all it starts from now on. Gives the root's number, or -errno. */
int pta_sampler_add(struct pta_sampler *sampler, pid_t tid, struct pta_error *error);
/* The root that a record came through; 0 if it is closed. */
uint32_t pta_sampler_root_of(const struct pta_sampler *sampler,
                             const struct pta_perf_record *record);
/* Closes the roots whose thread and all its descendants have ended. */
void pta_sampler_prune(struct pta_sampler *sampler);
/* While off there are no records of any kind, but new threads still inherit. */
void pta_sampler_switch(struct pta_sampler *sampler, bool on);
/* How long the rings surely last without a drain. */
uint64_t pta_sampler_patience_ns(const struct pta_sampler *sampler);

typedef void pta_record_sink(void *context, const struct pta_perf_record *record, uint64_t tsc);

/* Hands over every record up to now, in time order across the CPUs. */
void pta_sampler_drain(struct pta_sampler *sampler, pta_record_sink *sink, void *context);
