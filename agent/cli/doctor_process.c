#include <errno.h>
#include <sys/syscall.h>

#include "agent/attach/refusal.h"
#include "agent/cli/attach.h"
#include "agent/cli/commands.h"
#include "agent/cli/doctor.h"
#include "agent/family/listener.h"
#include "decode/base/util.h"

static bool say_agent(pid_t pid)
{
    struct pta_client agent;
    struct pta_error error;
    if (pta_find_agent(pid, &agent, &error) < 0)
        return false;
    char url[PTA_URL_SIZE];
    pta_listener_url(&agent.address, url);
    pta_doctor_say(PTA_MARK_OK, "agent", NULL, "answers at %s", url);
    return true;
}

static bool say_libc(const struct pta_task *task, enum pta_mark bad)
{
    struct pta_error error;
    struct pta_target target = { .memory = -1 };
    struct pta_cargo *cargo = pta_find_cargo(&error);
    unsigned version = 0;
    bool fits = cargo && pta_target_open(&target, task, &error) == 0 &&
                pta_check_glibc(&target, cargo->glibc_needed, &version, &error) == 0;
    pta_target_close(&target);
    if (fits)
        pta_doctor_say(PTA_MARK_OK, "libc", NULL, "glibc 2.%u; the agent needs 2.%u", version,
                       cargo->glibc_needed);
    free(cargo);
    return fits || pta_doctor_say_error(bad, "libc", &error);
}

static bool say_seccomp(const struct pta_task *task, enum pta_mark bad)
{
    static const char allow_perf[] = "allow perf_event_open (Docker: --cap-add PERFMON; systemd: "
                                     "SystemCallFilter=perf_event_open)";
    struct pta_error error;
    struct pta_call_set deadly;
    if (pta_check_seccomp(task, &deadly, &error) < 0)
        return pta_doctor_say_error(bad, "seccomp", &error);
    if (!task->seccomp_mode)
        pta_doctor_say(PTA_MARK_OK, "seccomp", NULL, "no filter");
    else if (pta_call_set_has(&deadly, SYS_perf_event_open))
        pta_doctor_say(PTA_MARK_NOTE, "seccomp", allow_perf,
                       "the filter kills for perf_event_open, so the agent uses the timer source");
    else
        pta_doctor_say(PTA_MARK_NOTE, "seccomp", allow_perf,
                       "the filter kills for none of the agent's calls; if it denies "
                       "perf_event_open, the agent uses the timer source");
    return true;
}

static void say_namespaces(const struct pta_task *task)
{
    static const char *const kinds[] = { "mnt", "pid", "net", "user" };
    struct pta_buffer own = { 0 };
    for (size_t i = 0; i < PTA_COUNT(kinds); i++)
        if (!pta_task_shares_namespace(task->tid, kinds[i]))
            pta_buffer_printf(&own, "%s%s", own.size ? ", " : "", kinds[i]);
    if (own.size)
        pta_doctor_say(PTA_MARK_OK, "namespaces", NULL,
                       "has its own (%s); attach brings the agent's files along", own.bytes);
    pta_buffer_free(&own);
}

bool pta_doctor_process(pid_t pid)
{
    struct pta_task task = { 0 };
    struct pta_error error;
    pta_task_read(pid, &task, NULL);
    printf("\nProcess %d: ", pid);
    pta_cli_print(stdout, task.name);
    printf(", user %u, %u thread%s\n", task.uid, task.threads, task.threads == 1 ? "" : "s");

    /* What stands in the way of attaching is no failure where an agent runs already. */
    bool has_agent = say_agent(pid);
    enum pta_mark bad = has_agent ? PTA_MARK_NOTE : PTA_MARK_FAIL;
    int result = pta_check_attachable(pid, &task, &error);
    bool is_open = result == 0 && pta_check_state(&task, &error) == 0;
    if (is_open)
        pta_doctor_say(PTA_MARK_OK, "ptrace", NULL, "allowed");
    else
        pta_doctor_say_error(bad, result == -ENOEXEC ? "program" : "ptrace", &error);
    is_open &= result == 0 && say_libc(&task, bad);
    is_open &= say_seccomp(&task, bad);
    pta_doctor_say(PTA_MARK_OK, "no_new_privs", NULL, "%s",
                   task.no_new_privileges ? "set; the agent needs no new privilege" : "not set");
    pta_doctor_limits(pid);
    say_namespaces(&task);
    return has_agent || is_open;
}
