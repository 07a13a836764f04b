#include "tests/model/tool/control.h"

#include "tests/model/tool/counting.h"
#include "tests/model/tool/descriptor.h"
#include "tests/model/tool/filters.h"
#include "tests/model/tool/instrument.h"
#include "tests/model/tool/ring.h"

#include <stdatomic.h>
#include <sys/mman.h>

enum {
    MAILBOX_SLOTS = 64,
    MAX_READ_WORDS = 256
};

/* A nonzero slot holds a process ID, an event's ID and whether to enable it. */
static _Atomic uint64_t *mailbox;

static void switch_with_children(struct event *event, uint32_t request)
{
    for (struct event *copy = event; copy;
         copy = copy == event ? event->children : copy->next_child) {
        if (request != PERF_EVENT_IOC_RESET) {
            event_set_enabled(copy, request == PERF_EVENT_IOC_ENABLE);
            continue;
        }
        if (copy->thread)
            counting_account(copy->thread);
        copy->tally.count = 0;
    }
}

static void switch_group(struct event *leader, uint32_t request)
{
    for (struct event *event = opened_events; event; event = event->next_opened)
        if (event->leader == leader)
            switch_with_children(event, request);
}

static uint64_t message_for(const struct event *event)
{
    return (uint64_t)event->descriptor.opener << 32 | event->id << 1;
}

static long tell_parent(const struct event *event, uint32_t request)
{
    if (request != PERF_EVENT_IOC_ENABLE && request != PERF_EVENT_IOC_DISABLE)
        return not_modelled("this ioctl on the event of a parent process");
    for (size_t i = 0; i < MAILBOX_SLOTS; i++) {
        uint64_t empty = 0;
        if (atomic_compare_exchange_strong(&mailbox[i], &empty,
                                           message_for(event) | (request == PERF_EVENT_IOC_ENABLE)))
            return 0;
    }
    return not_modelled("so many ioctls on the events of a waiting parent");
}

void control_init(void)
{
    mailbox = (_Atomic uint64_t *)KERNEL(mmap, 0, PAGE, PROT_READ | PROT_WRITE,
                                         MAP_SHARED | MAP_ANONYMOUS, -1ULL);
}

void control_serve_children(void)
{
    for (size_t i = 0; i < MAILBOX_SLOTS; i++) {
        if (mailbox[i] >> 32 != process_id)
            continue;
        uint64_t message = atomic_exchange(&mailbox[i], 0);
        for (struct event *event = opened_events; event; event = event->next_opened)
            if (message_for(event) == (message & ~1ULL))
                switch_with_children(event,
                                     message & 1 ? PERF_EVENT_IOC_ENABLE : PERF_EVENT_IOC_DISABLE);
    }
}

static long refresh(struct event *event, int count)
{
    if (event->attr.inherit || !event->attr.sample_period)
        return -EINVAL;
    event->samples_left += (uint64_t)count;
    event_set_enabled(event, true);
    return 0;
}

/* As in the kernel, copies that were already inherited keep their period. */
static long set_period(struct event *event, uint64_t address)
{
    if (!client_can_read(address, sizeof(uint64_t)))
        return -EFAULT;
    uint64_t period = *(const uint64_t *)address;
    if (!event->attr.sample_period || !period || period >> 63)
        return -EINVAL;
    if (event->thread)
        counting_account(event->thread);
    event->attr.sample_period = period;
    event->period_left = (int64_t)counting_period(event);
    if (event->thread)
        counting_changed(event->thread);
    return 0;
}

static long move_breakpoint(struct event *event, uint64_t address)
{
    if (!client_can_read(address, PERF_ATTR_SIZE_VER1))
        return -EFAULT;
    const struct perf_event_attr *attr = (const void *)address;
    if (attr->type != event->attr.type)
        return -EINVAL;
    if (event->kind != EVENT_BREAKPOINT)
        return -EOPNOTSUPP;
    if (attr->bp_type != event->attr.bp_type || attr->bp_len != sizeof(long) ||
        attr->sample_type != event->attr.sample_type ||
        attr->sample_period != event->attr.sample_period || attr->bp_addr >> 47)
        return -EINVAL;
    instrument_breakpoint(attr->bp_addr);
    event->attr.bp_addr = attr->bp_addr;
    for (struct event *child = event->children; child; child = child->next_child)
        child->attr.bp_addr = attr->bp_addr;
    switch_with_children(event, attr->disabled ? PERF_EVENT_IOC_DISABLE : PERF_EVENT_IOC_ENABLE);
    return 0;
}

