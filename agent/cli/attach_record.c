/* `ptagent attach --duration`. */
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "agent/cli/attach.h"
#include "agent/cli/preflight.h"
#include "decode/base/now.h"
#include "exporters/formats.h"

#define LIVENESS_PERIOD (100 * PTA_MILLISECOND)
#define FETCH_PATIENCE (300 * PTA_SECOND)
/* A busy thread makes millions of calls a second; past this, the longest are kept. */
#define CALL_LIMIT 1000000

static const char record_sooner[] = "give a shorter --duration, or use `ptagent run -o FILE`";

static sigset_t ending_signals(void)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGTERM);
    /* A blocked signal is kept even if it is ignored, as under nohup. */
    struct sigaction hangup;
    if (sigaction(SIGHUP, NULL, &hangup) == 0 && hangup.sa_handler != SIG_IGN)
        sigaddset(&signals, SIGHUP);
    return signals;
}

void pta_recording_hold_signals(void)
{
    sigset_t signals = ending_signals();
    sigaddset(&signals, SIGPIPE);
    sigprocmask(SIG_BLOCK, &signals, NULL);
}

/* An ending that names no format gives /trace's own. */
static const struct pta_format *format_of(const char *path)
{
    const struct pta_format *format = pta_format_of_path(path, NULL);
    return format ? format : pta_format_named("json", NULL);
}

int pta_recording_check(const struct pta_recording *recording, struct pta_error *error)
{
    if (!recording->path[0])
        return 0;
    if (!recording->duration_ns)
        return pta_format_of_path(recording->path, error) ? 0 : -EINVAL;
    return pta_preflight_output(recording->path, error);
}

/* False if the process ended first. */
static bool outlast(uint64_t duration_ns, pid_t pid)
{
    sigset_t signals = ending_signals();
    struct pta_task task;
    for (uint64_t start = pta_now_ns(); pta_find_live_thread(pid, &task, NULL) == 0;) {
        uint64_t left = pta_since(duration_ns, pta_now_ns() - start);
        struct timespec pause = { .tv_nsec = (long)pta_min(left, LIVENESS_PERIOD) };
        if (!left || sigtimedwait(&signals, NULL, &pause) > 0)
            return true;
    }
    return false;
}

/* A `span_ns` of 0 asks for all that the agent holds. */
static int fetch(const struct pta_recording *recording, const struct pta_client *agent,
                 uint64_t span_ns, struct pta_buffer *body, struct pta_error *error)
{
    const struct pta_format *format = format_of(recording->path);
    bool is_table = strcmp(format->name, "functions") == 0 || strcmp(format->name, "table") == 0;
    bool is_trace = !(format->needs & PTA_NEEDS_REPORT);
    struct pta_buffer target = { 0 };
    pta_buffer_printf(&target, "/%s?format=%s",
                      is_trace   ? "trace"
                      : is_table ? "functions"
                                 : "profile",
                      format->name);
    if (is_trace)
        pta_buffer_printf(&target, "&limit=%d", CALL_LIMIT);
    if (recording->only_pid)
        pta_buffer_printf(&target, "&pid=%d", recording->only_pid);
    if (span_ns)
        pta_buffer_printf(&target, "&seconds=%luns", span_ns);
    struct pta_client patient = *agent;
    patient.timeout_ns = FETCH_PATIENCE;
    int result = target.failed ? pta_fail_memory(error)
                               : pta_client_request(&patient, "GET", target.bytes, body, error);
    pta_buffer_free(&target);
    return result;
}

static int save(const char *path, const struct pta_buffer *bytes, struct pta_error *error)
{
    /* That format's writer passes its bytes on as they are. */
    return pta_export_to_file(pta_format_named("perf", NULL),
                              &(struct pta_export){ .recording = bytes }, path, error);
}

static int explain_early_end(const char *path, pid_t pid, time_t start, struct pta_error *error)
{
    struct stat file;
    if (path[0] && (stat(path, &file) != 0 || file.st_mtime < start))
        return pta_fail(error, ESRCH, record_sooner,
                        "process %d ended before the recording was saved", pid);
    fprintf(stderr, "ptagent: process %d ended early\n", pid);
    return 0;
}

/* A descendant may have outlived its parent, or answer at another address. */
static int detach_all(const struct pta_recording *recording, struct pta_error *error)
{
    int failure = 0;
    pta_array_each (process, &recording->attached) {
        struct pta_process_facts now;
        struct pta_error own;
        bool is_same = pta_process_facts(process->pid, &now) && now.start == process->start;
        int result = is_same ? pta_detach_family(process->pid, &own) : 0;
        if (result < 0 && result != -ESRCH && result != -ENOENT) {
            failure = result;
            *error = own;
        }
    }
    return failure;
}

int pta_record(const struct pta_recording *recording, const struct pta_client *agent, pid_t pid,
               struct pta_error *error)
{
    time_t start = time(NULL);
    uint64_t start_ns = pta_now_ns();
    bool has_lasted = outlast(recording->duration_ns, pid);
    struct pta_buffer body = { 0 };
    int result = 0;
    if (has_lasted && recording->path[0])
        result = fetch(recording, agent, recording->is_agent_new ? 0 : pta_now_ns() - start_ns,
                       &body, error);
    if (result < 0 &&
        pta_find_agent(pid, &(struct pta_client){ 0 }, &(struct pta_error){ 0 }) == -ENOENT)
        result = pta_fail(
            error, ENOENT, record_sooner,
            "process %d ran another program, or was detached, before the recording was saved", pid);
    struct pta_error detach_error;
    int detached = detach_all(recording, &detach_error);
    if (!has_lasted)
        result = explain_early_end(recording->path, pid, start, error);
    else if (result == 0 && recording->path[0])
        result = save(recording->path, &body, error);
    pta_buffer_free(&body);
    if (result < 0 || detached == 0)
        return result;
    *error = detach_error;
    return detached;
}
