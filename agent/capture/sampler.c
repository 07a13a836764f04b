#include "agent/capture/sampler.h"

#include <errno.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "agent/capture/locked_memory.h"
#include "decode/base/now.h"

/* Enough to reach the thread's entry in nearly every sample of ordinary programs. */
#define STACK_COPY (32 * PTA_KIB)
#define LARGEST_RING PTA_MIB
/* What is still free when a ring asks to be drained: 80 ms at the default rate. Waking costs more
 * than several samples do, so the rest is left to fill. */
#define HEADROOM (256 * PTA_KIB)
#define SMALLEST_RING (64 * PTA_KIB)
/* Of all CPUs together, leaving locked memory for Intel PT and for the host. */
#define ALL_RINGS (4 * PTA_MIB)

struct pta_root {
    uint32_t number;
    struct {
        int fd;
        uint64_t id;
    } events[]; /* one per CPU */
};

static void close_rings(struct pta_sampler *sampler)
{
    pta_array_each (cpu, &sampler->cpus) {
        pta_ring_unmap(&cpu->ring);
        close(cpu->fd);
    }
    pta_array_free(&sampler->cpus);
}

/* Rings belong to silent events on our own thread, so no host thread's end hangs them up. */
static int open_rings(struct pta_sampler *sampler, int cpu_count, size_t size, bool eager,
                      struct pta_error *error)
{
    struct perf_event_attr attr = {
        .type = PERF_TYPE_SOFTWARE,
        .config = PERF_COUNT_SW_DUMMY,
        .disabled = 1,
        .exclude_kernel = 1,
        .exclude_hv = 1,
        .watermark = 1,
        .wakeup_watermark = eager ? 1 : (uint32_t)pta_max(size / 2, pta_since(size, HEADROOM))
    };
    pta_clock_choose(sampler->clock, &attr);
    if (!pta_array_reserve(&sampler->cpus, (size_t)cpu_count))
        return pta_fail_memory(error);
    for (int cpu = 0; cpu < cpu_count; cpu++) {
        int fd = pta_perf_open(&attr, 0, cpu, -1, "stack samples", error);
        if (fd == -ENODEV)
            continue;
        if (fd < 0)
            return fd;
        struct pta_cpu_ring *added = &sampler->cpus.items[sampler->cpus.count++];
        *added = (struct pta_cpu_ring){ .cpu = cpu, .fd = fd };
        if (pta_ring_map(&added->ring, fd, size, error) < 0)
            return -ENOSPC;
    }
    return sampler->cpus.count ? 0 : -ENODEV;
}

static void describe_event(struct pta_sampler *sampler, uint64_t period_ns, size_t ring_size)
{
    sampler->attr = (struct perf_event_attr){
        .type = PERF_TYPE_SOFTWARE,
        .config = PERF_COUNT_SW_CPU_CLOCK,
        .sample_period = period_ns,
        .sample_type = PTA_SAMPLE_TYPE,
        .sample_regs_user = PTA_PERF_REGISTERS,
        .sample_stack_user = (uint32_t)pta_min(STACK_COPY, ring_size / 4),
        .inherit = 1,
        .inherit_thread = 1, /* a forked child runs an agent of its own */
        .remove_on_exec = 1,
        .exclude_hv = 1,
        .mmap = 1,
        .mmap2 = 1,
        .comm = 1,
        .task = 1,
        .sample_id_all = 1,
    };
    pta_clock_choose(sampler->clock, &sampler->attr);
    sampler->layout = pta_perf_layout_of(&sampler->attr);
}

/* On our own thread, and disabled. Samples in the kernel need privilege, so go without if need be.
 */
static int try_event(struct pta_sampler *sampler, struct pta_error *error)
{
    struct perf_event_attr attr = sampler->attr;
    attr.disabled = 1;
    int fd = pta_perf_open(&attr, 0, sampler->cpus.items[0].cpu, -1, "stack samples", NULL);
    if (fd < 0) {
        attr.exclude_kernel = sampler->attr.exclude_kernel = 1;
        fd = pta_perf_open(&attr, 0, sampler->cpus.items[0].cpu, -1, "stack samples", error);
    }
    return fd < 0 ? fd : close(fd);
}

int pta_sampler_open(struct pta_sampler *sampler, const struct pta_clock *clock, int cpu_count,
                     uint64_t period_ns, bool eager, struct pta_error *error)
{
    *sampler = (struct pta_sampler){ .clock = clock, .scratch = malloc(64 * PTA_KIB) };
    size_t size = eager ? 2 * HEADROOM : LARGEST_RING;
    while (size > 4 * STACK_COPY &&
           size * (size_t)cpu_count > pta_min(ALL_RINGS, pta_locked_allowance() / 2))
        size /= 2;
    int result = sampler->scratch ? 0 : pta_fail_memory(error);
    while (result == 0 &&
           (result = open_rings(sampler, cpu_count, size, eager, error)) == -ENOSPC &&
           size > SMALLEST_RING) {
        close_rings(sampler);
        size /= 2;
        result = 0;
    }
    if (result == 0) {
        describe_event(sampler, period_ns, size);
        result = try_event(sampler, error);
    }
    if (result < 0) {
        pta_sampler_close(sampler);
        return result;
    }
    /* A third of our descriptors; Intel PT, watches, files and clients need the rest. */
    sampler->max_roots =
        pta_max(1, pta_min(pta_descriptor_limit() / 3, 16384) / sampler->cpus.count);
    return 0;
}

static void close_root(struct pta_sampler *sampler, struct pta_root *root, size_t events)
{
    for (size_t i = 0; i < events; i++) {
        pta_map_remove(&sampler->root_by_event, root->events[i].id);
        close(root->events[i].fd);
    }
    free(root);
}

