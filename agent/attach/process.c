#include "agent/attach/process.h"

#include <dirent.h>
#include <errno.h>
#include <linux/kcmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "decode/base/buffer.h"
#include "decode/base/util.h"

struct pta_proc_path pta_proc_path(pid_t id, const char *format, ...)
{
    struct pta_proc_path path;
    size_t used = (size_t)snprintf(path.text, sizeof path.text, "/proc/%d/", id);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(path.text + used, sizeof path.text - used, format, arguments);
    va_end(arguments);
    return path;
}

/* A line's value, up to its newline; "" if the kernel has no such line. */
static const char *field(const char *status, const char *key)
{
    char start[32];
    int length = snprintf(start, sizeof start, "\n%s:\t", key);
    const char *found = strstr(status, start);
    return found ? found + length : "";
}

/* The index-th of a line's numbers, or its last if it has fewer. */
static unsigned number(const char *status, const char *key, unsigned index)
{
    char *end;
    unsigned long value = strtoul(field(status, key), &end, 10);
    for (; index && *end == '\t'; index--)
        value = strtoul(end, &end, 10);
    return (unsigned)value;
}

int pta_task_read(pid_t id, struct pta_task *task, struct pta_error *error)
{
    struct pta_buffer file = { 0 };
    pta_buffer_text(&file, "\n");
    int result = pta_buffer_read_file(&file, pta_proc_path(id, "status").text, PTA_MIB);
    if (result < 0) {
        pta_buffer_free(&file);
        return pta_fail(error, ESRCH, "give the ID that `ps` shows here, outside any container",
                        "no such process: %d", id);
    }
    const char *status = file.bytes, *name = field(status, "Name");
    *task = (struct pta_task){
        .tid = id,
        .pid = (pid_t)number(status, "Tgid", 0),
        .parent = (pid_t)number(status, "PPid", 0),
        .tracer = (pid_t)number(status, "TracerPid", 0),
        .inner_tid = *field(status, "NSpid") ? (pid_t)number(status, "NSpid", UINT32_MAX) : id,
        .inner_pid =
            (pid_t)number(status, *field(status, "NStgid") ? "NStgid" : "Tgid", UINT32_MAX),
        .uid = number(status, "Uid", 1),
        .gid = number(status, "Gid", 1),
        .state = *field(status, "State"),
        .threads = number(status, "Threads", 0),
        .seccomp_mode = number(status, "Seccomp", 0),
        .seccomp_filters = number(status, "Seccomp_filters", 0),
        .capabilities = strtoull(field(status, "CapEff"), NULL, 16),
        .signals_in_use = strtoull(field(status, "SigCgt"), NULL, 16) |
                          strtoull(field(status, "SigBlk"), NULL, 16),
        .no_new_privileges = number(status, "NoNewPrivs", 0),
        .has_shadow_stack = strncmp(field(status, "x86_Thread_features"), "shstk", 5) == 0,
    };
    snprintf(task->name, sizeof task->name, "%.*s", (int)strcspn(name, "\n"), name);
    pta_buffer_free(&file);
    return 0;
}

int pta_fail_changed(pid_t pid, struct pta_error *error)
{
    return pta_fail(error, EAGAIN, "try again", "process %d ended or ran another program", pid);
}

bool pta_task_has_ended(const struct pta_task *task)
{
    return task->state == 'Z' || task->state == 'X';
}

bool pta_task_shares_parents_memory(const struct pta_task *task)
{
    return syscall(SYS_kcmp, task->tid, task->parent, KCMP_VM, 0, 0) == 0;
}

/* prlimit would take a capability that ptrace doesn't. */
uint64_t pta_task_stack_limit(const struct pta_task *task)
{
    static const char key[] = "Max stack size";
    struct pta_buffer file = { 0 };
    bool is_read =
        pta_buffer_read_file(&file, pta_proc_path(task->tid, "limits").text, PTA_MIB) >= 0;
    const char *line = is_read ? strstr(file.bytes, key) : NULL;
    uint64_t limit = line ? strtoull(line + strlen(key), NULL, 10) : 0;
    pta_buffer_free(&file);
    return limit ? limit : UINT64_MAX;
}

