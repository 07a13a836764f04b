#include "agent/capture/perf_event.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "agent/capture/sysfs.h"
#include "decode/base/util.h"

static const char *remedy_for_denial(void)
{
    long paranoid = pta_sysfs_number("/proc/sys/kernel", "perf_event_paranoid", 10, 0);
    if (paranoid > 2)
        return "run `sysctl kernel.perf_event_paranoid=2`, which lets a process profile itself";
    if (prctl(PR_GET_SECCOMP) > 0)
        return "allow perf_event_open in the seccomp filter (Docker: --cap-add PERFMON; "
               "systemd: SystemCallFilter=perf_event_open)";
    return "give the process CAP_PERFMON, or allow perf events in its security policy";
}

static const char *remedy_for(int code)
{
    switch (code) {
    case EACCES:
    case EPERM:
    case ENOSYS:
        return remedy_for_denial();
    case EBUSY:
        return "stop the other user of the PMU, such as `perf record -e intel_pt//` or `-b`";
    case EMFILE:
    case ENFILE:
        return "raise the limit on open files (ulimit -n, LimitNOFILE=)";
    case EINVAL:
    case E2BIG:
        return "use Linux 5.13 or later, and settings that this CPU supports";
    case ENOENT:
    case ENODEV:
    case EOPNOTSUPP:
        return "use a machine that has this event; most virtual machines hide the PMU";
    default:
        return "try again later";
    }
}

int pta_perf_open(struct perf_event_attr *attr, pid_t tid, int cpu, int group, const char *what,
                  struct pta_error *error)
{
    attr->size = sizeof *attr;
    int fd = (int)syscall(SYS_perf_event_open, attr, tid, cpu, group, PERF_FLAG_FD_CLOEXEC);
    int code = errno;
    /* Numbers are given out lowest first, so this leaves the top of the table to clients and files,
     * also after the host has lowered its limit. */
    if (fd >= 0 && (size_t)fd < pta_descriptor_limit() / 8 * 5)
        return fd;
    if (fd >= 0) {
        close(fd);
        code = EMFILE;
    }
    return pta_fail(error, code, error ? remedy_for(code) : NULL,
                    "perf_event_open failed for %s: %s", what, pta_errno_text(code));
}

int pta_perf_explain_mmap(int code, size_t bytes, struct pta_error *error)
{
    struct rlimit limit = { 0 };
    getrlimit(RLIMIT_MEMLOCK, &limit);
    if (code == EPERM)
        return pta_fail(error, code,
                        "raise the locked-memory limit (ulimit -l, LimitMEMLOCK=) or "
                        "kernel.perf_event_mlock_kb, or lower PTAGENT_BUFFER",
                        "no locked memory left for a ring of %zu KiB: RLIMIT_MEMLOCK is %zu KiB",
                        bytes >> 10, (size_t)limit.rlim_cur >> 10);
    return pta_fail(error, code, "free some memory, or lower PTAGENT_BUFFER",
                    "can't map a ring of %zu KiB: %s", bytes >> 10, pta_errno_text(code));
}

bool pta_clock_events_can_be_limited(void)
{
    struct utsname system;
    return uname(&system) == 0 && strncmp(system.release, "6.16", 4) != 0 &&
           strncmp(system.release, "6.17", 4) != 0;
}

size_t pta_descriptor_limit(void)
{
    struct rlimit files = { 0 };
    getrlimit(RLIMIT_NOFILE, &files);
    return files.rlim_cur;
}

int pta_ring_map(struct pta_ring *ring, int fd, size_t size, struct pta_error *error)
{
    void *page = mmap(NULL, PTA_PAGE_SIZE + size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (page == MAP_FAILED)
        return pta_perf_explain_mmap(errno, size, error);
    *ring = (struct pta_ring){ .page = page, .size = size };
    return 0;
}

void pta_ring_unmap(struct pta_ring *ring)
{
    if (ring->page)
        munmap(ring->page, PTA_PAGE_SIZE + ring->size);
    *ring = (struct pta_ring){ 0 };
}

size_t pta_ring_refresh(struct pta_ring *ring)
{
    ring->head = __atomic_load_n(&ring->page->data_head, __ATOMIC_ACQUIRE);
    return ring->head - ring->tail;
}

void pta_copy_circular(void *to, const void *area, size_t area_size, uint64_t position, size_t size)
{
    size_t start = position & (area_size - 1), first = pta_min(size, area_size - start);
    memcpy(to, (const char *)area + start, first);
    memcpy((char *)to + first, area, size - first);
}

static const char *area_of(const struct pta_ring *ring)
{
    return (const char *)ring->page + PTA_PAGE_SIZE;
}

/* Records are multiples of 8 bytes, so a header never wraps. */
static const struct perf_event_header *header_of(const struct pta_ring *ring)
{
    if (ring->tail == ring->head)
        return NULL;
    return (const void *)(area_of(ring) + (ring->tail & (ring->size - 1)));
}

const struct perf_event_header *pta_ring_next(const struct pta_ring *ring,
                                              uint64_t scratch[static 8192])
{
    const struct perf_event_header *header = header_of(ring);
    if (!header || (ring->tail & (ring->size - 1)) + header->size <= ring->size)
        return header;
    pta_copy_circular(scratch, area_of(ring), ring->size, ring->tail, header->size);
    return (const void *)scratch;
}

void pta_ring_skip(struct pta_ring *ring)
{
    ring->tail = pta_min(ring->tail + pta_max(header_of(ring)->size, 8), ring->head);
    __atomic_store_n(&ring->page->data_tail, ring->tail, __ATOMIC_RELEASE);
}