void pta_sampler_close(struct pta_sampler *sampler)
{
    pta_array_each (root, &sampler->roots)
        close_root(sampler, *root, sampler->cpus.count);
    close_rings(sampler);
    pta_array_free(&sampler->roots);
    pta_map_free(&sampler->root_by_event);
    free(sampler->scratch);
    *sampler = (struct pta_sampler){ 0 };
}

static int open_event(struct pta_sampler *sampler, struct pta_root *root, pid_t tid, size_t index,
                      struct pta_error *error)
{
    const struct pta_cpu_ring *cpu = &sampler->cpus.items[index];
    int fd = pta_perf_open(&sampler->attr, tid, cpu->cpu, -1, "stack samples", error);
    if (fd < 0)
        return fd;
    root->events[index].fd = fd;
    if (ioctl(fd, PERF_EVENT_IOC_SET_OUTPUT, cpu->fd) == 0 &&
        ioctl(fd, PERF_EVENT_IOC_ID, &root->events[index].id) == 0 &&
        pta_map_put(&sampler->root_by_event, root->events[index].id, root->number))
        return 0;
    int code = errno;
    close(fd);
    return pta_fail(error, code, "allow perf ioctls in the process's security policy",
                    "can't join a thread's samples to their ring: %s", pta_errno_text(code));
}

int pta_sampler_add(struct pta_sampler *sampler, pid_t tid, struct pta_error *error)
{
    if (sampler->roots.count >= sampler->max_roots)
        return pta_fail(error, EMFILE, "raise the limit on open files (ulimit -n, LimitNOFILE=)",
                        "there are descriptors for the perf events of only %zu threads that are "
                        "older than the agent",
                        sampler->max_roots);
    struct pta_root *root = calloc(1, sizeof *root + sampler->cpus.count * sizeof *root->events);
    if (!root || !pta_array_reserve(&sampler->roots, sampler->roots.count + 1)) {
        free(root);
        return pta_fail_memory(error);
    }
    root->number = ++sampler->last_root;
    for (size_t i = 0; i < sampler->cpus.count; i++) {
        int result = open_event(sampler, root, tid, i, error);
        if (result < 0) {
            close_root(sampler, root, i);
            return result;
        }
    }
    sampler->roots.items[sampler->roots.count++] = root;
    return (int)root->number;
}

uint32_t pta_sampler_root_of(const struct pta_sampler *sampler,
                             const struct pta_perf_record *record)
{
    return (uint32_t)pta_map_get(&sampler->root_by_event, record->id);
}

void pta_sampler_prune(struct pta_sampler *sampler)
{
    for (size_t i = sampler->roots.count; i-- > 0;) {
        struct pta_root *root = sampler->roots.items[i];
        struct pollfd event = { .fd = root->events[0].fd };
        if (poll(&event, 1, 0) == 1 && event.revents & POLLHUP) {
            close_root(sampler, root, sampler->cpus.count);
            sampler->roots.items[i] = sampler->roots.items[--sampler->roots.count];
        }
    }
}

void pta_sampler_switch(struct pta_sampler *sampler, bool on)
{
    if (sampler->attr.disabled == !on)
        return;
    sampler->attr.disabled = !on;
    pta_array_each (root, &sampler->roots)
        for (size_t i = 0; i < sampler->cpus.count; i++)
            ioctl((*root)->events[i].fd, on ? PERF_EVENT_IOC_ENABLE : PERF_EVENT_IOC_DISABLE, 0);
}

uint64_t pta_sampler_patience_ns(const struct pta_sampler *sampler)
{
    return sampler->cpus.items[0].ring.size / 4 / sampler->attr.sample_stack_user *
           sampler->attr.sample_period;
}

/* Parses a ring's next sound record, and notes its time; UINT64_MAX if there is none. */
static void look_ahead(struct pta_sampler *sampler, struct pta_cpu_ring *cpu, uint64_t now,
                       struct pta_perf_record *record)
{
    const struct pta_timebase *timebase = &sampler->clock->timebase;
    cpu->next_tsc = UINT64_MAX;
    for (const struct perf_event_header *header;
         (header = pta_ring_next(&cpu->ring, sampler->scratch)); pta_ring_skip(&cpu->ring)) {
        if (pta_perf_record_parse(&sampler->layout, header, header->size, record) < 0)
            continue;
        cpu->next_tsc = pta_clock_record_tsc(sampler->clock, record->time);
        /* In a time namespace the kernel's clock is not ours; a ring must not stall on that. */
        if (cpu->next_tsc < timebase->tsc_start || cpu->next_tsc > now + timebase->tsc_hz)
            cpu->next_tsc = now;
        return;
    }
}

void pta_sampler_drain(struct pta_sampler *sampler, pta_record_sink *sink, void *context)
{
    /* Later records wait: one of them could depend on a record in a ring already looked at. */
    uint64_t now = pta_now_tsc();
    struct pta_perf_record record;
    pta_array_each (cpu, &sampler->cpus) {
        pta_ring_refresh(&cpu->ring);
        look_ahead(sampler, cpu, now, &record);
    }
    for (struct pta_cpu_ring *parsed = NULL;;) {
        struct pta_cpu_ring *oldest = NULL;
        pta_array_each (cpu, &sampler->cpus)
            if (cpu->next_tsc <= now && (!oldest || cpu->next_tsc < oldest->next_tsc))
                oldest = cpu;
        if (!oldest)
            return;
        if (oldest != parsed)
            look_ahead(sampler, oldest, now, &record);
        sink(context, &record, oldest->next_tsc);
        pta_ring_skip(&oldest->ring);
        look_ahead(sampler, parsed = oldest, now, &record);
    }
}
