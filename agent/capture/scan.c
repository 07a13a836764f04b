/* Finds threads in /proc, and gives each a source of stack samples. */
#include <dirent.h>
#include <errno.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "agent/capture/capture.h"
#include "agent/timer/timer.h"
#include "decode/base/now.h"

/* Scans take at most one part in this many of a core. */
#define SCAN_THRIFT 400
/* Threads may start threads as fast as they are covered; later scans catch up. */
#define MAX_PASSES 4

static bool is_ours(const struct pta_link *link, pid_t tid)
{
    for (size_t i = 0; i < PTA_COUNT(link->agent_tids); i++)
        if (link->agent_tids[i] == tid)
            return true;
    return false;
}

static void note_thread(struct pta_capture *capture, pid_t tid)
{
    struct pta_thread *thread =
        is_ours(capture->link, tid) ? NULL : pta_threads_add(&capture->threads, tid);
    if (thread)
        thread->scan = capture->threads.scan;
}

static void list_threads(struct pta_capture *capture)
{
    struct pta_threads *threads = &capture->threads;
    threads->scan++;
    /* A /proc of another PID namespace has numbers that mean other threads here. */
    char self[16] = "";
    bool is_usable =
        readlink("/proc/self", self, sizeof self - 1) > 0 && strtol(self, NULL, 10) == capture->pid;
    DIR *folder = is_usable ? opendir("/proc/self/task") : NULL;
    if (folder) {
        for (const struct dirent *entry; (entry = readdir(folder));)
            if (entry->d_name[0] != '.')
                note_thread(capture, (pid_t)strtol(entry->d_name, NULL, 10));
        closedir(folder);
    } else if (!capture->all_inherit && capture->link->resuming_tid) {
        note_thread(capture, capture->link->resuming_tid);
    }
    /* A listing can skip a thread when others end meanwhile, so absence proves nothing. */
    pta_array_each (thread, &threads->all)
        if ((*thread)->scan != threads->scan && !pta_clock_ns(pta_thread_clock((*thread)->tid)))
            pta_threads_end(threads, *thread);
}

static bool open_timer(struct pta_capture *capture)
{
    struct pta_link *link = capture->link;
    struct pta_error *reason = &capture->reasons[PTA_SOURCE_TIMER];
    if (capture->timer || reason->code)
        return capture->timer;
    if (link->may_call(SYS_timer_create))
        capture->timer = pta_timer_open(capture->link, capture->timer_rate, reason);
    else
        pta_fail(reason, EPERM, "allow timer_create in the seccomp filter",
                 "a seccomp filter would kill the process for timer_create");
    return capture->timer;
}

static int cover_by_perf(struct pta_capture *capture, struct pta_thread *thread)
{
    struct pta_error error;
    int root = pta_sampler_add(&capture->sampler, thread->tid, &error);
    if (root > 0) {
        thread->sampler = PTA_SOURCE_PERF;
        thread->root = (uint32_t)root;
        thread->covered_tsc = pta_now_tsc();
    } else if (root != -ESRCH) {
        capture->reasons[PTA_SOURCE_PERF] = error;
    }
    return root;
}

static int cover_by_timer(struct pta_capture *capture, struct pta_thread *thread)
{
    struct pta_error error;
    int result = pta_timer_add(capture->timer, thread->tid, &error);
    if (result == 0)
        thread->sampler = PTA_SOURCE_TIMER;
    else if (result != -ESRCH && result != -EBUSY)
        capture->reasons[PTA_SOURCE_TIMER] = error;
    return result;
}

/* True if it now has perf events of its own. */
static bool cover(struct pta_capture *capture, struct pta_thread *thread)
{
    enum pta_source wanted = capture->link->settings.source;
    int result = -ENODEV;
    if (pta_sampler_is_open(&capture->sampler))
        result = cover_by_perf(capture, thread);
    if (result < 0 && result != -ESRCH &&
        (wanted == PTA_SOURCE_NONE || wanted == PTA_SOURCE_TIMER) && open_timer(capture))
        result = cover_by_timer(capture, thread);
    if (result == -ESRCH)
        pta_threads_end(&capture->threads, thread);
    return thread->sampler == PTA_SOURCE_PERF;
}

/* Sets all_inherit if nothing was left to do. Returns whether any thread got perf events. */
static bool cover_all(struct pta_capture *capture)
{
    bool added = false, all_perf = pta_sampler_is_open(&capture->sampler);
    pta_array_each (entry, &capture->threads.all) {
        struct pta_thread *thread = *entry;
        if (thread->ended)
            continue;
        if (!thread->sampler && capture->all_inherit)
            thread->sampler = PTA_SOURCE_PERF;
        if (!thread->sampler)
            added |= cover(capture, thread);
        if (!thread->name_read_tsc && capture->threads.patterns[0])
            pta_threads_rename(&capture->threads, thread, NULL);
        all_perf &= thread->ended || thread->sampler == PTA_SOURCE_PERF;
    }
    capture->all_inherit = all_perf && !added;
    return added;
}

void pta_capture_scan(struct pta_capture *capture)
{
    uint64_t cpu = pta_clock_ns(CLOCK_THREAD_CPUTIME_ID);
    for (int pass = 0; pass < MAX_PASSES; pass++) {
        list_threads(capture);
        cpu = pass ? cpu : pta_clock_ns(CLOCK_THREAD_CPUTIME_ID) - cpu;
        /* Records tell which of the listed threads have inherited events already. */
        pta_capture_drain_records(capture);
        if (!cover_all(capture))
            break;
    }
    capture->needs_scan = false;
    capture->next_scan_ns = pta_now_ns() + cpu * SCAN_THRIFT;
}