static long set_output(struct event *event, int fd)
{
    struct event *target = descriptor_event(fd);
    return target || fd == -1 ? ring_redirect(event, target) : -EBADF;
}

long control_ioctl(struct event *event, uint32_t request, uint64_t argument)
{
    if (request == PERF_EVENT_IOC_ID) {
        if (!client_can_write(argument, sizeof event->id))
            return -EFAULT;
        *(uint64_t *)argument = event->id;
        return 0;
    }
    if (event->descriptor.opener != process_id)
        return tell_parent(event, request);
    switch (request) {
    case PERF_EVENT_IOC_ENABLE:
    case PERF_EVENT_IOC_DISABLE:
    case PERF_EVENT_IOC_RESET:
        if (argument & PERF_IOC_FLAG_GROUP)
            switch_group(event->leader, request);
        else
            switch_with_children(event, request);
        return 0;
    case PERF_EVENT_IOC_REFRESH:
        return refresh(event, (int)argument);
    case PERF_EVENT_IOC_PERIOD:
        return set_period(event, argument);
    case PERF_EVENT_IOC_SET_OUTPUT:
        return set_output(event, (int)argument);
    case PERF_EVENT_IOC_SET_FILTER:
        return filters_set(event, argument);
    case PERF_EVENT_IOC_MODIFY_ATTRIBUTES:
        return move_breakpoint(event, argument);
    default:
        return -ENOTTY;
    }
}

static struct tally total_of(struct event *event)
{
    struct tally total = { 0 };
    for (struct event *copy = event; copy;
         copy = copy == event ? event->children : copy->next_child) {
        if (copy->thread)
            counting_account(copy->thread);
        total.count += copy->tally.count;
        total.enabled_ns += copy->tally.enabled_ns;
        total.running_ns += copy->tally.running_ns;
    }
    return total;
}

static uint64_t *add_times(uint64_t *word, uint64_t format, struct tally tally)
{
    if (format & PERF_FORMAT_TOTAL_TIME_ENABLED)
        *word++ = tally.enabled_ns;
    if (format & PERF_FORMAT_TOTAL_TIME_RUNNING)
        *word++ = tally.running_ns;
    return word;
}

static uint64_t *add_identity(uint64_t *word, uint64_t format, const struct event *event)
{
    enum {
        FORMAT_LOST = 1 << 4
    };
    if (format & PERF_FORMAT_ID)
        *word++ = event->id;
    if (format & FORMAT_LOST)
        *word++ = event->lost;
    return word;
}

/* IDs rise in the order of opening, which is the order of a group's values. */
static struct event *member_after(const struct event *previous)
{
    struct event *next = NULL;
    for (struct event *event = opened_events; event && event != previous;
         event = event->next_opened)
        if (event->leader == previous->leader)
            next = event;
    return next;
}

long control_read(struct event *event, uint64_t buffer, uint64_t size)
{
    uint64_t words[MAX_READ_WORDS], *word = words + 1;
    uint64_t format = event->attr.read_format;
    if (event->attr.pinned && event->kind == EVENT_COUNTER && event_is_active(event) &&
        !event->counter.index && !event->tally.running_ns)
        return 0;
    if (format & PERF_FORMAT_GROUP) {
        words[0] = 0;
        word = add_times(word, format, total_of(event->leader));
        for (struct event *member = event->leader; member && word + 3 <= words + MAX_READ_WORDS;
             member = member_after(member)) {
            words[0]++;
            *word++ = total_of(member).count;
            word = add_identity(word, format, member);
        }
    } else {
        struct tally total = total_of(event);
        words[0] = total.count;
        word = add_identity(add_times(word, format, total), format, event);
    }
    size_t length = (size_t)(word - words) * sizeof *word;
    if (size < length)
        return -ENOSPC;
    if (!client_can_write(buffer, length))
        return -EFAULT;
    memcpy((void *)buffer, words, length);
    return (long)length;
}
