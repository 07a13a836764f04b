#include "agent/store/sample_log.h"

#include <stdlib.h>

struct pta_sample_block {
    struct pta_sample_block *newer;
    size_t used;
    char bytes[32 * 1024 - 32];
};

static struct pta_sample_block *take_oldest(struct pta_sample_log *log)
{
    struct pta_sample_block *block = log->oldest;
    log->oldest = block->newer;
    log->newest = log->oldest ? log->newest : NULL;
    log->bytes -= sizeof *block;
    return block;
}

struct pta_logged_sample *pta_sample_log_add(struct pta_sample_log *log, uint32_t depth,
                                             uint64_t *evictions)
{
    size_t size = pta_logged_sample_size(depth);
    struct pta_sample_block *block = log->newest;
    if (!block || block->used + size > sizeof block->bytes) {
        block = log->bytes < log->limit ? malloc(sizeof *block) : NULL;
        if (!block && !log->oldest)
            return NULL;
        if (!block) {
            block = take_oldest(log);
            ++*evictions;
        }
        block->newer = NULL;
        block->used = 0;
        *(log->newest ? &log->newest->newer : &log->oldest) = block;
        log->newest = block;
        log->bytes += sizeof *block;
    }
    struct pta_logged_sample *sample = (void *)(block->bytes + block->used);
    block->used += size;
    *sample = (struct pta_logged_sample){ .depth = depth };
    return sample;
}

void pta_sample_log_each(const struct pta_sample_log *log,
                         void (*visit)(const struct pta_logged_sample *sample, void *context),
                         void *context)
{
    for (const struct pta_sample_block *block = log->oldest; block; block = block->newer) {
        for (size_t at = 0; at < block->used;) {
            const struct pta_logged_sample *sample = (const void *)(block->bytes + at);
            visit(sample, context);
            at += pta_logged_sample_size(sample->depth);
        }
    }
}

void pta_sample_log_free(struct pta_sample_log *log)
{
    while (log->oldest)
        free(take_oldest(log));
}