bool pta_task_knows_root(const struct pta_task *task)
{
    struct pta_buffer map = { 0 };
    /* A line has the first ID inside, the first outside, and a count, each ten columns wide. */
    bool knows =
        pta_buffer_read_file(&map, pta_proc_path(task->tid, "uid_map").text, PTA_MIB) >= 0 &&
        strstr(map.bytes, "         0          0 ");
    pta_buffer_free(&map);
    return knows;
}

bool pta_task_can(const struct pta_task *task, int capability)
{
    return task->capabilities >> capability & 1;
}

bool pta_tasks_share_namespace(pid_t one, pid_t other, const char *kind)
{
    struct stat ones, others;
    return stat(pta_proc_path(one, "ns/%s", kind).text, &ones) != 0 ||
           stat(pta_proc_path(other, "ns/%s", kind).text, &others) != 0 ||
           ones.st_ino == others.st_ino;
}

bool pta_task_shares_namespace(pid_t id, const char *kind)
{
    return pta_tasks_share_namespace(getpid(), id, kind);
}

static void add_id(pta_ids *ids, pid_t id)
{
    pid_t *slot = pta_array_push(ids);
    if (slot)
        *slot = id;
}

static void list_numbered(const char *path, pta_ids *ids)
{
    DIR *folder = opendir(path);
    if (!folder)
        return;
    for (struct dirent *entry; (entry = readdir(folder));) {
        pid_t id = (pid_t)strtol(entry->d_name, NULL, 10);
        if (id > 0)
            add_id(ids, id);
    }
    closedir(folder);
}

void pta_list_threads(pid_t pid, pta_ids *threads)
{
    list_numbered(pta_proc_path(pid, "task").text, threads);
}

int pta_find_live_thread(pid_t id, struct pta_task *task, struct pta_error *error)
{
    int result = pta_task_read(id, task, error);
    if (result < 0)
        return result;
    pta_ids threads = { 0 };
    pta_list_threads(task->pid, &threads);
    bool found = false;
    for (size_t i = 0; i < threads.count && !found; i++)
        found = pta_task_read(threads.items[i], task, NULL) == 0 && !pta_task_has_ended(task);
    pta_array_free(&threads);
    return found ? 0
                 : pta_fail(error, ESRCH, "give the ID of a running process",
                            "no such process: %d has ended", id);
}

/* These lists may skip a child while another ends, so they only spare the look at every process. */
static bool is_childless(pid_t pid)
{
    pta_ids threads = { 0 };
    pta_list_threads(pid, &threads);
    bool has_none = threads.count > 0;
    for (size_t i = 0; i < threads.count && has_none; i++) {
        struct pta_buffer list = { 0 };
        struct pta_proc_path path = pta_proc_path(pid, "task/%d/children", threads.items[i]);
        has_none = pta_buffer_read_file(&list, path.text, PTA_MIB) >= 0 && !list.size;
        pta_buffer_free(&list);
    }
    pta_array_free(&threads);
    return has_none;
}

void pta_list_descendants(pid_t pid, pta_ids *descendants)
{
    if (is_childless(pid))
        return;
    pta_ids all = { 0 }, parents = { 0 };
    list_numbered("/proc", &all);
    pta_array_each (id, &all) {
        struct pta_task task = { 0 };
        bool counts = pta_task_read(*id, &task, NULL) == 0 && *id != getpid() &&
                      !(pta_task_has_ended(&task) && task.threads <= 1);
        add_id(&parents, counts ? task.parent : -1);
    }
    for (size_t next = descendants->count;; pid = descendants->items[next++]) {
        for (size_t i = 0; i < parents.count; i++)
            if (parents.items[i] == pid) {
                add_id(descendants, all.items[i]);
                parents.items[i] = -1;
            }
        if (next == descendants->count)
            break;
    }
    pta_array_free(&all);
    pta_array_free(&parents);
}
