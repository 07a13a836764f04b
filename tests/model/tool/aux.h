/* The kernel's PT driver: starts and stops the trace unit, and publishes its output. */
#pragma once

#include "tests/model/tool/ring.h"

struct address_filter {
    uint64_t device, inode, offset, size; /* a stretch of a file */
    struct address_range range;           /* where it is mapped; empty if nowhere */
};

struct pt_output {
    struct tracer tracer; /* first, so that its callbacks find the rest */
    struct event *event;
    struct address_filter filters[MAX_ADDRESS_RANGES];
    uint32_t filter_count;
    /* Positions count bytes from the ring's creation. */
    uint64_t span_end; /* the position of tracer.end */
    uint64_t interrupt_at, stop_at;
    bool stops_early; /* stop_at is not for lack of room, and tracing goes on after it */
    bool stopped, announced;
};

void aux_create_output(struct event *event);
/* Each does nothing where it does not apply. */
void aux_start(struct thread *thread);
void aux_stop(struct thread *thread);
void aux_interrupt(struct thread *thread);
/* Starts or stops after the event was enabled or disabled. */
void aux_follow_state(struct event *event);
void aux_stop_writers(const struct ring *ring);
