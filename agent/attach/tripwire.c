#include "agent/attach/tripwire.h"

#include <fcntl.h>
#include <linux/hw_breakpoint.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "agent/attach/process.h"
#include "agent/capture/perf_event.h"
#include "decode/base/util.h"

#define PATIENCE (25 * PTA_MILLISECOND)

/* 0 if the thread has a use for each signal that is ignored by default. */
static int unused_signal(pid_t tid)
{
    static const int choices[] = { SIGWINCH, SIGURG };
    struct pta_task thread;
    if (pta_task_read(tid, &thread, NULL) < 0)
        return 0;
    for (size_t i = 0; i < PTA_COUNT(choices); i++)
        if (!(thread.signals_in_use >> (choices[i] - 1) & 1))
            return choices[i];
    return 0;
}

static int open_breakpoint(pid_t tid, uint64_t address, int signal)
{
    struct perf_event_attr attr = { .type = PERF_TYPE_BREAKPOINT,
                                    .bp_type = HW_BREAKPOINT_X,
                                    .bp_addr = address,
                                    .bp_len = sizeof(long),
                                    .sample_period = 1,
                                    .disabled = true,
                                    .exclude_kernel = true,
                                    .exclude_hv = true };
    int fd = pta_perf_open(&attr, tid, -1, -1, "a breakpoint", NULL);
    if (fd < 0 || (fcntl(fd, F_SETOWN_EX, &(struct f_owner_ex){ F_OWNER_TID, tid }) == 0 &&
                   fcntl(fd, F_SETSIG, signal) == 0 && fcntl(fd, F_SETFL, O_ASYNC) == 0))
        return fd;
    close(fd);
    return -1;
}

bool pta_tripwire_catch(struct pta_hold *hold, pid_t tid, uint64_t address)
{
    int signal = unused_signal(tid), fd = signal ? open_breakpoint(tid, address, signal) : -1;
    if (fd < 0)
        return false;
    if (pta_hold_seize(hold, tid, NULL) < 0) {
        close(fd);
        return false;
    }
    hold->tripwire = fd;
    ioctl(fd, PERF_EVENT_IOC_REFRESH, 1);
    if (pta_hold_await(hold, signal, PATIENCE, NULL) < 0)
        return false;
    ioctl(fd, PERF_EVENT_IOC_DISABLE, 0);
    return true;
}
