#include "tests/model/tool/open.h"

#include "tests/model/tool/counters.h"
#include "tests/model/tool/descriptor.h"
#include "tests/model/tool/instrument.h"
#include "tests/model/tool/records.h"

#include <linux/hw_breakpoint.h>
#include <time.h>

#define BIT(n) (1ULL << (n))
#define FIELD(n) (0xfULL << (n))

enum {
    BREAKPOINT_SLOTS = 4,
    MAX_STACK_BYTES = 0xffff
};

/* The attribute as Linux 6.1 knows it. */
enum {
    KNOWN_ATTR_SIZE = 128,
    KNOWN_FLAG_BITS = 38,
    FLAGS_OFFSET = 40
};

static int copy_attr(struct perf_event_attr *attr, uint64_t address)
{
    if (!client_can_read(address, PERF_ATTR_SIZE_VER0))
        return -EFAULT;
    const uint8_t *bytes = (const uint8_t *)address;
    uint32_t size = ((const struct perf_event_attr *)address)->size;
    size = size ? size : PERF_ATTR_SIZE_VER0;
    if (size < PERF_ATTR_SIZE_VER0 || size > PAGE)
        return -E2BIG;
    if (!client_can_read(address, size))
        return -EFAULT;
    for (uint32_t i = KNOWN_ATTR_SIZE; i < size; i++)
        if (bytes[i])
            return -E2BIG;
    memcpy(attr, bytes, MIN(size, MIN(KNOWN_ATTR_SIZE, sizeof *attr)));
    return *(const uint64_t *)(bytes + FLAGS_OFFSET) >> KNOWN_FLAG_BITS ? -EINVAL : 0;
}

static int check_attr(const struct perf_event_attr *attr)
{
    if ((attr->inherit_thread && !attr->inherit) ||
        (attr->remove_on_exec && attr->enable_on_exec) || attr->sample_period >> 63 ||
        (attr->inherit && attr->sample_type & PERF_SAMPLE_READ))
        return -EINVAL;
    if (attr->sample_type & PERF_SAMPLE_REGS_USER &&
        (!attr->sample_regs_user || attr->sample_regs_user & ~SAMPLED_REGISTERS))
        return -EINVAL;
    if (attr->sample_type & PERF_SAMPLE_STACK_USER &&
        (attr->sample_stack_user >= MAX_STACK_BYTES || attr->sample_stack_user % 8))
        return -EINVAL;
    return attr->exclude_kernel || settings.privileged ? 0 : -EACCES;
}

static int check_features(const struct perf_event_attr *attr, uint64_t flags)
{
    if (attr->sample_type & ~SAMPLED_FIELDS)
        return not_modelled("a sample_type bit");
    if (attr->write_backward || attr->sigtrap || attr->aux_output || attr->enable_on_exec)
        return not_modelled("write_backward, sigtrap, aux_output or enable_on_exec");
    if (flags & ~(uint64_t)PERF_FLAG_FD_CLOEXEC)
        return not_modelled("perf_event_open flags other than FD_CLOEXEC");
    return 0;
}

static bool period_allowed(uint64_t config, int field, uint32_t allowed)
{
    return allowed >> config_field(config, field) & 1;
}

static bool pt_config_is_valid(uint64_t config)
{
    uint64_t known = BIT(PT_PT) | BIT(PT_TSC) | BIT(PT_NORETCOMP) | BIT(PT_BRANCH);
    if (profile.psb_periods)
        known |= BIT(PT_CYC) | FIELD(PT_CYC_THRESH) | FIELD(PT_PSB_PERIOD);
    if (profile.mtc_periods)
        known |= BIT(PT_MTC) | FIELD(PT_MTC_PERIOD);
    if (profile.ptwrite)
        known |= BIT(PT_PTW) | (config_bit(config, PT_PTW) ? BIT(PT_FUP_ON_PTW) : 0);
    bool pt = config_bit(config, PT_PT), branch = config_bit(config, PT_BRANCH);
    if (config & ~known || (branch && !pt) || (pt && !branch && profile.first_generation))
        return false;
    if (config & (BIT(PT_MTC) | FIELD(PT_MTC_PERIOD)) &&
        !period_allowed(config, PT_MTC_PERIOD, profile.mtc_periods))
        return false;
    return period_allowed(config, PT_PSB_PERIOD, profile.psb_periods | 1) &&
           period_allowed(config, PT_CYC_THRESH, profile.cycle_thresholds | 1);
}

static uint32_t count_rivals(const struct thread *thread, enum event_kind kind, int cpu)
{
    uint32_t count = 0;
    for (const struct event *event = thread->events; event; event = event->next_in_thread)
        count += event->kind == kind && (event->cpu < 0 || cpu < 0 || event->cpu == cpu);
    return count;
}

static bool slot_is_free(const struct thread *thread, enum event_kind kind, int cpu, uint32_t slots)
{
    if (count_rivals(thread, kind, cpu) >= slots)
        descriptors_find_closed();
    return count_rivals(thread, kind, cpu) < slots;
}

