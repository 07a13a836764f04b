/* Lets a thread count its own events. C99 or C++11 on x86-64 Linux; there is nothing to link, and
 * the agent need not be loaded.
 *
 *     struct ptagent_counter counter;
 *     struct ptagent_reading before, after;
 *     if (ptagent_counter_open(&counter, PERF_TYPE_HARDWARE, PERF_COUNT_HW_INSTRUCTIONS) == 0) {
 *         ptagent_counter_read(&counter, &before);
 *         work();
 *         ptagent_counter_read(&counter, &after);
 *         printf("%.0f instructions\n", ptagent_counted(&before, &after));
 *         ptagent_counter_close(&counter);
 *     }
 *
 * Failure is a negative errno value; errno itself is left alone.
 *
 * Threads: a counter counts the thread that opened it. Any thread, or a forked child, may read it,
 * but only its own thread gets by without a system call. */
#ifndef PTAGENT_H
#define PTAGENT_H

#include <errno.h>
#include <linux/perf_event.h>
#include <stdint.h>
#include <string.h>
#include <sys/syscall.h>

#include "ptagent/spans.h"

struct ptagent_counter {
    int fd;
    int sees_kernel; /* 0: only events in user code are counted */
    const volatile struct perf_event_mmap_page *page;
    const void **owner; /* the opening thread, in a page that fork wipes as it drops `page` */
};

struct ptagent_reading {
    uint64_t value;
    uint64_t enabled_ns, running_ns; /* they differ by the time spent waiting for the PMU */
};

/* Names that end in _ are not for use. Calls are made directly, as strict C declares no syscall. */
enum {
    PTAGENT_PAGE_ = 4096,
    PTAGENT_PROT_READ_ = 1,
    PTAGENT_PROT_READ_WRITE_ = 3,
    PTAGENT_MAP_SHARED_ = 1,
    PTAGENT_MAP_PRIVATE_ANONYMOUS_ = 0x22,
    PTAGENT_MADV_WIPEONFORK_ = 18
};

static inline long ptagent_call_(long number, long a, long b, long c, long d, long e)
{
    __asm__ __volatile__("mov %4, %%r10; mov %5, %%r8; xor %%r9d, %%r9d; syscall"
                         : "+a"(number)
                         : "D"(a), "S"(b), "d"(c), "r"(d), "r"(e)
                         : "rcx", "r8", "r9", "r10", "r11", "cc", "memory");
    return number;
}

static inline const void *ptagent_this_thread_(void)
{
    const void *self;
    __asm__ __volatile__("mov %%fs:0, %0" : "=r"(self));
    return self;
}

static inline void ptagent_map_page_(struct ptagent_counter *counter)
{
    long page = -1, owner = ptagent_call_(SYS_mmap, 0, PTAGENT_PAGE_, PTAGENT_PROT_READ_WRITE_,
                                          PTAGENT_MAP_PRIVATE_ANONYMOUS_, -1);
    if (owner < 0)
        return;
    if (ptagent_call_(SYS_madvise, owner, PTAGENT_PAGE_, PTAGENT_MADV_WIPEONFORK_, 0, 0) == 0)
        page = ptagent_call_(SYS_mmap, 0, PTAGENT_PAGE_, PTAGENT_PROT_READ_, PTAGENT_MAP_SHARED_,
                             counter->fd);
    if (page < 0) {
        ptagent_call_(SYS_munmap, owner, PTAGENT_PAGE_, 0, 0, 0);
        return;
    }
    counter->page = (const volatile struct perf_event_mmap_page *)page;
    counter->owner = (const void **)owner;
    *counter->owner = ptagent_this_thread_();
}

/* Starts counting the event with this perf_event_attr.type and .config, in the kernel too where
 * that is permitted. Context switches and migrations happen only there, so without that right they
 * fail with -EACCES: getrusage(RUSAGE_THREAD) and the agent's /counters have them for everyone. */
static inline int ptagent_counter_open(struct ptagent_counter *counter, uint32_t type,
                                       uint64_t config)
{
    struct perf_event_attr attr;
    memset(&attr, 0, sizeof attr);
    memset(counter, 0, sizeof *counter);
    attr.size = sizeof attr;
    attr.type = type;
    attr.config = config;
    attr.read_format = PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING;
    int needs_kernel = type == PERF_TYPE_TRACEPOINT ||
                       (type == PERF_TYPE_SOFTWARE && (config == PERF_COUNT_SW_CONTEXT_SWITCHES ||
                                                       config == PERF_COUNT_SW_CPU_MIGRATIONS));
    long fd = ptagent_call_(SYS_perf_event_open, (long)&attr, 0, -1, -1, PERF_FLAG_FD_CLOEXEC);
    counter->sees_kernel = fd >= 0;
    attr.exclude_kernel = 1;
    if (fd == -EACCES && !needs_kernel)
        fd = ptagent_call_(SYS_perf_event_open, (long)&attr, 0, -1, -1, PERF_FLAG_FD_CLOEXEC);
    counter->fd = fd < 0 ? -1 : (int)fd;
    if (fd >= 0 && type != PERF_TYPE_SOFTWARE)
        ptagent_map_page_(counter);
    return fd < 0 ? (int)fd : 0;
}

