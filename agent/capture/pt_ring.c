#include "agent/capture/pt_ring.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "decode/base/now.h"

#define RECORDS_SIZE (64 * PTA_KIB)

static int open_trace(struct pta_pt_ring *ring, pid_t tid,
                      const struct pta_pt_ring_options *options, struct pta_error *error)
{
    struct perf_event_attr attr = {
        .type = options->setup->type,
        .config = options->setup->config,
        .sample_period = 1,
        .sample_type = options->sample->sample_type &
                       ~(uint64_t)(PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER),
        .disabled = 1,
        .exclude_kernel = 1,
        .exclude_hv = 1,
        .sample_id_all = 1,
        .remove_on_exec = 1,
        .use_clockid = options->sample->use_clockid,
        .clockid = options->sample->clockid,
        .watermark = 1,
        .wakeup_watermark = RECORDS_SIZE / 4,
        /* This also sizes the regions at whose ends the CPU can stop, so a ring is never taken
         * for full with more than a quarter free. */
        .aux_watermark = (uint32_t)pta_max(options->size / 4, PTA_PAGE_SIZE),
    };
    return ring->fd = pta_perf_open(&attr, tid, -1, -1, "Intel PT", error);
}

static int map_rings(struct pta_pt_ring *ring, struct pta_error *error)
{
    int result = pta_ring_map(&ring->records, ring->fd, RECORDS_SIZE, error);
    if (result == 0) {
        ring->records.page->aux_offset = PTA_PAGE_SIZE + RECORDS_SIZE;
        ring->records.page->aux_size = ring->size;
        /* The protection chooses the mode. */
        void *aux = mmap(NULL, ring->size, PROT_READ | (ring->overwrite ? 0 : PROT_WRITE),
                         MAP_SHARED, ring->fd, PTA_PAGE_SIZE + RECORDS_SIZE);
        if (aux == MAP_FAILED)
            result = pta_perf_explain_mmap(errno, ring->size, error);
        else
            ring->aux = aux;
    }
    return result == -EPERM || result == -ENOMEM ? -ENOSPC : result;
}

/* In the trace's group, so that both start at one instant. Without it, stacks are only marked. */
static void open_anchor(struct pta_pt_ring *ring, pid_t tid, const struct perf_event_attr *sample)
{
    struct perf_event_attr attr = {
        .type = PERF_TYPE_SOFTWARE,
        .config = PERF_COUNT_SW_CPU_CLOCK,
        /* A busy thread writes up to a byte a nanosecond. */
        .sample_period =
            pta_min(pta_max(ring->size / 8, 20 * PTA_MICROSECOND), 100 * PTA_MICROSECOND),
        .sample_type = sample->sample_type,
        .sample_regs_user = sample->sample_regs_user,
        .sample_stack_user = sample->sample_stack_user,
        .disabled = 1,
        .exclude_kernel = 1,
        .exclude_hv = 1,
        .sample_id_all = 1,
        .remove_on_exec = 1,
        .use_clockid = sample->use_clockid,
        .clockid = sample->clockid,
    };
    ring->anchor_fd = pta_perf_open(&attr, tid, -1, ring->fd, "an anchor", NULL);
    if (ring->anchor_fd >= 0 && ioctl(ring->anchor_fd, PERF_EVENT_IOC_SET_OUTPUT, ring->fd) != 0) {
        close(ring->anchor_fd);
        ring->anchor_fd = -1;
    }
    ring->anchor = pta_clock_events_can_be_limited() ? PTA_ANCHOR_SPENT : PTA_ANCHOR_PARKED;
    pta_pt_ring_arm_anchor(ring);
}

static int start(struct pta_pt_ring *ring, pid_t tid, const struct pta_pt_ring_options *options,
                 struct pta_error *error)
{
    char filter[64];
    snprintf(filter, sizeof filter, "filter 0x%lx/0x%lx", options->filter.start,
             options->filter.end - options->filter.start);
    if (options->filter.end && ioctl(ring->fd, PERF_EVENT_IOC_SET_FILTER, filter) != 0)
        return pta_fail(error, errno, "use Linux 5.18 or later, or trace without the filter",
                        "the kernel refused the address filter '%s': %s", filter,
                        pta_errno_text(errno));
    open_anchor(ring, tid, options->sample);
    ring->start_cpu_ns = pta_clock_ns(pta_thread_clock(tid));
    ring->start_tsc = pta_now_tsc();
    if (ioctl(ring->fd, PERF_EVENT_IOC_ENABLE, 0) != 0)
        return pta_fail(error, errno, "allow perf ioctls in the process's security policy",
                        "can't enable Intel PT: %s", pta_errno_text(errno));
    return 0;
}