static int check_pt(const struct perf_event_attr *attr, const struct thread *thread, int cpu)
{
    if (!pt_config_is_valid(attr->config))
        return -EINVAL;
    if (attr->use_clockid && attr->clockid != CLOCK_MONOTONIC &&
        attr->clockid != CLOCK_MONOTONIC_RAW)
        return -EINVAL;
    if (settings.pt_open_error)
        return -settings.pt_open_error;
    if (!attr->exclude_kernel || attr->exclude_user)
        return not_modelled("tracing the kernel");
    return slot_is_free(thread, EVENT_PT, cpu, 1) ? 0 : -EBUSY;
}

static int check_breakpoint(const struct perf_event_attr *attr, const struct thread *thread,
                            int cpu)
{
    if (attr->bp_type != HW_BREAKPOINT_X)
        return not_modelled("data breakpoints");
    if (attr->bp_len != sizeof(long) || attr->bp_addr >> 47)
        return -EINVAL;
    if (!slot_is_free(thread, EVENT_BREAKPOINT, cpu, BREAKPOINT_SLOTS))
        return -ENOSPC;
    instrument_breakpoint(attr->bp_addr);
    return 0;
}

static int check_group(const struct perf_event_attr *attr, const struct event *leader,
                       const struct thread *thread, int cpu)
{
    if (!leader)
        return 0;
    bool same_clock = leader->attr.use_clockid == attr->use_clockid &&
                      (!attr->use_clockid || leader->attr.clockid == attr->clockid);
    bool fits = leader->leader == leader && leader->thread == thread && leader->cpu == cpu &&
                same_clock && !attr->pinned && !attr->exclusive;
    return fits ? 0 : -EINVAL;
}

/* Returns an event_kind, or -1 for an event that the real kernel serves. */
static int classify(const struct perf_event_attr *attr, bool in_modelled_group)
{
    switch (attr->type) {
    case PMU_TYPE_PT:
        return EVENT_PT;
    case PERF_TYPE_BREAKPOINT:
        return EVENT_BREAKPOINT;
    case PERF_TYPE_HARDWARE:
    case PERF_TYPE_HW_CACHE:
    case PERF_TYPE_RAW:
    case PMU_TYPE_ATOM:
        return EVENT_COUNTER;
    case PERF_TYPE_SOFTWARE:
        if (attr->config == PERF_COUNT_SW_DUMMY)
            return EVENT_DUMMY;
        if (attr->config <= PERF_COUNT_SW_TASK_CLOCK && (attr->sample_period || in_modelled_group))
            return EVENT_CLOCK;
        return -1;
    default:
        return -1;
    }
}

static int find_thread(struct thread **thread, int pid, int cpu)
{
    if (cpu < -1 || cpu >= (int)settings.cpus || (pid == -1 && cpu == -1))
        return -EINVAL;
    if (pid == -1)
        return -EACCES;
    if (pid)
        *thread = thread_by_tid((uint32_t)pid);
    if (*thread)
        return 0;
    /* A thread that is ending is still known to the kernel for a moment. */
    if (KERNEL(tgkill, process_id, (uint64_t)pid, 0) == 0 ||
        KERNEL(kill, (uint64_t)pid, 0) == -ESRCH || KERNEL(getpgid, (uint64_t)pid) == -ESRCH)
        return -ESRCH;
    return not_modelled("events on another process");
}

static int check_kind(const struct perf_event_attr *attr, enum event_kind kind,
                      const struct thread *thread, int cpu, const struct event *leader)
{
    if (kind == EVENT_PT)
        return check_pt(attr, thread, cpu);
    if (kind == EVENT_BREAKPOINT)
        return check_breakpoint(attr, thread, cpu);
    return kind == EVENT_COUNTER ? counters_check(attr, leader) : 0;
}

long open_event(struct thread *caller, const uint64_t *arguments)
{
    int pid = (int)arguments[1], cpu = (int)arguments[2], group_fd = (int)arguments[3];
    struct perf_event_attr attr = { 0 };
    int error = settings.open_error ? -settings.open_error : copy_attr(&attr, arguments[0]);
    if (error || (error = check_attr(&attr)))
        return error;
    struct event *leader = descriptor_event(group_fd);
    int kind = classify(&attr, leader != NULL);
    if (kind < 0 && !leader)
        return FOR_THE_KERNEL;
    if (group_fd != -1 && KERNEL(fcntl, (uint64_t)group_fd, VKI_F_GETFD) < 0)
        return -EBADF;
    if (kind < 0 || (group_fd != -1 && !leader))
        return not_modelled("a group of both modelled events and the kernel's software counters");

    struct thread *thread = caller;
    if ((error = check_features(&attr, arguments[4])) || (error = find_thread(&thread, pid, cpu)) ||
        (error = check_group(&attr, leader, thread, cpu)) ||
        (error = check_kind(&attr, (enum event_kind)kind, thread, cpu, leader)))
        return error;
    struct event *event = event_create(&attr, (enum event_kind)kind, thread, cpu, leader);
    long fd = descriptor_open(event, arguments[4] & PERF_FLAG_FD_CLOEXEC);
    event->closed = fd < 0;
    event_release_if_unused(event);
    return fd;
}
