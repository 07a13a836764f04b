#include "agent/clock/clock.h"

#include <cpuid.h>
#include <unistd.h>

#include "decode/base/now.h"

/* The rate is that of the last one or two of these spans. */
#define CALIBRATION_SPAN_NS (30 * PTA_SECOND)
#define FIRST_CALIBRATION_NS (200 * PTA_MICROSECOND)

/* The narrowest of a few tries, since any one may be interrupted. */
static struct pta_clock_pair read_pair(clockid_t other)
{
    struct pta_clock_pair best = { 0 };
    uint64_t best_width = UINT64_MAX;
    for (int i = 0; i < 4; i++) {
        uint64_t before = pta_now_tsc(), ns = pta_clock_ns(other);
        uint64_t width = pta_now_tsc() - before;
        if (width <= best_width) {
            best_width = width;
            best = (struct pta_clock_pair){ before + width / 2, ns };
        }
    }
    return best;
}

static bool read_page(const volatile struct perf_event_mmap_page *page, struct pta_perf_time *time)
{
    uint32_t lock;
    bool offered;
    do {
        lock = __atomic_load_n(&page->lock, __ATOMIC_ACQUIRE);
        offered = page->cap_user_time_zero;
        *time = (struct pta_perf_time){ page->time_zero, page->time_mult, page->time_shift };
    } while (lock != __atomic_load_n(&page->lock, __ATOMIC_ACQUIRE));
    return offered && time->mult && time->shift < 64;
}

static void map_page(struct pta_clock *clock)
{
    struct perf_event_attr attr = { .type = PERF_TYPE_SOFTWARE,
                                    .config = PERF_COUNT_SW_DUMMY,
                                    .exclude_kernel = 1,
                                    .exclude_hv = 1 };
    int fd = pta_perf_open(&attr, 0, -1, -1, "the clock", NULL);
    if (fd < 0)
        return;
    if (pta_ring_map(&clock->page, fd, 0, NULL) == 0 &&
        !read_page(clock->page.page, &clock->kernel))
        pta_ring_unmap(&clock->page);
    close(fd); /* the mapping keeps the event */
}

void pta_clock_calibrate(struct pta_clock *clock, struct pta_clock_pair now)
{
    /* A suspend or a migration breaks the line through earlier readings. */
    uint64_t elapsed = now.ns - clock->latest.ns;
    uint64_t counted = pta_ticks_to_ns(&clock->timebase, now.tsc - clock->latest.tsc);
    uint64_t apart = pta_max(elapsed, counted) - pta_min(elapsed, counted);
    if (!clock->base.tsc || (clock->timebase.tsc_hz && apart > PTA_MILLISECOND + elapsed / 100))
        clock->base = clock->next_base = now;
    if (now.ns - clock->next_base.ns > CALIBRATION_SPAN_NS) {
        clock->base = clock->next_base;
        clock->next_base = now;
    }
    clock->latest = now;
    if (now.ns - clock->base.ns >= FIRST_CALIBRATION_NS)
        clock->timebase.tsc_hz =
            pta_scale(now.tsc - clock->base.tsc, PTA_SECOND, now.ns - clock->base.ns);
}

void pta_clock_update(struct pta_clock *clock)
{
    struct pta_timebase *timebase = &clock->timebase;
    struct pta_perf_time kernel;
    if (!clock->page.page) {
        pta_clock_calibrate(clock, read_pair(CLOCK_MONOTONIC_RAW));
    } else if (read_page(clock->page.page, &kernel)) {
        clock->kernel = kernel;
        timebase->tsc_hz = pta_perf_time_hz(&kernel);
    }
    /* Counted back from now, so that recent events get the wall time that logs show. */
    struct pta_clock_pair wall = read_pair(CLOCK_REALTIME);
    timebase->start_unix_ns = wall.ns - (uint64_t)pta_time_ns(timebase, wall.tsc);
}

void pta_clock_open(struct pta_clock *clock, bool may_use_perf)
{
    unsigned power = 0, unused;
    __get_cpuid(0x80000007, &unused, &unused, &unused, &power);
    clock->invariant = power >> 8 & 1;
    if (!clock->timebase.tsc_start)
        clock->timebase.tsc_start = pta_now_tsc();
    pta_clock_update(clock);
    if (may_use_perf)
        map_page(clock);
    clock->timebase.conversion =
        clock->page.page ? PTA_CONVERSION_PERF_PAGE : PTA_CONVERSION_CALIBRATED;
    for (pta_clock_update(clock); !clock->timebase.tsc_hz; pta_clock_update(clock))
        nanosleep(&(struct timespec){ .tv_nsec = FIRST_CALIBRATION_NS }, NULL);
}

void pta_clock_close(struct pta_clock *clock)
{
    pta_ring_unmap(&clock->page);
}

void pta_clock_choose(const struct pta_clock *clock, struct perf_event_attr *attr)
{
    attr->use_clockid = !clock->page.page;
    attr->clockid = clock->page.page ? 0 : CLOCK_MONOTONIC_RAW;
}

uint64_t pta_clock_record_tsc(const struct pta_clock *clock, uint64_t record_time)
{
    if (clock->page.page)
        return pta_perf_time_to_tsc(&clock->kernel, record_time);
    const struct pta_clock_pair *latest = &clock->latest;
    if (record_time >= latest->ns)
        return latest->tsc + pta_ns_to_ticks(&clock->timebase, record_time - latest->ns);
    return latest->tsc - pta_ns_to_ticks(&clock->timebase, latest->ns - record_time);
}
