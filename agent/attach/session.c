#include "agent/attach/session.h"

#include <dlfcn.h>
#include <errno.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "agent/attach/refusal.h"
#include "agent/family/listener.h"
#include "decode/base/now.h"
#include "decode/symbols/maps.h"

#define STATE_PATIENCE (30 * PTA_SECOND)
#define POLL_US 500

_Static_assert(sizeof(struct pta_attach_request) <= sizeof((struct pta_message *)0)->data,
               "a request travels in one message");

struct session {
    struct pta_target target;
    struct pta_helper helper;
    uint64_t attach, status, owner; /* the stub's symbols; 0 until it is loaded */
};

bool pta_sees_our_files(pid_t id)
{
    struct stat ours, theirs;
    return pta_task_shares_namespace(id, "mnt") && stat("/", &ours) == 0 &&
           stat(pta_proc_path(id, "root").text, &theirs) == 0 && ours.st_dev == theirs.st_dev &&
           ours.st_ino == theirs.st_ino;
}

/* Reads the task again once it is our turn: until then another command may have been tracing it. */
static int open_session(struct session *session, const struct pta_task *task,
                        struct pta_error *error)
{
    struct pta_target *target = &session->target;
    session->helper = (struct pta_helper){ .requests = -1, .replies = -1 };
    int result = pta_target_open(target, task, error);
    if (result < 0 || (result = pta_task_read(task->tid, &target->task, error)) < 0)
        return result;
    if (pta_helper_outwait_others(task->pid))
        return pta_fail(error, EAGAIN, "try again",
                        "an earlier attach to process %d is still ending", task->pid);
    session->attach = pta_target_symbol(target, "ptagent_attach");
    session->status = pta_target_symbol(target, "ptagent_status");
    session->owner = pta_target_symbol(target, "ptagent_owner");
    return 0;
}

static void close_session(struct session *session)
{
    pta_helper_stop(&session->helper);
    pta_target_close(&session->target);
}

static int read_field(const struct session *session, uint64_t symbol, size_t offset, int otherwise)
{
    int value;
    return symbol && pta_target_read(&session->target, symbol + offset, &value, sizeof value)
               ? value
               : otherwise;
}

static int read_raw_state(const struct session *session)
{
    return read_field(session, session->status, offsetof(struct pta_agent_status, state),
                      PTA_AGENT_IDLE);
}

/* IDLE also where there is no stub, or no process any more. A child that has yet to run its fork
 * handler is STARTING. The fields are read in the reverse of the order in which it sets them. */
static int read_state(const struct session *session)
{
    pid_t pid = session->target.task.inner_pid;
    int forks = read_field(session, session->owner, offsetof(struct pta_agent_owner, forks), 0);
    pid_t owner = read_field(session, session->owner, offsetof(struct pta_agent_owner, pid), pid);
    int state = read_raw_state(session);
    if (owner == pid || state == PTA_AGENT_IDLE)
        return state;
    return forks > 0 ? PTA_AGENT_STARTING : PTA_AGENT_IDLE;
}

/* Waits while the state is one of `states`, a set of bits. */
static int outwait(const struct session *session, unsigned states, struct pta_error *error)
{
    for (uint64_t deadline = pta_now_ns() + STATE_PATIENCE; pta_now_ns() < deadline;
         usleep(POLL_US))
        if (!(states >> ((unsigned)read_state(session) % 32) & 1))
            return 0;
    return pta_fail(error, ETIMEDOUT, "check that the process is running, and try again",
                    "the agent in process %d does not respond", session->target.pid);
}

/* While an agent starts or stops, it can't be told whether there will be one. */
static int open_settled(struct session *session, const struct pta_task *task,
                        struct pta_error *error)
{
    int result = open_session(session, task, error);
    unsigned changing = 1U << PTA_AGENT_STARTING | 1U << PTA_AGENT_STOPPING;
    return result < 0 ? result : outwait(session, changing, error);
}

static int await_recording(const struct session *session, struct pta_error *error)
{
    int result = outwait(session, 1U << PTA_AGENT_STARTING, error);
    if (result < 0 || read_state(session) == PTA_AGENT_RECORDING)
        return result;
    struct pta_error theirs;
    if (!pta_target_read(&session->target,
                         session->status + offsetof(struct pta_agent_status, error), &theirs,
                         sizeof theirs))
        return pta_fail_changed(session->target.pid, error);
    theirs.cause[sizeof theirs.cause - 1] = theirs.remedy[sizeof theirs.remedy - 1] = '\0';
    return pta_fail(error, EIO, theirs.remedy, "the agent could not start: %s", theirs.cause);
}

static bool can_access(struct pta_helper *helper, const char *path, int mode)
{
    return (int)pta_helper_call_libc(helper, "access", pta_helper_text(helper, path),
                                     (uint64_t)mode, 0) == 0;
}

static uint64_t open_library(struct pta_helper *helper, const char *path)
{
    return pta_helper_call_libc(helper, "dlopen", pta_helper_text(helper, path),
                                RTLD_NOW | RTLD_LOCAL, 0);
}

