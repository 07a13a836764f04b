#include "tests/model/tool/event.h"

#include "tests/model/tool/aux.h"
#include "tests/model/tool/counters.h"
#include "tests/model/tool/counting.h"
#include "tests/model/tool/descriptor.h"
#include "tests/model/tool/ring.h"

#define UNLINK(head, item, next)         \
    do {                                 \
        struct event **link = &(head);   \
        while (*link && *link != (item)) \
            link = &(*link)->next;       \
        if (*link)                       \
            *link = (item)->next;        \
    } while (0)

struct event *opened_events;

static struct event *add_to_thread(const struct perf_event_attr *attr, enum event_kind kind,
                                   struct thread *thread, int cpu, struct event *leader)
{
    static uint64_t last_id = 100;
    counting_account(thread);
    struct event *event = allocate(sizeof *event);
    *event = (struct event){ .attr = *attr,
                             .kind = kind,
                             .id = ++last_id,
                             .cpu = cpu,
                             .thread = thread,
                             .leader = leader ? leader : event,
                             .enabled = !attr->disabled };
    event->period_left = (int64_t)counting_period(event);
    if (kind == EVENT_COUNTER)
        counters_describe(event);
    /* At the end, so that a leader comes before its members. */
    struct event **link = &thread->events;
    while (*link)
        link = &(*link)->next_in_thread;
    *link = event;
    return event;
}

struct event *event_create(const struct perf_event_attr *attr, enum event_kind kind,
                           struct thread *thread, int cpu, struct event *leader)
{
    struct event *event = add_to_thread(attr, kind, thread, cpu, leader);
    event->next_opened = opened_events;
    opened_events = event;
    if (kind == EVENT_PT)
        aux_create_output(event);
    counting_changed(thread);
    return event;
}

static void leave_thread(struct event *event)
{
    struct thread *thread = event->thread;
    if (!thread)
        return;
    event_set_enabled(event, false);
    UNLINK(thread->events, event, next_in_thread);
    for (struct event *member = thread->events; member; member = member->next_in_thread)
        if (member->leader == event)
            member->leader = member;
    event->thread = NULL;
}

static void end_child(struct event *child)
{
    struct event *parent = child->parent;
    leave_thread(child);
    parent->tally.count += child->tally.count;
    parent->tally.enabled_ns += child->tally.enabled_ns;
    parent->tally.running_ns += child->tally.running_ns;
    UNLINK(parent->children, child, next_child);
    VG_(free)(child->pt);
    VG_(free)(child);
}

void event_release_if_unused(struct event *event)
{
    if (!event->closed || (event->ring && event->ring->owner == event))
        return;
    while (event->children)
        end_child(event->children);
    leave_thread(event);
    UNLINK(opened_events, event, next_opened);
    for (struct event *member = opened_events; member; member = member->next_opened)
        if (member->leader == event)
            member->leader = member;
    VG_(free)(event->pt);
    VG_(free)(event);
}

bool event_is_enabled(const struct event *event)
{
    return event->thread && event->enabled && event->leader->enabled;
}

bool event_is_active(const struct event *event)
{
    return event_is_enabled(event) &&
           (event->cpu < 0 || (uint32_t)event->cpu == event->thread->cpu);
}

void event_set_enabled(struct event *event, bool enabled)
{
    struct thread *thread = event->thread;
    if (!thread || event->enabled == enabled)
        return;
    counting_account(thread);
    event->enabled = enabled;
    counting_changed(thread);
    for (struct event *member = thread->events; member; member = member->next_in_thread)
        if (member->pt && (member == event || member->leader == event))
            aux_follow_state(member);
}

struct event *event_original(const struct event *event)
{
    return event->parent ? event->parent : (struct event *)event;
}

static struct event *copy_in(const struct thread *thread, const struct event *event)
{
    struct event *copy = thread->events;
    while (copy && copy->parent != event_original(event))
        copy = copy->next_in_thread;
    return copy;
}

void events_inherit(struct thread *child, const struct thread *creator)
{
    for (struct event *event = creator->events; event; event = event->next_in_thread) {
        if (!event->leader->attr.inherit)
            continue;
        struct event *parent = event_original(event);
        struct event *copy = add_to_thread(&parent->attr, event->kind, child, event->cpu,
                                           copy_in(child, event->leader));
        copy->enabled = event->enabled;
        copy->parent = parent;
        copy->next_child = parent->children;
        parent->children = copy;
        if (copy->kind == EVENT_PT)
            aux_create_output(copy);
    }
}

void events_exit(struct thread *thread)
{
    while (thread->events) {
        struct event *event = thread->events;
        struct event *original = event_original(event);
        if (event->parent)
            end_child(event);
        else
            leave_thread(event);
        descriptor_notify(original);
    }
}

void events_after_fork(void)
{
    for (struct event *event = opened_events; event; event = event->next_opened) {
        event->thread = NULL;
        event->children = NULL;
        event->ring = NULL;
    }
    rings_after_fork();
}
