/* What capture hands to the decode thread, in the order it must be used: a mapping before the
 * samples and trace that need it, a sample before the trace that holds it.
 *
 * Threads: filled under the capture lock, then moved out whole. */
#pragma once

#include "agent/watch/trigger.h"
#include "decode/model/totals.h"
#include "decode/pt/config.h"
#include "decode/unwind/unwind.h"

#define PTA_THREAD_NAME_SIZE 16

enum pta_item_kind {
    PTA_ITEM_MAPPING,
    PTA_ITEM_SAMPLE,
    PTA_ITEM_WINDOW_OPEN,
    PTA_ITEM_WINDOW_BYTES,
    PTA_ITEM_WINDOW_CLOSE,
    PTA_ITEM_TRIGGER,
};

struct pta_item {
    struct pta_item *next;
    enum pta_item_kind kind;
    pid_t tid;
    char thread_name[PTA_THREAD_NAME_SIZE];
    uint64_t tsc;
    uint64_t window; /* the thread's open window, or 0 */
    union {
        struct pta_mapping mapping; /* its path is `data` */
        struct {
            struct pta_snapshot snapshot; /* its stack is `data` */
            uint64_t cpu_ns;              /* 0 for one that only anchors a window */
            bool is_evidence;             /* taken for a capture: listed, but not in the profile */
        } sample;
        struct pta_trigger trigger;  /* its thread's waits are `data` */
        struct pta_pt_config config; /* WINDOW_OPEN */
        struct {
            bool lapped;     /* the window's start was overwritten */
            uint64_t cpu_ns; /* the thread's, while it wrote them; unknown if lapped */
            struct pta_pt_config config;
        } trace;        /* WINDOW_BYTES */
        bool cut_short; /* WINDOW_CLOSE: its trace ended some time before `tsc` */
    };
    size_t size;
    _Alignas(8) uint8_t data[];
};

struct pta_batch {
    struct pta_item *first, *last;
    size_t bytes;
    uint64_t totals[PTA_TOTAL_COUNT];
    uint64_t mappings_missed_since; /* a TSC value, or 0 if none can have been missed */
    bool ends_calm;                 /* it tells of the first new thread or code for a while */
};

/* Zeroed but for `data`; NULL if memory is short. */
struct pta_item *pta_item_new(enum pta_item_kind kind, size_t size);
void pta_batch_add(struct pta_batch *batch, struct pta_item *item);
void pta_batch_miss_mappings(struct pta_batch *batch, uint64_t since_tsc);
/* Takes out the first item, for the caller to free; NULL after the last. */
struct pta_item *pta_batch_pop(struct pta_batch *batch);
