/* The most recent stack samples, one by one. Threads: the decode thread. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct pta_logged_sample {
    uint64_t tsc, cpu_ns;
    int32_t tid;
    uint32_t thread_name; /* a text in the catalog */
    uint32_t depth;
    bool truncated;
    uint32_t frames[]; /* outermost first */
};

/* Empty with `limit` set. */
struct pta_sample_log {
    struct pta_sample_block *oldest, *newest, *spare;
    size_t bytes, limit;
};

static inline size_t pta_logged_sample_size(uint32_t depth)
{
    return (sizeof(struct pta_logged_sample) + depth * sizeof(uint32_t) + 7) & ~(size_t)7;
}

/* Room for a sample of that depth, to be filled in; NULL if memory is short. Adds to *evictions
 * when old samples make way. */
struct pta_logged_sample *pta_sample_log_add(struct pta_sample_log *log, uint32_t depth,
                                             uint64_t *evictions);
/* In order of arrival. */
void pta_sample_log_each(const struct pta_sample_log *log,
                         void (*visit)(const struct pta_logged_sample *sample, void *context),
                         void *context);
void pta_sample_log_free(struct pta_sample_log *log);