static int load_stub(struct session *session, const struct pta_cargo *cargo, bool sees_ours,
                     struct pta_error *error)
{
    struct pta_helper *helper = &session->helper;
    uint64_t handle = sees_ours ? open_library(helper, cargo->stub.path) : 0;
    if (!handle) {
        char path[PTA_PATH_SIZE];
        int result = pta_cargo_carry_stub(cargo, helper, path, sizeof path, error);
        if (result < 0)
            return result;
        handle = open_library(helper, path);
    }
    pta_helper_release(helper);
    if (!handle) {
        char reason[200];
        pta_target_read_text(&session->target, pta_helper_call_libc(helper, "dlerror", 0, 0, 0),
                             reason, sizeof reason);
        return pta_fail(error, EPERM, "look for a security policy that forbids new code in it",
                        "process %d can't load the agent: %s", session->target.pid, reason);
    }
    session->attach =
        pta_helper_call_libc(helper, "dlsym", handle, pta_helper_text(helper, "ptagent_attach"), 0);
    session->status =
        pta_helper_call_libc(helper, "dlsym", handle, pta_helper_text(helper, "ptagent_status"), 0);
    return 0;
}

static int has_name(void *name, const struct pta_maps_line *line)
{
    return strstr(line->mapping.path, name) != NULL;
}

bool pta_may_have_agent(pid_t id)
{
    return pta_maps_of(id, has_name, "libptagent.so") != 0;
}

static int offer_core(struct session *session, const struct pta_cargo *cargo, bool sees_ours,
                      char *path, struct pta_error *error)
{
    if (pta_maps_of(session->target.task.tid, has_name, PTA_CORE_NAME) == 1)
        return 0;
    const char *ours = cargo->libraries[0].path;
    if (sees_ours && can_access(&session->helper, ours, R_OK) &&
        snprintf(path, PTA_PATH_SIZE, "%s", ours) < PTA_PATH_SIZE)
        return 0;
    return pta_cargo_carry_core(cargo, &session->helper, path, PTA_PATH_SIZE, error);
}

/* A path under /proc/PID/root is how we name the target's files; it names them without that. */
static int check_path(struct session *session, char *path, int mode, struct pta_error *error)
{
    pid_t pid = session->target.pid;
    struct pta_proc_path root = pta_proc_path(pid, "root/");
    size_t length = strlen(root.text) - 1;
    if (strncmp(path, root.text, length + 1) == 0)
        memmove(path, path + length, strlen(path + length) + 1);
    char folder[PTA_PATH_SIZE];
    snprintf(folder, sizeof folder, "%s", path);
    if (!path[0] || can_access(&session->helper, path, mode) ||
        (mode == W_OK && can_access(&session->helper, dirname(folder), W_OK)))
        return 0;
    pta_fail(error, EACCES, NULL, "process %d can't %s %s: %s", pid,
             mode == R_OK ? "read" : "write", path,
             pta_errno_text(session->helper.message.error_number));
    return pta_remedy(error, "the agent opens it as user %u, among the files under %s",
                      session->target.task.uid, root.text);
}

static int check_paths(struct session *session, struct pta_settings *settings,
                       bool output_is_optional, struct pta_error *error)
{
    if (output_is_optional && (!pta_sees_our_files(session->target.task.tid) ||
                               check_path(session, settings->output, W_OK, error) < 0))
        settings->output[0] = '\0';
    bool is_usable = check_path(session, settings->token_file, R_OK, error) == 0 &&
                     check_path(session, settings->scrape_token_file, R_OK, error) == 0 &&
                     check_path(session, settings->output, W_OK, error) == 0 &&
                     check_path(session, settings->log, W_OK, error) == 0;
    return is_usable ? 0 : -EACCES;
}

static int start_agent(struct session *session, const struct pta_attach_options *options,
                       struct pta_attach_request *request, struct pta_error *error)
{
    struct pta_helper *helper = &session->helper;
    bool sees_ours = pta_sees_our_files(session->target.task.tid);
    int result = pta_helper_start(helper, &session->target, !session->attach, error);
    if (result == 0 && !session->attach)
        result = load_stub(session, options->cargo, sees_ours, error);
    if (result == 0)
        result = check_paths(session, &request->settings, options->output_is_optional, error);
    if (result == 0)
        result = offer_core(session, options->cargo, sees_ours, request->core_path, error);
    if (result < 0)
        return result;
    memcpy(helper->message.data, request, sizeof *request);
    result = (int)pta_helper_call(helper, session->attach, helper->data, 0, 0);
    if (result == -EPROTO)
        return pta_fail(error, EPROTO, "use that version's command, or restart the process",
                        "process %d holds another version of the agent", session->target.pid);
    if (result < 0 && result != -EALREADY)
        return pta_fail(error, EPERM, "check its limits on threads and memory",
                        "process %d can't start the agent: %s", session->target.pid,
                        pta_errno_text(-result));
    return 0;
}

