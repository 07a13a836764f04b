/* The loop accepts connections itself, so that at the limit a newcomer pushes out the idlest
 * client, where libmicrohttpd would stop accepting. */
#include "exporters/http/server.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <unistd.h>

#include "decode/base/now.h"
#include "exporters/http/answer.h"
#include "exporters/http/request.h"

#define MAX_CLIENTS 256
#define CLIENT_MEMORY ((size_t)24 * 1024) /* which bounds a request's headers */
#define IDLE_SECONDS 20
/* Time for a new client to send its request before it may be pushed out. */
#define GRACE_NS (250 * PTA_MILLISECOND)
#define RETRY_NS (20 * PTA_MILLISECOND)

static void note_connection(void *context, struct MHD_Connection *connection, void **state,
                            enum MHD_ConnectionNotificationCode code)
{
    struct pta_server *server = context;
    struct pta_client *client = *state;
    if (code == MHD_CONNECTION_NOTIFY_STARTED) {
        int fd = MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
        if (!(*state = client = malloc(sizeof *client))) {
            shutdown(fd, SHUT_RDWR);
            return;
        }
        *client = (struct pta_client){
            .server = server, .connection = connection, .fd = fd, .since_ns = pta_now_ns()
        };
        LIST_INSERT_HEAD(&server->clients, client, link);
        server->client_count++;
    } else if (client) {
        LIST_REMOVE(client, link);
        server->client_count--;
        server->accept_after_ns = 0;
        free(client);
        *state = NULL;
    }
}

/* Clients leave most descriptors to the agent's perf events. */
static unsigned client_limit(void)
{
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) != 0)
        return MAX_CLIENTS;
    return (unsigned)pta_max(pta_min(files.rlim_cur / 4, MAX_CLIENTS), 4);
}

static int start(struct pta_server *server, struct pta_error *error)
{
    server->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (server->wake_fd >= 0 &&
        fcntl(server->listener, F_SETFL, fcntl(server->listener, F_GETFL) | O_NONBLOCK) == 0)
        server->daemon = MHD_start_daemon(
            MHD_USE_EPOLL | MHD_USE_NO_LISTEN_SOCKET | MHD_ALLOW_SUSPEND_RESUME, 0, NULL, NULL,
            pta_request_handle, NULL, MHD_OPTION_NOTIFY_COMPLETED, pta_request_end, NULL,
            MHD_OPTION_NOTIFY_CONNECTION, note_connection, server, MHD_OPTION_CONNECTION_LIMIT,
            2 * MAX_CLIENTS, MHD_OPTION_CONNECTION_MEMORY_LIMIT, CLIENT_MEMORY,
            MHD_OPTION_CONNECTION_TIMEOUT, IDLE_SECONDS, MHD_OPTION_END);
    if (server->daemon)
        return 0;
    int code = errno ? errno : EIO;
    return pta_fail(error, code, "raise ulimit -n or PTAGENT_MEMORY",
                    "can't start the HTTP server: %s", pta_errno_text(code));
}

struct pta_server *pta_server_new(int listener, struct pta_backend *backend,
                                  const struct pta_access_options *access, struct pta_error *error)
{
    struct pta_server *server = calloc(1, sizeof *server);
    if (!server) {
        pta_fail_memory(error);
        return NULL;
    }
    server->backend = backend;
    server->listener = listener;
    server->wake_fd = -1;
    server->client_limit = client_limit();
    if (pta_access_init(&server->access, listener, access, error) < 0 || start(server, error) < 0) {
        pta_server_free(server);
        return NULL;
    }
    return server;
}

/* The lowest is pushed out first. */
static unsigned worth_of(const struct pta_client *client)
{
    if (!client->answer || pta_client_has_hung_up(client))
        return 0;
    return client->route->kind == PTA_ROUTE_COMING ? 2 : 1;
}

static void push_out_one(struct pta_server *server, uint64_t now)
{
    struct pta_client *client, *least = NULL;
    unsigned least_worth = 0;
    LIST_FOREACH (client, &server->clients, link) {
        if (client->dismissed)
            return;
        unsigned worth = worth_of(client);
        /* With idle clients about, it is better to wait for their grace to end. */
        if (!least || worth < least_worth ||
            (worth == least_worth && client->since_ns < least->since_ns)) {
            least = client;
            least_worth = worth;
        }
    }
    if (least && pta_since(now, least->since_ns) >= GRACE_NS)
        pta_client_dismiss(least);
}

static void accept_client(struct pta_server *server)
{
    if (server->client_count < server->client_limit) {
        struct sockaddr_storage address;
        socklen_t size = sizeof address;
        int fd = accept4(server->listener, (struct sockaddr *)&address, &size,
                         SOCK_CLOEXEC | SOCK_NONBLOCK);
        /* Another process may share the listener, and have taken the client. */
        if (fd < 0 ? errno == EAGAIN || errno == ECONNABORTED
                   : MHD_add_connection(server->daemon, fd, (struct sockaddr *)&address, size))
            return;
    }
    uint64_t now = pta_now_ns();
    push_out_one(server, now);
    server->accept_after_ns = now + RETRY_NS;
}

/* For poll: -1 if there is nothing to wait for. */
static int timeout_ms(struct pta_server *server, uint64_t limit_ns)
{
    uint64_t ms = server->has_resumed ? 0 : limit_ns / PTA_MILLISECOND;
    MHD_UNSIGNED_LONG_LONG daemon_ms;
    if (MHD_get_timeout(server->daemon, &daemon_ms) == MHD_YES)
        ms = pta_min(ms, daemon_ms);
    return ms > INT32_MAX ? -1 : (int)ms;
}

static void close_connections(struct pta_server *server)
{
    struct pta_client *client;
    LIST_FOREACH (client, &server->clients, link)
        pta_client_dismiss(client);
    if (server->daemon)
        MHD_stop_daemon(server->daemon);
    server->daemon = NULL;
}

void pta_server_run(struct pta_server *server)
{
    int events_fd = MHD_get_daemon_info(server->daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd;
    while (!atomic_load(&server->stopping)) {
        uint64_t limit_ns = pta_answers_tend(server);
        bool accepting = pta_now_ns() >= server->accept_after_ns;
        struct pollfd sources[] = { { server->wake_fd, POLLIN, 0 },
                                    { accepting ? server->listener : -1, POLLIN, 0 },
                                    { events_fd, POLLIN, 0 } };
        poll(sources, PTA_COUNT(sources), timeout_ms(server, accepting ? limit_ns : RETRY_NS));
        if (sources[0].revents) {
            eventfd_read(server->wake_fd, &(eventfd_t){ 0 });
            pta_answers_tend(server);
        }
        if (sources[1].revents)
            accept_client(server);
        server->has_resumed = false;
        MHD_run(server->daemon);
    }
    close_connections(server);
}

void pta_server_stop(struct pta_server *server)
{
    atomic_store(&server->stopping, true);
    eventfd_write(server->wake_fd, 1);
}

bool pta_server_is_idle(const struct pta_server *server)
{
    return !server->answers;
}

void pta_server_free(struct pta_server *server)
{
    if (!server)
        return;
    close_connections(server);
    pta_answers_free(server);
    if (server->wake_fd >= 0)
        close(server->wake_fd);
    free(server);
}
