#include "agent/attach/helper.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "agent/attach/search.h"
#include "decode/base/now.h"

#define HOLD_LIMIT (20 * PTA_MILLISECOND)
#define START_PATIENCE (3 * PTA_SECOND)
#define CALL_PATIENCE (20 * PTA_SECOND)
#define POLL_US 50

static int find_functions(const struct pta_target *target, struct pta_payload_data *data,
                          struct pta_error *error)
{
    data->errno_location = pta_object_symbol(target, &target->libc, "__errno_location");
    data->pthread_create = pta_object_symbol(target, &target->libc, "pthread_create");
    data->pthread_detach = pta_object_symbol(target, &target->libc, "pthread_detach");
    data->munmap = pta_object_symbol(target, &target->libc, "munmap");
    if (data->errno_location && data->pthread_create && data->pthread_detach && data->munmap)
        return 0;
    return pta_fail(error, ENOEXEC, "it needs glibc 2.34 or later",
                    "the libc of process %d has no threads", target->pid);
}

static void unmap_payload(struct pta_borrow *borrow, long base)
{
    pta_borrow_system_call(borrow, SYS_munmap, (uint64_t[6]){ (uint64_t)base, PTA_PAYLOAD_SIZE });
}

/* No page is ever writable and executable, or turns executable: hardened services forbid both. */
static long map_payload(struct pta_borrow *borrow)
{
    uint64_t flags = MAP_PRIVATE | MAP_ANONYMOUS;
    long base = pta_borrow_system_call(
        borrow, SYS_mmap,
        (uint64_t[6]){ 0, PTA_PAYLOAD_SIZE, PROT_READ | PROT_WRITE, flags, UINT64_MAX });
    if (base < 0)
        return base;
    long code = pta_borrow_system_call(borrow, SYS_mmap,
                                       (uint64_t[6]){ (uint64_t)base, PTA_PAYLOAD_CODE_SIZE,
                                                      PROT_READ | PROT_EXEC, flags | MAP_FIXED,
                                                      UINT64_MAX });
    if (code < 0)
        unmap_payload(borrow, base);
    return code;
}

static int run_payload(struct pta_helper *helper, struct pta_borrow *borrow,
                       struct pta_payload_data *data, struct pta_error *error)
{
    const struct pta_target *target = helper->target;
    long base = map_payload(borrow);
    uint64_t code = (uint64_t)base, data_address = code + PTA_PAYLOAD_CODE_SIZE;
    helper->data = data_address + PTA_PAYLOAD_MESSAGE + PTA_MESSAGE_DATA;
    int problem = base < 0 ? (int)-base : 0;
    if (!problem && !(pta_target_write(target, code, pta_payload_start,
                                       (size_t)(pta_payload_end - pta_payload_start)) &&
                      pta_target_write(target, data_address, data, sizeof *data)))
        problem = errno;
    /* With no new thread, nobody else unmaps the payload, so it can still be read. */
    if (!problem && pta_borrow_run(borrow, code) && borrow->new_thread <= 0)
        problem = pta_target_read(target, data_address, data, sizeof *data) && data->create_error
                      ? data->create_error
                      : EIO;
    if (problem && base >= 0)
        unmap_payload(borrow, base);
    if (borrow->is_astray)
        return pta_fail(error, EAGAIN, "try again",
                        "process %d was stopped, frozen or ended meanwhile", target->pid);
    if (problem)
        return pta_fail(
            error, EPERM, "check its limits on threads and memory, and any security policy",
            "process %d can't %s: %s", target->pid,
            base < 0 ? "map a page of code" : "start a thread", pta_errno_text(problem));
    return 0;
}

/* On success the thread is as it was, but still held. Returns the helper's ID in the target. */
static int inject(struct pta_helper *helper, struct pta_verdict *verdict, struct pta_error *error)
{
    const struct pta_target *target = helper->target;
    struct pta_gadgets gadgets;
    struct pta_payload_data data = { 0 };
    int result = pta_gadgets_find(target, &gadgets, error);
    if (result < 0 || (result = find_functions(target, &data, error)) < 0)
        return result;
    data.call_and_return = gadgets.call_and_return;
    helper->judge = pta_judge_new(target, &gadgets);
    if (!helper->judge)
        return pta_fail_memory(error);

    struct pta_borrow borrow = { 0 };
    result = pta_search_safe_point(target, helper->judge, &helper->hold, verdict, error);
    if (result == 0)
        result = pta_borrow_begin(&borrow, target, &gadgets, &helper->hold, error);
    if (result == 0) {
        result = run_payload(helper, &borrow, &data, error);
        pta_borrow_end(&borrow);
    }
    return result < 0 ? result : borrow.new_thread;
}

void pta_helper_release(struct pta_helper *helper)
{
    helper->pause_ns += pta_hold_release(&helper->hold);
}

static void release_if_overdue(struct pta_helper *helper)
{
    if (pta_now_ns() - helper->hold.since_ns > HOLD_LIMIT)
        pta_helper_release(helper);
}

/* The newest ready helper, with this ID in the target unless that is 0. */
static pid_t find_helper(pid_t pid, pid_t inner_tid)
{
    pta_ids threads = { 0 };
    pta_list_threads(pid, &threads);
    pid_t found = 0;
    for (size_t i = threads.count; i-- > 1 && !found;) {
        struct pta_task thread;
        if (pta_task_read(threads.items[i], &thread, NULL) < 0 ||
            (inner_tid && thread.inner_tid != inner_tid))
            continue;
        if (strcmp(thread.name, PTA_HELPER_NAME) == 0)
            found = thread.tid;
        else if (inner_tid)
            break;
    }
    pta_array_free(&threads);
    return found;
}

