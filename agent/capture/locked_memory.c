#include "agent/capture/locked_memory.h"

#include <linux/capability.h>
#include <string.h>
#include <sys/resource.h>

#include "agent/capture/capture.h"

size_t pta_locked_allowance(void)
{
    struct rlimit limit = { 0 };
    char status[4096];
    getrlimit(RLIMIT_MEMLOCK, &limit);
    pta_sysfs_text("/proc/thread-self", "status", status, sizeof status);
    const char *effective = strstr(status, "\nCapEff:");
    bool is_exempt = effective && strtoull(effective + 8, NULL, 16) >> CAP_IPC_LOCK & 1;
    return is_exempt || limit.rlim_cur == RLIM_INFINITY ? SIZE_MAX : limit.rlim_cur / 2;
}

size_t pta_locked_in_use(const struct pta_capture *capture)
{
    size_t bytes = 0;
    pta_array_each (cpu, &capture->sampler.cpus)
        bytes += cpu->ring.size;
    pta_array_each (window, &capture->windows.open)
        bytes += (*window)->ring.size + (*window)->ring.records.size;
    pta_array_each (lookout, &capture->watcher.lookouts)
        bytes += (*lookout)->ring.size;
    return bytes;
}
