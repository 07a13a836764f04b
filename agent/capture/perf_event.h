/* perf_event_open with its failures explained, and the ring of records behind an event.
 *
 * Threads: opening, any; a ring, one at a time. */
#pragma once

#include <linux/perf_event.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#include "decode/base/error.h"

#define PTA_PAGE_SIZE 4096U

/* A close-on-exec descriptor, or -errno. `what` names the event in the error, which may be NULL.
 * `group` is the leader's descriptor or -1. */
int pta_perf_open(struct perf_event_attr *attr, pid_t tid, int cpu, int group, const char *what,
                  struct pta_error *error);
/* Explains a failed mapping of `bytes` of ring, and returns -code. */
int pta_perf_explain_mmap(int code, size_t bytes, struct pta_error *error);

/* Whether a clock event may be told to stop after a number of samples. Some releases of Linux 6.16
 * and 6.17 deadlock the machine when it does. */
bool pta_clock_events_can_be_limited(void);
/* The host's RLIMIT_NOFILE, which also bounds our own table. */
size_t pta_descriptor_limit(void);

/* Zero is unmapped. */
struct pta_ring {
    struct perf_event_mmap_page *page;
    size_t size; /* of the records' area */
    uint64_t head, tail;
};

/* `size` is 0, or a power of two of at least a page. */
int pta_ring_map(struct pta_ring *ring, int fd, size_t size, struct pta_error *error);
void pta_ring_unmap(struct pta_ring *ring);

/* Notes what the kernel has written so far, and returns how many bytes are unread. */
size_t pta_ring_refresh(struct pta_ring *ring);
/* The next record in one piece: in place, or in `scratch` if it wraps. Valid until it is skipped.
 * NULL if none is unread. */
const struct perf_event_header *pta_ring_next(const struct pta_ring *ring,
                                              uint64_t scratch[static 8192]);
/* Gives the next record's space back to the kernel. */
void pta_ring_skip(struct pta_ring *ring);

/* Copies from a circular area whose size is a power of two. */
void pta_copy_circular(void *to, const void *area, size_t area_size, uint64_t position,
                       size_t size);
