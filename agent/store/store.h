/* All that the agent knows of its process: its code, recent samples and windows, and figures over
 * time. Each part has a fixed share of PTAGENT_MEMORY, and drops its oldest data past that.
 *
 * Threads: the decode thread. */
#pragma once

#include "agent/settings/settings.h"
#include "agent/store/history.h"
#include "agent/store/sample_log.h"
#include "agent/store/window_log.h"

struct pta_store {
    pid_t pid;
    uint64_t memory_bytes;
    struct pta_catalog catalog;
    struct pta_modules *modules;
    struct pta_space *space;
    struct pta_unwinder *unwinder;
    struct pta_sample_log samples;
    struct pta_window_log windows;
    struct pta_history history;
    struct pta_report current; /* since the last slice */
    uint64_t sampled_ns;       /* the weight of all samples so far */
};

/* The store must not move afterwards. After a failure it still needs freeing. */
int pta_store_init(struct pta_store *store, const struct pta_settings *settings, pid_t pid);
void pta_store_free(struct pta_store *store);

/* Whether a sample of the batch ran in code that no known mapping holds. */
bool pta_store_lacks_mapping(struct pta_store *store, const struct pta_batch *batch);
void pta_store_add(struct pta_store *store, const struct pta_item *item);
/* Adds CPU time that has no stack to the profile, under a name such as "[kernel]". */
void pta_store_add_unsampled(struct pta_store *store, const char *label, uint64_t cpu_ns);
/* Brings the decoder's figures into `current`. */
void pta_store_collect(struct pta_store *store);
/* Drops what has outgrown its share. Mappings are kept back to `needed_tsc`. */
void pta_store_fit(struct pta_store *store, uint64_t needed_tsc);
/* Frees what can best be spared, when the heap as a whole is nearly full. */
void pta_store_shed(struct pta_store *store);
