/* perf events: their life, and the calls on their descriptors. */
#pragma once

#include "tests/model/tool/thread.h"

#include <linux/perf_event.h>

enum event_kind {
    EVENT_DUMMY,
    EVENT_CLOCK,
    EVENT_BREAKPOINT,
    EVENT_COUNTER,
    EVENT_PT,
};

struct tally {
    uint64_t count, enabled_ns, running_ns;
};

struct event {
    struct perf_event_attr attr;
    enum event_kind kind;
    uint64_t id;
    int cpu;               /* -1 for any */
    struct thread *thread; /* NULL once it has ended */
    struct event *next_in_thread, *next_opened;
    struct event *leader; /* itself outside a group */
    /* An inherited copy has no descriptor, and writes to its parent's ring. */
    struct event *parent, *children, *next_child;
    struct ring *ring;
    bool enabled, closed;

    struct tally tally;
    int64_t period_left;
    uint64_t samples_left; /* set by REFRESH; 0 for no limit */
    uint64_t lost;

    struct pt_output *pt;
    struct {
        uint32_t per_thousand; /* what it counts for 1000 instructions */
        int fixed;             /* its fixed counter; negative if it has none */
        enum core_kind core;
        bool metric;
        uint32_t index; /* for rdpmc, plus one; 0 while it holds no counter */
        uint64_t remainder;
    } counter;
    struct {
        uint64_t inode;
        uint32_t opener; /* the process that opened it */
        bool watched, signalled;
        int fd, epoll_fd;
        uint32_t epoll_table;
        uint64_t epoll_data;
    } descriptor;
};

/* The events that were opened, as opposed to inherited. */
extern struct event *opened_events;

struct event *event_create(const struct perf_event_attr *attr, enum event_kind kind,
                           struct thread *thread, int cpu, struct event *leader);
/* Ends the event once both its descriptors and its mapping are gone. */
void event_release_if_unused(struct event *event);
/* Enabled, in an enabled group, and bound to the CPU that its thread is on. */
bool event_is_active(const struct event *event);
bool event_is_enabled(const struct event *event);
void event_set_enabled(struct event *event, bool enabled);
struct event *event_original(const struct event *event);

void events_inherit(struct thread *child, const struct thread *creator);
void events_exit(struct thread *thread);
/* A forked child keeps the descriptors, but has neither rings nor events of its own. */
void events_after_fork(void);