static void await_end(pid_t pid, pid_t tid)
{
    struct pta_proc_path path = pta_proc_path(pid, "task/%d", tid);
    uint64_t deadline = pta_now_ns() + START_PATIENCE;
    while (access(path.text, F_OK) == 0 && pta_now_ns() < deadline)
        usleep(4 * POLL_US);
}

bool pta_helper_outwait_others(pid_t pid)
{
    pid_t tid = find_helper(pid, 0);
    if (tid)
        await_end(pid, tid);
    return tid;
}

int pta_helper_open(const struct pta_helper *helper, int fd, int flags)
{
    /* The target could have put any file there, and we may be root. */
    int place = open(pta_proc_path(helper->target->pid, "task/%d/fd/%d", helper->tid, fd).text,
                     O_PATH | O_CLOEXEC);
    if (place < 0)
        return -1;
    struct stat status;
    struct statfs system;
    bool is_ours = fstat(place, &status) == 0 && fstatfs(place, &system) == 0 &&
                   (system.f_type == PIPEFS_MAGIC ||
                    (S_ISREG(status.st_mode) && status.st_nlink == 0 && status.st_size == 0));
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", place);
    int opened = is_ours ? open(path, flags | O_NONBLOCK | O_CLOEXEC) : -1;
    close(place);
    return opened;
}

static int connect_pipes(struct pta_helper *helper, pid_t inner_tid, struct pta_error *error)
{
    pid_t pid = helper->target->pid;
    uint64_t deadline = pta_now_ns() + START_PATIENCE;
    while (!(helper->tid = find_helper(pid, inner_tid)) && pta_now_ns() < deadline) {
        if (!pta_target_is_current(helper->target))
            return pta_fail_changed(pid, error);
        release_if_overdue(helper);
        usleep(POLL_US);
    }
    if (!helper->tid)
        return pta_fail(error, ENOSYS,
                        "raise its `ulimit -n`, and allow close_range (Linux 5.9 or later)",
                        "a new thread in process %d could not get descriptors of its own", pid);
    /* Opened for reading too, so that a helper which has gone raises no SIGPIPE. */
    helper->requests = pta_helper_open(helper, PTA_HELPER_REQUESTS, O_RDWR);
    helper->replies = pta_helper_open(helper, PTA_HELPER_REPLIES, O_RDONLY);
    if (helper->requests < 0 || helper->replies < 0)
        return pta_fail(error, EAGAIN, "run this as root or as the process's user",
                        "can't open the descriptors of process %d", pid);
    return 0;
}

int pta_helper_start(struct pta_helper *helper, const struct pta_target *target, bool keep_holding,
                     struct pta_error *error)
{
    *helper = (struct pta_helper){ .target = target, .requests = -1, .replies = -1 };
    struct pta_verdict verdict = { 0 };
    int inner_tid = inject(helper, &verdict, error);
    if (inner_tid < 0 || !keep_holding || verdict.holds_loader_lock || target->task.threads > 1)
        pta_helper_release(helper);
    return inner_tid < 0 ? inner_tid : connect_pipes(helper, inner_tid, error);
}

void pta_helper_stop(struct pta_helper *helper)
{
    pta_helper_release(helper);
    pta_judge_free(helper->judge);
    if (helper->requests >= 0)
        close(helper->requests);
    if (helper->replies >= 0)
        close(helper->replies);
    if (helper->tid && !helper->failure.code)
        await_end(helper->target->pid, helper->tid);
}

static bool await_reply(struct pta_helper *helper)
{
    struct pollfd replies = { .fd = helper->replies, .events = POLLIN };
    for (uint64_t deadline = pta_now_ns() + CALL_PATIENCE; pta_now_ns() < deadline;) {
        if (poll(&replies, 1, helper->hold.tid ? 1 : 100) > 0)
            return true;
        release_if_overdue(helper);
    }
    return false;
}

uint64_t pta_helper_call(struct pta_helper *helper, uint64_t function, uint64_t first,
                         uint64_t second, uint64_t third)
{
    struct pta_message *message = &helper->message;
    pid_t pid = helper->target->pid;
    if (!helper->failure.code && !function)
        pta_fail(&helper->failure, ENOEXEC, "restart the process, and attach again",
                 "process %d lacks a function that this version of ptagent calls", pid);
    if (helper->failure.code)
        return 0;
    message->function_or_result = function;
    memcpy(message->arguments, (uint64_t[]){ first, second, third }, sizeof message->arguments);
    bool is_sent = write(helper->requests, message, sizeof *message) == sizeof *message;
    if (is_sent && !await_reply(helper))
        pta_fail(&helper->failure, ETIMEDOUT, "try again when it is less busy loading libraries",
                 "process %d kept its loader locked", pid);
    else if (!is_sent || read(helper->replies, message, sizeof *message) != sizeof *message)
        pta_fail_changed(pid, &helper->failure);
    return helper->failure.code ? 0 : message->function_or_result;
}

uint64_t pta_helper_call_libc(struct pta_helper *helper, const char *name, uint64_t first,
                              uint64_t second, uint64_t third)
{
    uint64_t function = pta_object_symbol(helper->target, &helper->target->libc, name);
    return pta_helper_call(helper, function, first, second, third);
}

uint64_t pta_helper_text(struct pta_helper *helper, const char *text)
{
    snprintf(helper->message.data, sizeof helper->message.data, "%s", text);
    return helper->data;
}
