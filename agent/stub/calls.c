#include "agent/stub/calls.h"

#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "agent/timer/raw.h"

/* Neither an address nor, as an int, a descriptor or a process. */
#define NOTHING ((long)0xffff80007fffffff)

// clang-format off
#define BASIC(name) { #name, SYS_##name, PTA_CALL_BASIC }
#define NEEDED(name) { #name, SYS_##name, PTA_CALL_NEEDED }
#define OPTIONAL(name) { #name, SYS_##name, PTA_CALL_OPTIONAL }

const struct pta_system_call pta_system_calls[] = {
    BASIC(clone), BASIC(clone3), BASIC(exit), BASIC(futex), BASIC(set_robust_list), BASIC(rseq),
    BASIC(mmap), BASIC(mprotect), BASIC(munmap), BASIC(madvise), BASIC(prctl), BASIC(wait4),
    BASIC(rt_sigaction), BASIC(rt_sigprocmask), BASIC(rt_sigreturn), BASIC(close_range),
    BASIC(openat), BASIC(newfstatat), BASIC(getpid), BASIC(gettid), BASIC(geteuid),
    BASIC(read), BASIC(close), BASIC(getrandom), BASIC(clock_gettime), BASIC(getresuid), BASIC(getresgid),

    NEEDED(pwrite64), NEEDED(pread64), NEEDED(write), NEEDED(writev), NEEDED(lseek), NEEDED(dup3),
    NEEDED(fcntl), NEEDED(ioctl), NEEDED(getdents64), NEEDED(readlink), NEEDED(access),
    NEEDED(rename), NEEDED(unlink), NEEDED(poll), NEEDED(ppoll), NEEDED(epoll_create1),
    NEEDED(epoll_ctl), NEEDED(epoll_wait), NEEDED(eventfd2), NEEDED(clock_nanosleep),
    NEEDED(socket), NEEDED(bind), NEEDED(listen), NEEDED(accept4), NEEDED(connect),
    NEEDED(shutdown), NEEDED(getsockname), NEEDED(getpeername), NEEDED(getsockopt),
    NEEDED(setsockopt), NEEDED(sendto), NEEDED(sendmsg), NEEDED(recvfrom), NEEDED(recvmsg),
    NEEDED(prlimit64), NEEDED(getuid), NEEDED(getpgid), NEEDED(uname), NEEDED(kill),
    NEEDED(sched_getaffinity), NEEDED(sched_getscheduler), NEEDED(sysinfo), NEEDED(getrusage),
    NEEDED(memfd_create), NEEDED(ftruncate), NEEDED(fallocate), NEEDED(pipe2),

    OPTIONAL(perf_event_open), OPTIONAL(timer_create), OPTIONAL(timer_settime),
    OPTIONAL(timer_delete), OPTIONAL(process_vm_readv), OPTIONAL(pidfd_open),
    OPTIONAL(pidfd_getfd), OPTIONAL(sched_setscheduler), OPTIONAL(sched_setaffinity),
    OPTIONAL(setpriority),
    { 0 },
};
// clang-format on

/* With arguments that make each call fail, if it gets past the filter. */
static void try_call(int number)
{
    if (number != SYS_socket) {
        pta_raw_call(number, NOTHING, -1, -1, -1, -1, -1);
        return;
    }
    pta_raw_call(number, AF_INET, SOCK_STREAM, -1, 0, 0, 0);
    pta_raw_call(number, AF_UNIX, SOCK_STREAM, -1, 0, 0, 0);
}

/* Leaves *next at the call that killed the child, or at the table's end. */
static int try_in_child(volatile size_t *next)
{
    /* With no exit signal, the child raises no SIGCHLD and the host's wait doesn't see it. */
    long child = pta_raw_call(SYS_clone, 0, 0, 0, 0, 0, 0);
    if (child < 0)
        return (int)child;
    if (child == 0) {
        pta_raw_call(SYS_prctl, PR_SET_DUMPABLE, 0, 0, 0, 0, 0);
        for (; pta_system_calls[*next].name; ++*next)
            if (pta_system_calls[*next].need != PTA_CALL_BASIC)
                try_call(pta_system_calls[*next].number);
        pta_raw_call(SYS_exit, 0, 0, 0, 0, 0, 0);
    }
    while (pta_raw_call(SYS_wait4, child, 0, __WALL, 0, 0, 0) == -EINTR)
        continue;
    return 0;
}

int pta_calls_try(struct pta_call_set *deadly)
{
    size_t *next =
        mmap(NULL, sizeof *next, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (next == MAP_FAILED)
        return -errno;
    int result = 0;
    while (pta_system_calls[*next].name && (result = try_in_child(next)) == 0)
        if (pta_system_calls[*next].name)
            pta_call_set_add(deadly, pta_system_calls[(*next)++].number);
    munmap(next, sizeof *next);
    return result;
}

const char *pta_calls_obstacle(const struct pta_call_set *deadly)
{
    for (const struct pta_system_call *call = pta_system_calls; call->name; call++)
        if (call->need != PTA_CALL_OPTIONAL && pta_call_set_has(deadly, call->number))
            return call->name;
    return NULL;
}
