#include "agent/cli/attach.h"

#include <errno.h>
#include <jansson.h>
#include <string.h>
#include <unistd.h>

#include "agent/attach/refusal.h"
#include "agent/cli/commands.h"
#include "agent/cli/discover.h"
#include "agent/cli/launch.h"
#include "agent/cli/preflight.h"
#include "agent/cli/target.h"
#include "decode/base/now.h"
#include "decode/base/units.h"
#include "exporters/formats.h"
#include "exporters/http/token.h"

#define RETRY_PATIENCE (3 * PTA_SECOND)
#define ANSWER_PATIENCE (15 * PTA_SECOND)
#define POLL_US 2000

struct job {
    pid_t pid;
    bool verbose;
    struct pta_attach_options options;
    struct pta_recording recording;
    char output[PTA_PATH_SIZE], token[PTA_TOKEN_SIZE];
    pta_ids visited; /* descendants */
};

int pta_parse_pid(const char *text, pid_t *pid, struct pta_error *error)
{
    size_t length;
    const char *digits = pta_trim(text, &length);
    long value = strspn(digits, "0123456789") == length ? strtol(digits, NULL, 10) : 0;
    *pid = (pid_t)value;
    return value > 0 && value <= INT32_MAX
               ? 0
               : pta_fail(error, EINVAL, "give one number, as `ps` or `pidof -s NAME` shows it",
                          "'%.40s' is not a process ID", text);
}

int pta_check_attachable(pid_t pid, struct pta_task *task, struct pta_error *error)
{
    int result = pta_find_live_thread(pid, task, error);
    if (result == 0 && task->pid == getpid())
        return pta_fail(error, ESRCH, "give another process's ID", "process %d is this command",
                        pid);
    if (result < 0 || (result = pta_check_permission(task, error)) < 0)
        return result;
    char name[96];
    snprintf(name, sizeof name, "process %d (%s)", task->pid, task->name);
    return pta_target_check(pta_proc_path(task->tid, "exe").text, name, error);
}

int pta_find_agent(pid_t pid, struct pta_client *agent, struct pta_error *error)
{
    struct pta_task task;
    int result = pta_find_live_thread(pid, &task, error);
    if (result < 0)
        return result;
    *agent = (struct pta_client){ .pid = task.tid, .timeout_ns = ANSWER_PATIENCE };
    if (!pta_may_have_agent(task.tid))
        return pta_fail_without_agent(pid, error);
    if (pta_check_permission(&task, NULL) == 0)
        return pta_read_agent_address(&task, &agent->address, error);
    struct pta_found_agent found = { 0 };
    result = pta_discover(pid, &found, error);
    agent->address = found.address;
    return result;
}

struct pta_cargo *pta_find_cargo(struct pta_error *error)
{
    char library[PATH_MAX];
    struct pta_cargo *cargo = malloc(sizeof *cargo);
    if (!cargo)
        pta_fail_memory(error);
    else if (pta_find_library(library, sizeof library, error) == 0 &&
             pta_cargo_list(cargo, library, error) == 0)
        return cargo;
    free(cargo);
    return NULL;
}

/* Tries again where the process changed under us: it may be starting, or running a new program. */
static int attach_process(struct job *job, pid_t pid, bool *was_running, struct pta_error *error)
{
    struct pta_attach_outcome outcome = { 0 };
    uint64_t start = pta_now_ns();
    int result;
    do {
        struct pta_task task;
        result = pta_check_attachable(pid, &task, error);
        if (result == 0)
            result = pta_attach(&task, &job->options, &outcome, error);
    } while (result == -EAGAIN && pta_now_ns() - start < RETRY_PATIENCE && usleep(POLL_US) == 0);
    *was_running = outcome.was_running;
    if (result < 0 || outcome.was_running)
        return result;
    struct pta_process_facts *process = pta_array_push(&job->recording.attached);
    if (process)
        pta_process_facts(pid, process);
    if (job->verbose)
        fprintf(stderr, "ptagent: attached to %d in %.1f ms; one thread paused for %.3f ms\n", pid,
                (double)(pta_now_ns() - start) / 1e6, (double)outcome.pause_ns / 1e6);
    return result;
}

static bool is_first_visit(struct job *job, pid_t pid)
{
    pta_array_each (visited, &job->visited)
        if (*visited == pid)
            return false;
    pid_t *slot = pta_array_push(&job->visited);
    if (slot)
        *slot = pid;
    return true;
}

/* Its family may have an agent with another address, or be in other namespaces. */
static void say_if_apart(pid_t pid, const struct pta_client *root)
{
    struct pta_client agent;
    if (pta_find_agent(pid, &agent, &(struct pta_error){ 0 }) < 0 ||
        pta_answer_together(&agent, root))
        return;
    char url[PTA_URL_SIZE];
    pta_listener_url(&agent.address, url);
    fprintf(stderr, "ptagent: process %d could not join its family, and answers at ", pid);
    pta_cli_print(stderr, url);
    fputc('\n', stderr);
}

