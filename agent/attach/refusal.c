#include "agent/attach/refusal.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <linux/seccomp.h>
#include <sys/ptrace.h>
#include <unistd.h>

#include "agent/attach/cargo.h"
#include "agent/attach/search.h"
#include "agent/capture/sysfs.h"
#include "agent/family/process.h"

enum {
    YAMA_OPEN,
    YAMA_DESCENDANTS,
    YAMA_ADMIN,
    YAMA_NOBODY
};

static const char use_run[] = "start the program with `ptagent run`";

int pta_yama_scope(void)
{
    return (int)pta_sysfs_number("/proc/sys/kernel/yama", "ptrace_scope", 10, YAMA_OPEN);
}

int pta_check_yama(int scope, bool has_ptrace_capability, struct pta_error *error)
{
    if (scope == YAMA_OPEN || (has_ptrace_capability && scope < YAMA_NOBODY))
        return 0;
    return pta_fail(error, EPERM,
                    scope < YAMA_NOBODY
                        ? "run this with sudo, or `sysctl kernel.yama.ptrace_scope=0`"
                        : "that lasts until a reboot; start the program with `ptagent run`",
                    "Yama forbids ptrace: kernel.yama.ptrace_scope is %d", scope);
}

int pta_check_permission(const struct pta_task *task, struct pta_error *error)
{
    /* The kernel puts this open to the same test as ptrace. */
    int fd = open(pta_proc_path(task->tid, "mem").text, O_RDWR | O_CLOEXEC);
    if (fd >= 0)
        return close(fd);
    /* The files of a process that has let go of its memory belong to root. */
    struct pta_process_facts facts;
    if ((errno != EACCES && errno != EPERM) || !pta_process_facts(task->tid, &facts) ||
        facts.is_ending)
        return pta_fail(error, ESRCH, "give the ID of a running program",
                        "process %d has ended or is a kernel thread", task->pid);
    struct pta_task self = { 0 };
    pta_task_read(getpid(), &self, NULL);
    bool is_capable = pta_task_can(&self, CAP_SYS_PTRACE);
    if (!is_capable && task->uid != self.uid)
        return pta_fail(error, EPERM,
                        self.uid ? "run this with sudo, or as that user"
                                 : "add CAP_SYS_PTRACE (docker run --cap-add SYS_PTRACE)",
                        "no permission to ptrace process %d, which belongs to user %u", task->pid,
                        task->uid);
    if (pta_check_yama(pta_yama_scope(), is_capable, error) < 0)
        return -EPERM;
    return pta_fail(error, EPERM,
                    is_capable ? "look for a denial in the log of SELinux or AppArmor"
                               : "run this as root with CAP_SYS_PTRACE: the process may have "
                                 "changed its user, hold capabilities or be marked not dumpable",
                    "no permission to ptrace process %d", task->pid);
}

int pta_check_state(const struct pta_task *task, struct pta_error *error)
{
    struct pta_task tracer = { 0 };
    if (task->tracer) {
        pta_task_read(task->tracer, &tracer, NULL);
        return pta_fail(error, EBUSY, "end or detach the debugger first",
                        "process %d is already traced by process %d (%s)", task->pid, task->tracer,
                        tracer.name);
    }
    if (task->state == 'T' || task->state == 't') {
        pta_fail(error, EBUSY, NULL, "process %d is stopped", task->pid);
        return pta_remedy(error, "continue it with `kill -CONT %d`", task->pid);
    }
    if (pta_task_shares_parents_memory(task))
        return pta_fail(error, EAGAIN, "try again once it has run a program of its own",
                        "process %d shares its parent's memory, as after vfork", task->pid);
    if (task->has_shadow_stack)
        return pta_fail(error, ENOTSUP, use_run, "process %d runs with a shadow stack", task->pid);
    return 0;
}

