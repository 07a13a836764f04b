/* One perf event record, from a live ring or a file. Nothing in it is trusted, and it need not be
 * aligned. Any thread. */
#pragma once

#include <linux/perf_event.h>

#include "decode/unwind/unwind.h"

/* The sample_regs_user that fills a whole snapshot: AX to IP, and R8 to R15. */
#define PTA_PERF_REGISTERS UINT64_C(0xff01ff)
#define PTA_PERF_NO_CPU UINT32_MAX

/* The settings of an event that shape its records. */
struct pta_perf_layout {
    uint64_t sample_type, read_format, branch_sample_type, sample_regs_user;
    bool sample_id_all;
};

struct pta_perf_layout pta_perf_layout_of(const struct perf_event_attr *attr);

struct pta_perf_sample {
    uint64_t ip, period;
    bool has_snapshot;            /* with the 64-bit user IP and SP; absent registers are 0 */
    struct pta_snapshot snapshot; /* its tsc is left 0 */
    const void *callchain;        /* unaligned 64-bit addresses and PERF_CONTEXT_ marks */
    size_t callchain_count;
};

/* Pointers lead into the record's own bytes. */
struct pta_perf_record {
    uint32_t type; /* PERF_RECORD_ */
    uint16_t misc, size;
    int32_t pid, tid; /* whom it is about (for FORK, the child); -1 if it doesn't say */
    uint32_t cpu;     /* or PTA_PERF_NO_CPU */
    uint64_t time;    /* on the event's clock; 0 if it doesn't say */
    uint64_t id;      /* of the event; 0 if it doesn't say */
    union {
        struct {
            struct pta_mapping mapping; /* its tsc and is_main are left 0 */
            bool executable;
        } mmap; /* MMAP, MMAP2 */
        struct {
            const char *name;
            bool exec;
        } comm;
        struct {
            int32_t parent_pid, parent_tid;
        } task; /* FORK, EXIT */
        struct {
            bool out, preempted;
            int32_t other_pid, other_tid; /* CPU_WIDE: who runs next, or ran before */
        } context_switch;                 /* SWITCH, SWITCH_CPU_WIDE */
        struct {
            uint64_t offset, size, flags;
        } aux;
        uint64_t lost; /* LOST, LOST_SAMPLES: how many */
        struct pta_perf_sample sample;
    };
};

/* Parses the record at the start of `bytes`; the next begins record->size further on. Of a type
 * not named above, or ITRACE_START, only the common fields are filled.
 *
 * -ENODATA: `size` bytes don't hold all of it. -EILSEQ: its header is impossible, so nothing after
 * it can be found. -EBADMSG: its body is damaged, but type, misc and size are good. */
int pta_perf_record_parse(const struct pta_perf_layout *layout, const void *bytes, size_t size,
                          struct pta_perf_record *record);

/* The event's id in a whole record, for finding its layout where events differ. perf gives all
 * events of a file the id in one place, so any of their layouts will do. 0 if there is none. */
uint64_t pta_perf_record_id(const struct pta_perf_layout *layout, const void *bytes, size_t size);
