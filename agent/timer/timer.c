#include "agent/timer/timer.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "agent/capture/sysfs.h"
#include "agent/timer/raw.h"
#include "decode/base/map.h"
#include "decode/base/now.h"

#define MAX_SLOTS 128
#define MAX_SUSPECTS 4096

struct pta_timer {
    struct pta_trap *trap;
    struct pta_slots *slots;
    struct pta_map timers;   /* from a tid to the kernel's id for its timer, plus 1 */
    struct pta_map suspects; /* from a tid to its CPU time when first seen blocking the signal */
    uint64_t phase;
};

static struct timespec to_timespec(uint64_t ns)
{
    return (struct timespec){ (time_t)(ns / PTA_SECOND), (long)(ns % PTA_SECOND) };
}

/* The first expiry is spread evenly over the period, so that threads which live for less than one
 * are sampled in proportion too. */
static long arm(struct pta_timer *timer, long id)
{
    uint64_t period = timer->slots->period_ns;
    timer->phase += UINT64_C(0x9e3779b97f4a7c15);
    uint64_t first = period ? 1 + pta_scale(period, timer->phase, UINT64_MAX) : 0;
    struct itimerspec times = { to_timespec(period), to_timespec(first) };
    return pta_raw_call(SYS_timer_settime, id, 0, (long)&times, 0, 0, 0);
}

static void delete_timer(long id)
{
    pta_raw_call(SYS_timer_delete, id, 0, 0, 0, 0, 0);
}

/* Since 5.10, CPU timers fire on the way back to user mode: never inside a system call, which
 * they would interrupt, nor inside execve, where the signal would outlive its handler. Sandboxes
 * that imitate Linux and make no such promise call themselves older. */
static bool timers_wait_for_user_mode(void)
{
    struct utsname system;
    return uname(&system) == 0 && strverscmp(system.release, "5.10") >= 0;
}

static int check_support(struct pta_link *link, struct pta_error *error)
{
    if (!timers_wait_for_user_mode())
        return pta_fail(error, ENOTSUP, "run on Linux 5.10 or later",
                        "this kernel's CPU timers would interrupt the program's system calls");
    if (!link->may_call(SYS_timer_create) || !link->may_call(SYS_timer_settime) ||
        !link->may_call(SYS_timer_delete))
        return pta_fail(error, EPERM, "allow timer_create, timer_settime and timer_delete",
                        "a seccomp filter would kill the process for using CPU timers");
    if (link->trap->install() < 0)
        return pta_fail(error, EBUSY, "allow perf_event_open, which needs no signal",
                        "the program has taken signal %d from glibc", PTA_TRAP_SIGNAL);
    return 0;
}

struct pta_timer *pta_timer_open(struct pta_link *link, uint32_t rate, struct pta_error *error)
{
    if (check_support(link, error) < 0)
        return NULL;
    /* 2 MiB at the default memory, for 64 samples. */
    size_t count = pta_min(link->settings.memory_bytes / 32 / PTA_TRAP_STACK_SIZE, MAX_SLOTS);
    count = pta_max(count, 16);
    struct pta_timer *timer = calloc(1, sizeof *timer);
    struct pta_slots *slots = calloc(1, sizeof *slots + count * sizeof *slots->slot);
    if (!timer || !slots) {
        free(timer);
        free(slots);
        pta_fail_memory(error);
        return NULL;
    }
    slots->count = count;
    slots->pid = getpid();
    slots->bell = &link->bell;
    slots->may_read_memory = link->may_call(SYS_process_vm_readv);
    *timer = (struct pta_timer){ .trap = link->trap, .slots = slots, .phase = pta_now_tsc() << 40 };
    pta_timer_set_rate(timer, rate);
    link->trap->slots = slots;
    return timer;
}

/* Only a raw system call can block the signal. Without /proc, assume that none did. */
static bool blocks_signal(pid_t tid)
{
    char folder[48], text[4096];
    snprintf(folder, sizeof folder, "/proc/self/task/%d", tid);
    pta_sysfs_text(folder, "status", text, sizeof text);
    static const char label[] = "\nSigBlk:";
    const char *line = strstr(text, label);
    return line && strtoull(line + strlen(label), NULL, 16) >> (PTA_TRAP_SIGNAL - 1) & 1;
}