int pta_pt_ring_open(struct pta_pt_ring *ring, pid_t tid, const struct pta_pt_ring_options *options,
                     struct pta_error *error)
{
    *ring = (struct pta_pt_ring){ .anchor_fd = -1,
                                  .size = options->size,
                                  .overwrite = options->overwrite };
    int result = open_trace(ring, tid, options, error);
    if (result >= 0)
        result = map_rings(ring, error);
    if (result >= 0)
        result = start(ring, tid, options, error);
    if (result < 0)
        pta_pt_ring_close(ring);
    return result;
}

void pta_pt_ring_arm_anchor(struct pta_pt_ring *ring)
{
    /* A parked one has its sample still to give, or never had a limit. */
    if (ring->anchor == PTA_ANCHOR_SPENT)
        ioctl(ring->anchor_fd, PERF_EVENT_IOC_REFRESH, 1);
    else if (ring->anchor == PTA_ANCHOR_PARKED)
        ioctl(ring->anchor_fd, PERF_EVENT_IOC_ENABLE, 0);
    ring->anchor = PTA_ANCHOR_ARMED;
}

void pta_pt_ring_disarm_anchor(struct pta_pt_ring *ring, bool has_fired)
{
    if (has_fired && pta_clock_events_can_be_limited()) {
        ring->anchor = PTA_ANCHOR_SPENT;
    } else if (ring->anchor == PTA_ANCHOR_ARMED) {
        ioctl(ring->anchor_fd, PERF_EVENT_IOC_DISABLE, 0);
        ring->anchor = PTA_ANCHOR_PARKED;
    }
}

void pta_pt_ring_stop(struct pta_pt_ring *ring)
{
    ioctl(ring->fd, PERF_EVENT_IOC_DISABLE, 0);
}

static uint64_t head_of(const struct pta_pt_ring *ring)
{
    return __atomic_load_n(&ring->records.page->aux_head, __ATOMIC_SEQ_CST);
}

size_t pta_pt_ring_unread(struct pta_pt_ring *ring, bool *lapped)
{
    static const uint8_t zeroes[PTA_PAGE_SIZE];
    *lapped = false;
    if (!ring->overwrite)
        return pta_min(head_of(ring) - ring->tail, ring->size);

    /* The head is only an offset. The ring began as zeroes, so bytes past the head mean a lap. */
    size_t head = head_of(ring) & (ring->size - 1);
    *lapped = memcmp(ring->aux + head, zeroes, pta_min(ring->size - head, sizeof zeroes)) != 0;
    ring->tail = *lapped ? head : 0;
    return *lapped ? ring->size : head;
}

bool pta_pt_ring_take(struct pta_pt_ring *ring, void *to, size_t size)
{
    /* The driver places its stop by whole pages, and a tail inside a page can misplace it by a lap.
     */
    const uint64_t page_start = ~(uint64_t)(PTA_PAGE_SIZE - 1);
    uint64_t old_tail = ring->tail & page_start;
    pta_copy_circular(to, ring->aux, ring->size, ring->tail, size);
    ring->tail += size;
    __atomic_store_n(&ring->records.page->aux_tail, ring->tail & page_start, __ATOMIC_SEQ_CST);
    /* Read after the store: until then the kernel judged the space by the old tail. */
    return head_of(ring) - old_tail < ring->size - ring->size / 4;
}

void pta_pt_ring_close(struct pta_pt_ring *ring)
{
    if (ring->anchor_fd >= 0)
        close(ring->anchor_fd);
    if (ring->aux)
        munmap((void *)ring->aux, ring->size);
    pta_ring_unmap(&ring->records);
    if (ring->fd >= 0)
        close(ring->fd);
    *ring = (struct pta_pt_ring){ .fd = -1, .anchor_fd = -1 };
}