/* A descendant that is refused is reported, and doesn't stand in the way of the others. */
static bool attach_descendants(struct job *job, const struct pta_task *root,
                               const struct pta_client *agent)
{
    pta_ids descendants = { 0 };
    pta_list_descendants(root->pid, &descendants);
    bool is_any_new = false;
    pta_array_each (pid, &descendants) {
        if (!is_first_visit(job, *pid))
            continue;
        struct pta_error error;
        bool was_running;
        job->options.family_root =
            pta_task_shares_namespace(*pid, "pid") == pta_task_shares_namespace(root->pid, "pid")
                ? root->inner_tid
                : 0;
        int result = attach_process(job, *pid, &was_running, &error);
        if (result < 0 && result != -ESRCH)
            pta_cli_fail(&error, 0);
        if (result == 0 && !was_running) {
            is_any_new = true;
            say_if_apart(*pid, agent);
        }
    }
    pta_array_free(&descendants);
    return is_any_new;
}

/* The user can't look at /status, since the agent is about to be detached. */
static int explain_ill_health(const struct pta_client *client, struct pta_error *error)
{
    struct pta_buffer body = { 0 };
    json_t *status =
        pta_client_request(client, "GET", "/status", &body, &(struct pta_error){ 0 }) == 0
            ? json_loadb(body.bytes, body.size, 0, NULL)
            : NULL;
    json_t *reasons = json_object_get(status, "reasons");
    json_t *last = json_array_get(reasons, json_array_size(reasons) - 1);
    const char *source, *cause;
    if (json_unpack(status, "{s:s}", "source", &source) == 0 && strcmp(source, "none") == 0 &&
        json_unpack(last, "{s:s}", "cause", &cause) == 0)
        pta_fail(error, EPROTO, json_string_value(json_object_get(last, "remedy")),
                 "the agent can't record: %s", cause);
    json_decref(status);
    pta_buffer_free(&body);
    return -EPROTO;
}

/* The agent has started by now, but may not have joined its family yet. */
static int await_answer(pid_t pid, struct pta_client *client, struct pta_error *error)
{
    struct pta_buffer body = { 0 };
    uint64_t deadline = pta_now_ns() + ANSWER_PATIENCE;
    int result;
    do {
        if ((result = pta_find_agent(pid, client, error)) == 0 &&
            pta_client_request(client, "GET", "/healthz", &body, error) < 0)
            result = error->code == EPROTO ? explain_ill_health(client, error) : -EAGAIN;
    } while (result == -EAGAIN && pta_now_ns() < deadline && usleep(POLL_US) == 0);
    pta_buffer_free(&body);
    return result;
}

/* Otherwise the agent would refuse a recording only at its end. */
static int find_token(struct job *job, struct pta_client *agent, struct pta_error *error)
{
    const char *path = job->options.settings.token_file;
    if (!job->recording.duration_ns || !job->output[0] || pta_listen_is_local(&agent->address))
        return 0;
    if (!path[0])
        return pta_fail(error, EACCES, "give --token-file",
                        "the agent's address isn't local, so a recording takes its full token");
    agent->token = job->token;
    return pta_token_read(path, job->token, error);
}

/* The command that speaks to the agent as its own user, from inside its namespaces. */
static void print_way_in(pid_t id, bool is_file, const char *curl_arguments)
{
    struct pta_task task = { 0 };
    pta_task_read(id, &task, NULL);
    bool other_network = !is_file && !pta_task_shares_namespace(id, "net");
    bool other_users = !pta_task_shares_namespace(id, "user");
    bool is_nameless =
        other_users && geteuid() == 0 && task.uid != 0 && !pta_task_knows_root(&task);
    if (!other_network && !is_nameless)
        return;
    char flags[64] = "";
    if (is_nameless)
        snprintf(flags, sizeof flags, " -S %u -G %u", task.uid, task.gid);
    else if (other_users && geteuid() != 0)
        snprintf(flags, sizeof flags, " -U --preserve-credentials");
    fprintf(stderr, "ptagent: %s; reach it with: nsenter -t %d -n%s curl ",
            other_network ? "the agent is in other namespaces"
                          : "root is a stranger in the agent's user namespace",
            id, flags);
    pta_cli_print(stderr, curl_arguments);
    fputc('\n', stderr);
}

static void print_url(const struct pta_client *agent)
{
    char url[PTA_URL_SIZE], shown[2 * PTA_URL_SIZE], curl_arguments[3 * PTA_URL_SIZE];
    pta_listener_url(&agent->address, url);
    const char *path = strncmp(url, "unix:", 5) == 0 ? url + 5 : NULL;
    if (path && !pta_sees_our_files(agent->pid))
        snprintf(shown, sizeof shown, "unix:/proc/%d/root%s", agent->pid, path);
    else
        snprintf(shown, sizeof shown, "%s", url);
    pta_cli_print(stdout, shown);
    putchar('\n');
    fflush(stdout);
    if (path)
        snprintf(curl_arguments, sizeof curl_arguments, "--unix-socket %s http://localhost/trace",
                 shown + 5);
    else
        snprintf(curl_arguments, sizeof curl_arguments, "%s/trace", url);
    print_way_in(agent->pid, path != NULL, curl_arguments);
}