/* glibc blocks every signal for a moment now and then, so one look proves nothing. */
static int refuse_blocker(struct pta_timer *timer, pid_t tid, struct pta_error *error)
{
    uint64_t cpu = pta_clock_ns(pta_thread_clock(tid)) + 1;
    uint64_t first = pta_map_get(&timer->suspects, (uint64_t)tid);
    if (timer->suspects.count >= MAX_SUSPECTS) /* most were starting, and have ended since */
        pta_map_free(&timer->suspects);
    if (!first)
        pta_map_put(&timer->suspects, (uint64_t)tid, cpu);
    return pta_fail(error, first && cpu > first + PTA_MILLISECOND ? EPERM : EBUSY,
                    "allow perf_event_open, which needs no signal",
                    "thread %d blocks the timer's signal", tid);
}

static int explain(struct pta_error *error, long code, pid_t tid)
{
    if (code == -EINVAL || code == -ESRCH)
        return pta_fail(error, ESRCH, NULL, "thread %d has ended", tid);
    return pta_fail(error, (int)-code,
                    code == -EAGAIN ? "raise ulimit -i: each sampled thread holds a timer"
                                    : "allow timer_create and timer_settime",
                    "no CPU timer for thread %d: %s", tid, pta_errno_text((int)-code));
}

int pta_timer_add(struct pta_timer *timer, pid_t tid, struct pta_error *error)
{
    if (pta_map_get(&timer->timers, (uint64_t)tid))
        return 0;
    if (blocks_signal(tid))
        return refuse_blocker(timer, tid, error);
    pta_map_remove(&timer->suspects, (uint64_t)tid);
    struct sigevent event = { .sigev_notify = SIGEV_THREAD_ID,
                              .sigev_signo = PTA_TRAP_SIGNAL,
                              .sigev_value.sival_int = tid,
                              ._sigev_un._tid = tid };
    int id = 0;
    long result =
        pta_raw_call(SYS_timer_create, pta_thread_clock(tid), (long)&event, (long)&id, 0, 0, 0);
    if (result < 0)
        return explain(error, result, tid);
    result = arm(timer, id);
    if (result == 0 && pta_map_put(&timer->timers, (uint64_t)tid, (uint64_t)id + 1))
        return 0;
    delete_timer(id);
    return result < 0 ? explain(error, result, tid) : pta_fail_memory(error);
}

void pta_timer_remove(struct pta_timer *timer, pid_t tid)
{
    pta_map_remove(&timer->suspects, (uint64_t)tid);
    uint64_t entry = pta_map_get(&timer->timers, (uint64_t)tid);
    if (entry) {
        delete_timer((long)entry - 1);
        pta_map_remove(&timer->timers, (uint64_t)tid);
    }
}

void pta_timer_set_rate(struct pta_timer *timer, uint32_t rate)
{
    uint64_t period = rate ? PTA_SECOND / rate : 0;
    if (atomic_exchange(&timer->slots->period_ns, period) == period)
        return;
    for (size_t i = 0; i < timer->timers.capacity; i++)
        if (timer->timers.slots[i].value)
            arm(timer, (long)timer->timers.slots[i].value - 1);
}

static int by_time(const void *a, const void *b)
{
    return pta_compare((*(struct pta_slot *const *)a)->snapshot.tsc,
                       (*(struct pta_slot *const *)b)->snapshot.tsc);
}

uint64_t pta_timer_drain(struct pta_timer *timer, pta_timer_sink *sink, void *context)
{
    struct pta_slot *full[MAX_SLOTS];
    size_t count = 0;
    for (size_t i = 0; i < timer->slots->count; i++)
        if (timer->slots->slot[i].state == PTA_SLOT_FULL)
            full[count++] = &timer->slots->slot[i];
    qsort(full, count, sizeof *full, by_time);
    for (size_t i = 0; i < count; i++) {
        sink(context, full[i]->tid, &full[i]->snapshot, full[i]->cpu_ns);
        full[i]->state = PTA_SLOT_FREE;
    }
    return atomic_exchange(&timer->slots->lost, 0);
}

uint64_t pta_timer_sampled_ns(const struct pta_timer *timer)
{
    return timer->slots->sampled_ns;
}

void pta_timer_close(struct pta_timer *timer)
{
    if (!timer)
        return;
    timer->trap->slots = NULL;
    for (size_t i = 0; i < timer->timers.capacity; i++)
        if (timer->timers.slots[i].value)
            delete_timer((long)timer->timers.slots[i].value - 1);
    /* A handler that was preempted still holds its slot. */
    struct timespec moment = to_timespec(100 * PTA_MICROSECOND);
    while (timer->trap->handlers_running)
        nanosleep(&moment, NULL);
    pta_map_free(&timer->timers);
    pta_map_free(&timer->suspects);
    free(timer->slots);
    free(timer);
}
