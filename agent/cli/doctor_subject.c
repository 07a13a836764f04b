#include "agent/cli/doctor_subject.h"

#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "agent/cli/launch.h"
#include "agent/doctor/workload.h"
#include "agent/family/listener.h"
#include "decode/base/now.h"

#define PATIENCE_SECONDS 60
#define POLL_US 5000

static const char see_above[] = "see any message above, and report it with this output";

/* The user's Intel PT settings stay, with the memory that their buffer needs; the others could hide
 * samples or write files. */
static void set_environment(const struct pta_subject *subject, const char *library,
                            enum pta_source source, bool dense)
{
    char listen[PTA_URL_SIZE];
    pta_listen_format(&subject->agent.address, listen, sizeof listen);
    size_t trace = offsetof(struct pta_settings, trace);
    for (const struct pta_option *option = pta_options; option->variable; option++)
        if (option->offset - trace >= sizeof(struct pta_trace_settings) &&
            option->offset != offsetof(struct pta_settings, memory_bytes))
            unsetenv(option->variable);
    unsetenv("LD_PRELOAD");
    if (source == PTA_SOURCE_NONE)
        return;
    setenv("LD_PRELOAD", library, 1);
    setenv("PTAGENT_SOURCE", pta_source_names[source], 1);
    setenv("PTAGENT_LISTEN", listen, 1);
    if (dense) {
        setenv("PTAGENT_RATE", "999", 1);
        setenv("PTAGENT_CPU_BUDGET", "100%", 1);
    }
}

static int spawn(struct pta_subject *subject, enum pta_source source, bool dense,
                 struct pta_error *error)
{
    char library[PATH_MAX], self[PATH_MAX];
    int ends[2];
    if (pta_find_library(library, sizeof library, error) < 0)
        return -ENOENT;
    if (!realpath("/proc/self/exe", self) ||
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return pta_fail(error, errno, "mount /proc, and check the limit on open files",
                        "can't run this command again: %s", pta_errno_text(errno));
    subject->pid = fork();
    if (subject->pid == 0) {
        set_environment(subject, library, source, dense);
        dup2(ends[1], STDIN_FILENO);
        dup2(ends[1], STDOUT_FILENO);
        execl(self, "ptagent", "doctor", "--" PTA_WORKLOAD_FLAG, NULL);
        _exit(EXIT_FAILURE);
    }
    close(ends[1]);
    struct timeval timeout = { .tv_sec = PATIENCE_SECONDS };
    setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
    subject->answers = fdopen(ends[0], "r");
    if (subject->pid < 0 || !subject->answers)
        return pta_fail(error, errno, "check the limits on processes and memory",
                        "can't start the test program: %s", pta_errno_text(errno));
    return 0;
}

/* 0 if the source records, -ENODEV if the agent says why not, -EAGAIN if it is too early to say. */
static int read_status(const json_t *status, const char *source, struct pta_error *error)
{
    const char *name, *cause, *remedy;
    size_t index;
    json_t *reason;
    json_array_foreach (json_object_get(status, "reasons"), index, reason)
        if (json_unpack(reason, "{ssssss}", "source", &name, "cause", &cause, "remedy", &remedy) ==
                0 &&
            strcmp(name, source) == 0)
            return pta_fail(error, ENODEV, remedy, "%s", cause);
    name = json_string_value(json_object_get(status, "source"));
    return name && strcmp(name, source) == 0 ? 0 : -EAGAIN;
}

static int check_agent_lives(struct pta_subject *subject, struct pta_error *error)
{
    int result = pta_subject_tell(subject, "agent\n", error);
    if (result < 0 || !*subject->answer)
        return result;
    char *remedy = subject->answer;
    const char *cause = strsep(&remedy, "\t");
    return pta_fail(error, ECANCELED, remedy && *remedy ? remedy : see_above,
                    "the agent did not start: %s", cause);
}

static int await_source(struct pta_subject *subject, const char *source, struct pta_error *error)
{
    uint64_t deadline = pta_now_ns() + PATIENCE_SECONDS * PTA_SECOND;
    for (; pta_now_ns() < deadline; usleep(POLL_US)) {
        int result = check_agent_lives(subject, error);
        if (result < 0)
            return result;
        json_t *status = pta_subject_ask(subject, "GET", "/status", error);
        if (!status && error->code == ENETUNREACH)
            return pta_remedy(error, "the test needs loopback: run `ip link set lo up`");
        result = read_status(status, source, error);
        json_decref(status);
        if (result != -EAGAIN)
            return result;
    }
    return pta_fail(error, ETIMEDOUT, see_above, "the agent did not start");
}

int pta_subject_start(struct pta_subject *subject, enum pta_source source, bool dense,
                      struct pta_error *error)
{
    *subject = (struct pta_subject){ .agent.timeout_ns = PATIENCE_SECONDS * PTA_SECOND };
    /* A port that was free a moment ago: unlike a socket file, it needs no folder to write in. */
    pta_listen_parse("127.0.0.1:0", &subject->agent.address);
    int result = pta_listener_open(&subject->agent.address, error);
    if (result < 0)
        return result;
    close(result);
    result = spawn(subject, source, dense, error);
    if (result < 0 || source == PTA_SOURCE_NONE)
        return result;
    return await_source(subject, pta_source_names[source], error);
}

int pta_subject_tell(struct pta_subject *subject, const char *line, struct pta_error *error)
{
    ssize_t length = send(fileno(subject->answers), line, strlen(line), MSG_NOSIGNAL);
    if (length > 0)
        length = getline(&subject->answer, &subject->answer_capacity, subject->answers);
    if (length <= 0)
        return pta_fail(error, EPIPE, see_above, "the test program ended or hung");
    subject->answer[length - 1] = '\0';
    return 0;
}

json_t *pta_subject_ask(const struct pta_subject *subject, const char *method, const char *target,
                        struct pta_error *error)
{
    struct pta_buffer body = { 0 };
    json_t *answer = NULL;
    if (pta_client_request(&subject->agent, method, target, &body, error) == 0 &&
        !(answer = json_loadb(body.bytes, body.size, 0, NULL)))
        pta_fail(error, EPROTO, see_above, "the answer to %s is not JSON", target);
    pta_buffer_free(&body);
    return answer;
}

void pta_subject_stop(struct pta_subject *subject)
{
    if (subject->answers)
        fclose(subject->answers);
    if (subject->pid > 0) {
        kill(subject->pid, SIGKILL);
        waitpid(subject->pid, NULL, 0);
    }
    free(subject->answer);
    *subject = (struct pta_subject){ 0 };
}