int pta_check_glibc(const struct pta_target *target, unsigned needed, unsigned *found,
                    struct pta_error *error)
{
    *found = pta_glibc_of_target(target);
    if (!*found)
        return pta_fail(error, EAGAIN, "try again", "can't read the libc of process %d",
                        target->pid);
    if (*found < needed)
        return pta_fail(error, ENOEXEC,
                        "use a ptagent built on the process's own distribution, with glibc 2.34 "
                        "or later",
                        "the glibc of process %d is too old: 2.%u, and this agent needs 2.%u",
                        target->pid, *found, needed);
    /* The core loads libc a second time, and that copy must fit the running loader. */
    unsigned on_disk =
        pta_glibc_of_file(pta_proc_path(target->task.tid, "root/%s", target->libc.path).text);
    if (on_disk && on_disk != *found)
        return pta_fail(error, ENOEXEC, "restart the process",
                        "process %d runs on glibc 2.%u, which has since been replaced by 2.%u",
                        target->pid, *found, on_disk);
    return 0;
}

struct reading {
    const struct pta_task *task;
    struct pta_call_set *deadly;
};

/* Takes CAP_SYS_ADMIN. The filters are judged once the thread runs again. */
static int read_filters(void *reading, struct pta_error *error)
{
    const struct pta_task *task = ((struct reading *)reading)->task;
    struct pta_call_set *deadly = ((struct reading *)reading)->deadly;
    struct filter {
        struct sock_filter code[BPF_MAXINSNS];
        long length;
    } *filters = calloc(task->seccomp_filters + 1, sizeof *filters);
    struct pta_hold hold;
    size_t count = 0;
    int result = filters ? pta_search_any_thread(task, &hold, error) : pta_fail_memory(error);
    if (filters && result == 0) {
        while (count < task->seccomp_filters &&
               (filters[count].length =
                    ptrace(PTRACE_SECCOMP_GET_FILTER, hold.tid, count, filters[count].code)) > 0)
            count++;
        pta_hold_release(&hold);
    }
    for (size_t i = 0; i < count; i++)
        pta_calls_judge(filters[i].code, (size_t)filters[i].length, deadly);
    free(filters);
    return result < 0 || (count && count == task->seccomp_filters) ? result : -ENODATA;
}

/* -ENODATA, with no message, if we may not know them. */
static int learn_deadly_calls(const struct pta_task *task, struct pta_call_set *deadly,
                              struct pta_error *error)
{
    struct pta_task self = { 0 };
    pta_task_read(getpid(), &self, NULL);
    /* The doctor also asks about a process that can't be held. */
    if (!self.seccomp_mode)
        return pta_task_can(&self, CAP_SYS_ADMIN) && !task->tracer && task->state != 'T' &&
                       pta_check_permission(task, NULL) == 0
                   ? pta_hold_confine(read_filters, &(struct reading){ task, deadly }, error)
                   : -ENODATA;
    /* Inside a container, a process with no more filters than the first has only the container's,
     * as we do. */
    struct pta_task first = { 0 };
    pta_task_read(1, &first, NULL);
    bool is_like_us = first.seccomp_filters == task->seccomp_filters &&
                      self.seccomp_filters == task->seccomp_filters &&
                      pta_task_shares_namespace(task->tid, "pid") &&
                      pta_task_shares_namespace(task->tid, "mnt");
    return is_like_us && pta_calls_try(deadly) >= 0 ? 0 : -ENODATA;
}

int pta_check_seccomp(const struct pta_task *task, struct pta_call_set *deadly,
                      struct pta_error *error)
{
    *deadly = (struct pta_call_set){ 0 };
    if (task->seccomp_mode == SECCOMP_MODE_DISABLED)
        return 0;
    if (task->seccomp_mode == SECCOMP_MODE_STRICT)
        return pta_fail(error, EPERM, "no agent can run in it",
                        "process %d is in seccomp's strict mode", task->pid);
    int result = learn_deadly_calls(task, deadly, error);
    if (result == -ENODATA)
        return pta_fail(error, ENODATA,
                        "run this as root outside any container, so that it can read the filter; "
                        "or give --trust-seccomp if the filter only returns errors",
                        "process %d has a seccomp filter that might kill it", task->pid);
    if (result < 0)
        return result;
    const char *obstacle = pta_calls_obstacle(deadly);
    if (!obstacle)
        return 0;
    return pta_fail(error, EPERM,
                    "allow the call, or have the filter return an error in place of killing "
                    "(systemd: SystemCallErrorNumber=EPERM)",
                    "the seccomp filter of process %d would kill it for calling %s", task->pid,
                    obstacle);
}