/* A counter of `width` bits starts below zero, so its top bit is a sign. */
static inline uint64_t ptagent_pmc_value_(int64_t offset, uint64_t pmc, unsigned width)
{
    uint64_t sign = UINT64_C(1) << (width - 1);
    return (uint64_t)offset + ((pmc & (2 * sign - 1)) ^ sign) - sign;
}

/* The time since the kernel last wrote the page. */
static inline uint64_t ptagent_page_age_(const volatile struct perf_event_mmap_page *page,
                                         uint64_t tsc)
{
    uint64_t whole = tsc >> page->time_shift, rest = tsc - (whole << page->time_shift);
    return page->time_offset + whole * page->time_mult +
           (rest * page->time_mult >> page->time_shift);
}

/* Reads by rdpmc alone. -EAGAIN where that can't be done now: on another thread, for a software
 * event, while the event is off the PMU, or where the kernel forbids it. */
static inline int ptagent_counter_rdpmc(const struct ptagent_counter *counter,
                                        struct ptagent_reading *reading)
{
    const volatile struct perf_event_mmap_page *page = counter->page;
    uint32_t lock, low, high;
    if (!page || *counter->owner != ptagent_this_thread_())
        return -EAGAIN;
    do {
        lock = page->lock;
        uint32_t index = page->index;
        uint64_t enabled_ns = page->time_enabled, running_ns = page->time_running, age_ns = 0;
        /* Stale times would give a wrong scale, unless the event has never waited. */
        if (!index || !page->cap_user_rdpmc || (!page->cap_user_time && enabled_ns != running_ns))
            return -EAGAIN;
        if (page->cap_user_time)
            age_ns = ptagent_page_age_(page, __builtin_ia32_rdtsc());
        __asm__ __volatile__("lfence; rdpmc" : "=a"(low), "=d"(high) : "c"(index - 1) : "memory");
        reading->value =
            ptagent_pmc_value_(page->offset, (uint64_t)high << 32 | low, page->pmc_width);
        reading->enabled_ns = enabled_ns + age_ns;
        reading->running_ns = running_ns + age_ns;
    } while (page->lock != lock);
    return 0;
}

/* Reads by rdpmc where it can, else by a system call. A failure leaves the reading zero. */
static inline int ptagent_counter_read(const struct ptagent_counter *counter,
                                       struct ptagent_reading *reading)
{
    if (ptagent_counter_rdpmc(counter, reading) == 0)
        return 0;
    memset(reading, 0, sizeof *reading);
    long size = ptagent_call_(SYS_read, counter->fd, (long)reading, sizeof *reading, 0, 0);
    return size < 0 ? (int)size : size == (long)sizeof *reading ? 0 : -EIO;
}

/* The events between two readings, scaled up for time spent waiting for the PMU; -1 if all of it
 * was. On a hybrid CPU an event also waits while its thread is on the other core type: subtract the
 * values there. */
static inline double ptagent_counted(const struct ptagent_reading *before,
                                     const struct ptagent_reading *after)
{
    uint64_t enabled_ns = after->enabled_ns - before->enabled_ns;
    uint64_t running_ns = after->running_ns - before->running_ns;
    double value = (double)(after->value - before->value);
    if (enabled_ns == running_ns)
        return value;
    return running_ns ? value * (double)enabled_ns / (double)running_ns : -1;
}

/* With 0 the counter stands still, and is off the PMU, until it is enabled again. */
static inline int ptagent_counter_enable(const struct ptagent_counter *counter, int on)
{
    return (int)ptagent_call_(SYS_ioctl, counter->fd,
                              on ? PERF_EVENT_IOC_ENABLE : PERF_EVENT_IOC_DISABLE, 0, 0, 0);
}

/* Harmless after a failed open, or a second time. */
static inline void ptagent_counter_close(struct ptagent_counter *counter)
{
    if (counter->page && *counter->owner)
        ptagent_call_(SYS_munmap, (long)counter->page, PTAGENT_PAGE_, 0, 0, 0);
    if (counter->page)
        ptagent_call_(SYS_munmap, (long)counter->owner, PTAGENT_PAGE_, 0, 0, 0);
    if (counter->fd >= 0)
        ptagent_call_(SYS_close, counter->fd, 0, 0, 0, 0);
    memset(counter, 0, sizeof *counter);
    counter->fd = -1;
}

#endif
