#include "agent/attach/waits.h"

#include <limits.h>
#include <linux/futex.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#define SYSTEM_CALL_EPOLL_PWAIT2 441

enum pta_call_kind pta_call_kind(long number, const uint64_t arguments[6])
{
    switch (number) {
    case SYS_accept:
    case SYS_accept4:
    case SYS_clock_nanosleep:
    case SYS_connect:
    case SYS_epoll_pwait:
    case SYSTEM_CALL_EPOLL_PWAIT2:
    case SYS_epoll_wait:
    case SYS_fcntl:
    case SYS_flock:
    case SYS_io_getevents:
    case SYS_io_uring_enter:
    case SYS_mq_timedreceive:
    case SYS_msgrcv:
    case SYS_nanosleep:
    case SYS_pause:
    case SYS_poll:
    case SYS_ppoll:
    case SYS_pselect6:
    case SYS_read:
    case SYS_readv:
    case SYS_recvfrom:
    case SYS_recvmmsg:
    case SYS_recvmsg:
    case SYS_restart_syscall:
    case SYS_rt_sigsuspend:
    case SYS_rt_sigtimedwait:
    case SYS_select:
    case SYS_semop:
    case SYS_semtimedop:
    case SYS_wait4:
    case SYS_waitid:
        return PTA_KIND_WAIT;
    case SYS_clock_gettime:
    case SYS_fdatasync:
    case SYS_fsync:
    case SYS_getpid:
    case SYS_getppid:
    case SYS_ioctl:
    case SYS_openat:
    case SYS_pread64:
    case SYS_pwrite64:
    case SYS_sched_yield:
    case SYS_sendfile:
    case SYS_sendmsg:
    case SYS_sendto:
    case SYS_write:
    case SYS_writev:
        return PTA_KIND_ORDINARY;
    case SYS_futex:
        /* Conditions, semaphores and joins wait with a bit set; libc's locks wait without. */
        return ((int)arguments[1] & FUTEX_CMD_MASK) == FUTEX_WAIT_BITSET ? PTA_KIND_ORDINARY
                                                                         : PTA_KIND_RISKY;
    default:
        return PTA_KIND_RISKY;
    }
}

enum pta_stop_cost pta_stop_cost(long number, const uint64_t arguments[6])
{
    switch (number) {
    case SYS_epoll_pwait:
    case SYS_epoll_wait:
        return (int)arguments[3] > 0 ? PTA_COSTS_TIME_WAITED : PTA_COSTS_NOTHING;
    case SYSTEM_CALL_EPOLL_PWAIT2:
    case SYS_semtimedop:
        return arguments[3] ? PTA_COSTS_TIME_WAITED : PTA_COSTS_NOTHING;
    case SYS_rt_sigtimedwait:
        return arguments[2] ? PTA_COSTS_TIME_WAITED : PTA_COSTS_NOTHING;
    case SYS_io_getevents:
        return arguments[1] > 1 ? PTA_COSTS_SHORT_COUNT : PTA_COSTS_TIME_WAITED;
    case SYS_io_uring_enter:
        return PTA_COSTS_TIME_WAITED;
    case SYS_sendto:
    case SYS_write:
        return arguments[2] > PIPE_BUF ? PTA_COSTS_SHORT_COUNT : PTA_COSTS_NOTHING;
    case SYS_pwritev2:
    case SYS_sendfile:
    case SYS_sendmmsg:
    case SYS_sendmsg:
    case SYS_writev:
        return PTA_COSTS_SHORT_COUNT;
    case SYS_recvfrom:
        return arguments[3] & MSG_WAITALL ? PTA_COSTS_SHORT_COUNT : PTA_COSTS_NOTHING;
    case SYS_recvmsg:
        return arguments[2] & MSG_WAITALL ? PTA_COSTS_SHORT_COUNT : PTA_COSTS_NOTHING;
    case SYS_recvmmsg: /* the socket's next call would even fail, with the kernel's restart code */
        return arguments[3] & MSG_WAITALL ||
                       ((unsigned)arguments[2] > 1 && !(arguments[3] & MSG_WAITFORONE))
                   ? PTA_COSTS_SHORT_COUNT
                   : PTA_COSTS_NOTHING;
    default:
        return PTA_COSTS_NOTHING;
    }
}
