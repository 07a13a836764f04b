#include "agent/cli/client.h"

#include <errno.h>
#include <fcntl.h>
#include <jansson.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include "agent/attach/process.h"
#include "decode/base/util.h"

#define MAX_ANSWER (8192 * PTA_MIB)

/* Without privilege, the way into a network namespace is through the user namespace that owns it.
 * Root has no name in a foreign user namespace, so it speaks as the process's own user. */
static int enter_namespaces(pid_t pid)
{
    struct pta_task task;
    if (pta_task_read(pid, &task, NULL) < 0)
        return -ESRCH;
    bool other_users = !pta_task_shares_namespace(pid, "user");
    int users = open(pta_proc_path(pid, "ns/user").text, O_RDONLY | O_CLOEXEC);
    int network = open(pta_proc_path(pid, "ns/net").text, O_RDONLY | O_CLOEXEC);
    bool entered = pta_task_shares_namespace(pid, "net") || setns(network, CLONE_NEWNET) == 0;
    if (entered && other_users && geteuid() == 0)
        entered = setresuid(task.uid, task.uid, task.uid) == 0;
    else if (!entered && other_users)
        entered = setns(users, CLONE_NEWUSER) == 0 && setns(network, CLONE_NEWNET) == 0;
    int result = entered ? 0 : -errno;
    close(users);
    close(network);
    return result;
}

static int connect_here(const struct pta_listen_address *address, int type, uint64_t timeout_ns)
{
    int fd = socket(address->address.ss_family, type | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -errno;
    struct timeval timeout = { (time_t)(timeout_ns / PTA_SECOND),
                               (suseconds_t)(timeout_ns % PTA_SECOND / PTA_MICROSECOND) };
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
    if (connect(fd, (const struct sockaddr *)&address->address, address->size) == 0)
        return fd;
    int code = errno;
    close(fd);
    return -code;
}

/* There is no way back out of a user namespace, so a child that shares our descriptors goes in. */
static int connect_inside(const struct pta_client *client, const struct pta_listen_address *address,
                          int type)
{
    int slot = open("/", O_PATH | O_CLOEXEC);
    if (slot < 0)
        return -errno;
    pid_t child = (pid_t)syscall(SYS_clone, CLONE_FILES, NULL, NULL, NULL, 0);
    if (child == 0) {
        int fd = enter_namespaces(client->pid);
        if (fd == 0)
            fd = connect_here(address, type, client->timeout_ns);
        if (fd >= 0 && dup3(fd, slot, O_CLOEXEC) == slot)
            fd = close(fd);
        _exit(-fd);
    }
    int status = 0, code = child < 0 ? errno : EIO;
    if (child > 0 && TEMP_FAILURE_RETRY(waitpid(child, &status, __WALL)) > 0 && WIFEXITED(status))
        code = WEXITSTATUS(status);
    if (code)
        close(slot);
    return code ? -code : slot;
}

/* Redirects a socket's path to the process's own files. Returns a descriptor to close, or -1. */
static int reach_path(pid_t pid, struct pta_listen_address *address)
{
    struct sockaddr_un *local = (struct sockaddr_un *)&address->address;
    if (!pid || local->sun_family != AF_UNIX || !local->sun_path[0])
        return -1;
    int fd = open(pta_proc_path(pid, "root%s", local->sun_path).text, O_PATH | O_CLOEXEC);
    if (fd >= 0) {
        snprintf(local->sun_path, sizeof local->sun_path, "/proc/self/fd/%d", fd);
        address->size = sizeof *local;
    }
    return fd;
}

int pta_client_connect(const struct pta_client *client, int type, struct pta_error *error)
{
    struct pta_listen_address address = client->address;
    int path = reach_path(client->pid, &address);
    bool is_here = !client->pid || (pta_task_shares_namespace(client->pid, "net") &&
                                    pta_task_shares_namespace(client->pid, "user"));
    int fd = is_here ? connect_here(&address, type, client->timeout_ns)
                     : connect_inside(client, &address, type);
    if (path >= 0)
        close(path);
    if (fd >= 0)
        return fd;
    char text[160];
    pta_listen_format(&client->address, text, sizeof text);
    return pta_fail(error, -fd,
                    fd == -EPERM || fd == -EACCES ? "run this as root or as the process's user"
                                                  : "`ptagent ps` lists the running agents",
                    "can't reach the agent at %s: %s", text, pta_errno_text(-fd));
}

/* Joins the chunks at `from` into the start of the buffer. False if the last one is missing. */
static bool join_chunks(struct pta_buffer *answer, char *from)
{
    const char *end = answer->bytes + answer->size;
    for (answer->size = 0;;) {
        char *digits_end;
        size_t size = strtoul(from, &digits_end, 16);
        if (digits_end == from || strncmp(digits_end, "\r\n", 2) != 0)
            return false;
        from = digits_end + 2;
        if (size == 0)
            return true;
        if (size > pta_since((size_t)(end - from), 2))
            return false;
        memmove(answer->bytes + answer->size, from, size);
        answer->size += size;
        from += size + 2;
    }
}

/* Leaves only the body. Returns the status, or 0 for an answer that is cut short or isn't HTTP. */
static long take_body(struct pta_buffer *answer)
{
    char *blank = strstr(answer->bytes, "\r\n\r\n");
    if (!blank || strncmp(answer->bytes, "HTTP/1.1 ", 9) != 0)
        return 0;
    *blank = '\0';
    long status = strtol(answer->bytes + 9, NULL, 10);
    const char *length = strcasestr(answer->bytes, "\nContent-Length:");
    size_t promised = length ? strtoul(strchr(length, ':') + 1, NULL, 10) : 0;
    if (!strcasestr(answer->bytes, "\nTransfer-Encoding: chunked"))
        pta_buffer_drop(answer, (size_t)(blank + 4 - answer->bytes));
    else if (!join_chunks(answer, blank + 4))
        return 0;
    answer->bytes[answer->size] = '\0';
    return answer->size >= promised ? status : 0;
}

static int explain_status(long status, const struct pta_buffer *body, struct pta_error *error)
{
    const char *cause = "no reason given", *remedy = NULL;
    json_t *answer = json_loadb(body->bytes, body->size, 0, NULL);
    json_unpack(answer, "{s:s, s?s}", "error", &cause, "remedy", &remedy);
    int result = pta_fail(error, status == 401 || status == 403 ? EACCES : EPROTO, remedy,
                          "the agent answered %ld: %s", status, cause);
    json_decref(answer);
    return result;
}

int pta_client_request(const struct pta_client *client, const char *method, const char *target,
                       struct pta_buffer *body, struct pta_error *error)
{
    int fd = pta_client_connect(client, SOCK_STREAM, error);
    if (fd < 0)
        return fd;
    body->size = 0;
    pta_buffer_printf(body, "%s %s HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n", method,
                      target);
    if (client->token)
        pta_buffer_printf(body, "Authorization: Bearer %s\r\n", client->token);
    pta_buffer_text(body, "Content-Length: 0\r\n\r\n");
    int result = send(fd, body->bytes, body->size, MSG_NOSIGNAL) < 0 ? -errno : 0;
    body->size = 0;
    if (result == 0)
        result = pta_buffer_read(body, fd, MAX_ANSWER);
    close(fd);

    long status = result < 0 ? 0 : take_body(body);
    if (status == 0)
        return pta_fail(error, result < 0 ? -result : ECONNRESET,
                        "check that the process is still running",
                        "the agent gave no whole answer to %s %s", method, target);
    return status / 100 == 2 ? 0 : explain_status(status, body, error);
}
