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
    BASIC(clock_gettime), BASIC(clone), BASIC(clone3), BASIC(close), BASIC(close_range),
    BASIC(exit), BASIC(fstat), BASIC(futex), BASIC(geteuid), BASIC(getpid), BASIC(getrandom),
    BASIC(getresgid), BASIC(getresuid), BASIC(gettid), BASIC(madvise), BASIC(mmap), BASIC(mprotect),
    BASIC(munmap), BASIC(newfstatat), BASIC(openat), BASIC(prctl), BASIC(read),
    BASIC(restart_syscall), BASIC(rseq), BASIC(rt_sigaction), BASIC(rt_sigprocmask), BASIC(rt_sigreturn),
    BASIC(set_robust_list), BASIC(wait4),

    NEEDED(accept4), NEEDED(access), NEEDED(bind), NEEDED(clock_nanosleep), NEEDED(connect),
    NEEDED(dup3), NEEDED(epoll_create1), NEEDED(epoll_ctl), NEEDED(epoll_wait), NEEDED(eventfd2),
    NEEDED(fallocate), NEEDED(fcntl), NEEDED(ftruncate), NEEDED(getdents64), NEEDED(getpeername),
    NEEDED(getpgid), NEEDED(getrusage), NEEDED(getsockname), NEEDED(getsockopt), NEEDED(getuid),
    NEEDED(ioctl), NEEDED(kill), NEEDED(listen), NEEDED(lseek), NEEDED(memfd_create), NEEDED(pipe2),
    NEEDED(poll), NEEDED(ppoll), NEEDED(pread64), NEEDED(prlimit64), NEEDED(pwrite64),
    NEEDED(readlink), NEEDED(recvfrom), NEEDED(recvmsg), NEEDED(rename), NEEDED(sched_getaffinity),
    NEEDED(sched_getscheduler), NEEDED(sendmsg), NEEDED(sendto), NEEDED(setsockopt),
    NEEDED(shutdown), NEEDED(socket), NEEDED(sysinfo), NEEDED(uname), NEEDED(unlink), NEEDED(write),
    NEEDED(writev),

    OPTIONAL(perf_event_open), OPTIONAL(pidfd_getfd), OPTIONAL(pidfd_open),
    OPTIONAL(process_vm_readv), OPTIONAL(sched_setaffinity), OPTIONAL(sched_setscheduler),
    OPTIONAL(setpriority), OPTIONAL(timer_create), OPTIONAL(timer_delete), OPTIONAL(timer_settime),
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
    pta_raw_call(number, AF_INET6, -1, -1, 0, 0, 0); /* a valid type could load the module */
    pta_raw_call(number, AF_NETLINK, SOCK_DGRAM, -1, 0, 0, 0);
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