static int run_job(struct job *job, struct pta_error *error)
{
    struct pta_task root;
    struct pta_client agent;
    int result = pta_find_live_thread(job->pid, &root, error);
    if (result < 0 || (result = pta_task_read(root.pid, &root, error)) < 0)
        return result;
    if (root.state == 'T') /* an agent that it has could not answer */
        return pta_check_state(&root, error);
    if (job->recording.duration_ns)
        pta_recording_hold_signals();
    bool was_running = pta_find_agent(root.pid, &agent, error) == 0;
    if (!was_running && (result = attach_process(job, root.pid, &was_running, error)) < 0)
        return result;
    if ((result = await_answer(root.pid, &agent, error)) < 0 ||
        (result = find_token(job, &agent, error)) < 0) {
        if (!was_running)
            pta_detach_family(root.pid, &(struct pta_error){ 0 });
        return result;
    }
    /* A second pass finds those that a descendant forked before its turn. */
    if (job->options.follow_forks && attach_descendants(job, &root, &agent))
        attach_descendants(job, &root, &agent);
    print_url(&agent);
    if (!job->recording.duration_ns)
        return 0;
    job->recording.only_pid = job->options.follow_forks ? 0 : root.inner_tid;
    job->recording.is_agent_new = !was_running;
    return pta_record(&job->recording, &agent, root.pid, error);
}

static int print_help(void)
{
    puts("Usage: ptagent attach PID [--children] [--duration TIME [-o FILE]] [SETTINGS]\n\n"
         "Starts the agent in a running process, and prints its URL once it answers.\n\n"
         "  --children           Also its descendants, and those it forks from now on\n"
         "  --duration TIME      Detach after this long, or at Ctrl-C, and write -o FILE\n"
         "  --trust-seccomp      Go ahead although the seccomp filter can't be read\n"
         "  -v, --verbose        Say how long the process was paused\n");
    pta_print_setting_flags(stdout);
    return 0;
}

/* With a duration this command writes the file, and the agent only if the process ends early. */
static int complete_job(struct job *job, const char *pid, const char *duration,
                        struct pta_error *error)
{
    struct pta_settings *settings = &job->options.settings;
    if (!pid)
        return pta_fail(error, EINVAL, "use: ptagent attach PID", "attach takes one process ID");
    if (pta_parse_pid(pid, &job->pid, error) < 0 || pta_settings_load(settings, environ, error) < 0)
        return -EINVAL;
    if (duration && (!pta_parse_duration(duration, PTA_SECOND, &job->recording.duration_ns) ||
                     !job->recording.duration_ns))
        return pta_fail(error, EINVAL, "give a time above 0, such as 10s or 500ms",
                        "--duration %.40s is not valid", duration);
    const char *mark = strstr(settings->output, "%p");
    if (mark)
        snprintf(job->output, sizeof job->output, "%.*s%d%s", (int)(mark - settings->output),
                 settings->output, job->pid, mark + 2);
    else
        snprintf(job->output, sizeof job->output, "%s", settings->output);
    job->recording.path = job->output;
    job->options.output_is_optional = duration;
    if (duration && !pta_format_of_path(settings->output, NULL))
        settings->output[0] = '\0';
    int result = pta_recording_check(&job->recording, error);
    return result < 0 ? result : pta_preflight_format(settings, error);
}

int pta_command_attach(int argc, char **argv)
{
    static const struct option own[] = {
        { "children", no_argument, NULL, 'c' },      { "duration", required_argument, NULL, 'd' },
        { "trust-seccomp", no_argument, NULL, 't' }, { "verbose", no_argument, NULL, 'v' },
        { "help", no_argument, NULL, 'h' },          { 0 },
    };
    struct job job = { 0 };
    const char *duration = NULL;
    for (int flag; (flag = pta_next_flag(argc, argv, "d:vh", own)) != -1;) {
        if (flag == 'h' || flag == '?')
            return flag == 'h' ? print_help() : PTA_EXIT_USAGE;
        job.options.follow_forks |= flag == 'c';
        job.options.trust_seccomp |= flag == 't';
        job.verbose |= flag == 'v';
        duration = flag == 'd' ? optarg : duration;
    }
    struct pta_error error;
    if (complete_job(&job, optind + 1 == argc ? argv[optind] : NULL, duration, &error) < 0)
        return pta_cli_fail(&error, PTA_EXIT_USAGE);
    struct pta_cargo *cargo = pta_find_cargo(&error);
    job.options.cargo = cargo;
    bool is_done = cargo && run_job(&job, &error) == 0;
    free(cargo);
    pta_array_free(&job.visited);
    pta_array_free(&job.recording.attached);
    return is_done ? 0 : pta_cli_fail(&error, EXIT_FAILURE);
}
