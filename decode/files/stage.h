/* What playing one process takes: its code, a decoder, and the stacks of its samples.
 * One thread at a time. */
#pragma once

#include "decode/files/playback.h"
#include "decode/files/thread_source.h"

struct pta_played_sample {
    uint64_t cpu_ns;
    uint32_t depth;
    uint32_t *frames; /* outermost first, with room for one more before them */
    bool is_complete;
};

/* Empty with the first two set. */
struct pta_stage {
    const struct pta_playback *playback;
    struct pta_modules *modules;
    unsigned others; /* stages at work beside it, which share the memory for caches */
    const struct pta_recorded_thread *thread;
    struct pta_space *space;
    struct pta_pt_config config;      /* with the address filters where they lie in this process */
    struct pta_decoder *decoder;      /* NULL until a trace of the process is opened */
    struct pta_thread_source *source; /* NULL unless this thread's is */

    struct pta_unwinder *unwinder;
    struct pta_pager pager;
    PTA_ARRAY(struct pta_anchor) anchors;
    struct pta_pool anchor_stacks;
    uint64_t work_done, work_told;
    uint64_t addresses[PTA_MAX_STACK_DEPTH];
    uint32_t frames[PTA_MAX_STACK_DEPTH];
};

/* Moves to another thread. A decoder's figures are to be collected before that. */
int pta_stage_enter(struct pta_stage *stage, const struct pta_recorded_thread *thread);
int pta_stage_open_trace(struct pta_stage *stage);
/* Valid until the stage is used again. */
struct pta_played_sample pta_stage_sample(struct pta_stage *stage,
                                          const struct pta_recorded_sample *sample);
/* Advances the recording's progress by trace bytes, given how often each trace is read. */
void pta_stage_progress(struct pta_stage *stage, unsigned readings);
void pta_stage_free(struct pta_stage *stage);