static int vet(const struct session *session, const struct pta_attach_options *options,
               struct pta_attach_request *request, struct pta_error *error)
{
    const struct pta_target *target = &session->target;
    unsigned glibc;
    int result = pta_check_state(&target->task, error);
    if (result == 0 && read_raw_state(session) != PTA_AGENT_IDLE)
        result = pta_fail(error, EAGAIN, "try again once it has run a program of its own",
                          "process %d was made without fork, and holds a dead copy of its "
                          "parent's agent",
                          target->pid);
    if (result == 0)
        result = pta_check_glibc(target, options->cargo->glibc_needed, &glibc, error);
    if (result == 0)
        result = pta_check_seccomp(&target->task, &request->deadly_calls, error);
    request->filters_known = result == 0;
    return result == -ENODATA && options->trust_seccomp ? 0 : result;
}

/* A process that has gone, or a helper that has failed, explains every failure after it. */
static int find_cause(const struct session *session, int result, struct pta_error *error)
{
    if ((result < 0 || session->helper.failure.code) && !pta_target_is_current(&session->target))
        return pta_fail_changed(session->target.pid, error);
    if (!session->helper.failure.code)
        return result;
    *error = session->helper.failure;
    return -error->code;
}

struct order {
    const struct pta_task *task;
    const struct pta_attach_options *options;
    struct pta_attach_outcome *outcome;
};

static int attach(void *argument, struct pta_error *error)
{
    const struct order *order = argument;
    const struct pta_attach_options *options = order->options;
    struct pta_attach_outcome *outcome = order->outcome;
    struct pta_attach_request request = { .size = sizeof request,
                                          .follow_forks = options->follow_forks,
                                          .family_root = options->family_root,
                                          .settings = options->settings };
    struct session session;
    int result = open_settled(&session, order->task, error);
    outcome->was_running = result == 0 && read_state(&session) != PTA_AGENT_IDLE;
    if (result == 0 && !outcome->was_running &&
        (result = vet(&session, options, &request, error)) == 0)
        result = find_cause(&session, start_agent(&session, options, &request, error), error);
    if (result == 0)
        result = await_recording(&session, error);
    close_session(&session);
    outcome->pause_ns = session.helper.pause_ns;
    return result;
}

int pta_attach(const struct pta_task *task, const struct pta_attach_options *options,
               struct pta_attach_outcome *outcome, struct pta_error *error)
{
    return pta_hold_confine(attach, &(struct order){ task, options, outcome }, error);
}

int pta_fail_without_agent(pid_t pid, struct pta_error *error)
{
    return pta_fail(error, ENOENT, "`ptagent ps` lists the running agents",
                    "no agent is running in process %d", pid);
}

static bool read_address(const struct session *session, struct pta_listen_address *address)
{
    const struct pta_target *target = &session->target;
    struct pta_agent_status status;
    struct pta_listen_address setting;
    uint16_t port;
    if (!pta_target_read(target, session->status, &status, sizeof status) ||
        status.state != PTA_AGENT_RECORDING ||
        !pta_target_read(target, (uint64_t)status.listen, &setting, sizeof setting) ||
        !pta_target_read(target, (uint64_t)status.port, &port, sizeof port))
        return false;
    *address = pta_listener_moved(&setting, port);
    return (port || setting.address.ss_family == AF_UNIX) && pta_listener_is_sound(address);
}

int pta_read_agent_address(const struct pta_task *task, struct pta_listen_address *address,
                           struct pta_error *error)
{
    struct session session;
    int result = open_settled(&session, task, error);
    if (result == 0 && read_state(&session) == PTA_AGENT_IDLE)
        result = pta_fail_without_agent(task->pid, error);
    if (result == 0 && !read_address(&session, address))
        result = pta_fail(error, EAGAIN, "see its PTAGENT_LOG, or detach and attach again",
                          "the agent in process %d has no address yet", task->pid);
    close_session(&session);
    return result;
}

static int stop_agent(struct session *session, struct pta_error *error)
{
    const struct pta_target *target = &session->target;
    struct pta_call_set deadly;
    int result = pta_check_state(&target->task, error);
    /* Filters that can't be read have let the agent in, which makes the same calls. */
    if (result == 0)
        result = pta_check_seccomp(&target->task, &deadly, error);
    if (result == 0 || result == -ENODATA)
        result = pta_helper_start(&session->helper, target, false, error);
    if (result == 0)
        pta_helper_call(&session->helper, pta_target_symbol(target, "ptagent_detach"), 0, 0, 0);
    return find_cause(session, result, error);
}

static int detach(void *order, struct pta_error *error)
{
    const struct pta_task *task = ((struct order *)order)->task;
    struct session session;
    int result = open_settled(&session, task, error);
    if (result == -ETIMEDOUT) /* one that is stuck at its start can still be told to stop */
        result = 0;
    if (result == 0 && read_state(&session) == PTA_AGENT_IDLE)
        result = pta_fail_without_agent(task->pid, error);
    if (result == 0)
        result = stop_agent(&session, error);
    if (result == 0)
        result = outwait(&session, ~(1U << PTA_AGENT_IDLE), error);
    close_session(&session);
    return result;
}

int pta_detach(const struct pta_task *task, struct pta_error *error)
{
    return pta_hold_confine(detach, &(struct order){ .task = task }, error);
}
