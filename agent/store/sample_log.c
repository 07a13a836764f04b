#include "agent/store/sample_log.h"

#include <stdlib.h>
#include <string.h>

/* A log that has filled one part in this many of its limit takes all the rest at once. A working
 * host's memory then levels off early, and doesn't creep up for an hour as if it leaked. */
#define TRIAL_PART 16

struct pta_sample_block {
    struct pta_sample_block *newer;
    size_t used;
    char bytes[32 * 1024 - 32];
};

static struct pta_sample_block *pop(struct pta_sample_block **list)
{
    struct pta_sample_block *block = *list;
    *list = block->newer;
    return block;
}

static void add_spares(struct pta_sample_log *log)
{
    size_t wanted = log->bytes < log->limit / TRIAL_PART ? log->bytes + 1 : log->limit;
    for (struct pta_sample_block *block; log->bytes < wanted && (block = malloc(sizeof *block));) {
        explicit_bzero(block, sizeof *block); /* untouched pages would not be resident yet */
        block->newer = log->spare;
        log->spare = block;
        log->bytes += sizeof *block;
    }
}

static bool start_block(struct pta_sample_log *log, uint64_t *evictions)
{
    if (!log->spare)
        add_spares(log);
    if (!log->spare && !log->oldest)
        return false;
    *evictions += !log->spare;
    struct pta_sample_block *block = pop(log->spare ? &log->spare : &log->oldest);
    log->newest = log->oldest ? log->newest : NULL;
    block->newer = NULL;
    block->used = 0;
    *(log->newest ? &log->newest->newer : &log->oldest) = block;
    log->newest = block;
    return true;
}

struct pta_logged_sample *pta_sample_log_add(struct pta_sample_log *log, uint32_t depth,
                                             uint64_t *evictions)
{
    size_t size = pta_logged_sample_size(depth);
    bool has_room = log->newest && log->newest->used + size <= sizeof log->newest->bytes;
    if (!has_room && !start_block(log, evictions))
        return NULL;
    struct pta_logged_sample *sample = (void *)(log->newest->bytes + log->newest->used);
    log->newest->used += size;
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
        free(pop(&log->oldest));
    while (log->spare)
        free(pop(&log->spare));
    *log = (struct pta_sample_log){ .limit = log->limit };
}
