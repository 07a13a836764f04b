#include "agent/family/listener.h"

#include <errno.h>
#include <netinet/in.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#define BACKLOG 512
#define PORT_OFFSET offsetof(struct sockaddr_in, sin_port)

static bool is_stale_file(const struct sockaddr_un *address)
{
    struct stat file;
    if (lstat(address->sun_path, &file) < 0 || !S_ISSOCK(file.st_mode))
        return false;
    int probe = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (probe < 0)
        return false;
    bool refused = connect(probe, (const struct sockaddr *)address, sizeof *address) < 0 &&
                   errno == ECONNREFUSED;
    close(probe);
    return refused;
}

void pta_listener_remove_file(const struct pta_listen_address *address)
{
    const struct sockaddr_un *file = (const struct sockaddr_un *)&address->address;
    if (file->sun_family == AF_UNIX && is_stale_file(file))
        unlink(file->sun_path);
}

static int explain(const struct pta_listen_address *address, int code, struct pta_error *error)
{
    char text[PTA_URL_SIZE];
    const char *remedy = "set PTAGENT_LISTEN to another address";
    if (code == EADDRINUSE)
        remedy = "set PTAGENT_LISTEN to a free address, or unset it to get a free port";
    else if (code == EADDRNOTAVAIL)
        remedy = "set PTAGENT_LISTEN to an address of this machine";
    else if (address->address.ss_family == AF_UNIX)
        remedy = "set PTAGENT_LISTEN to a path in a folder that this user may write to";
    else if (code == EACCES)
        remedy = "set PTAGENT_LISTEN to a port above 1023";
    pta_listen_format(address, text, sizeof text);
    return pta_fail(error, code, remedy, "can't listen on %s: %s", text, pta_errno_text(code));
}

int pta_listener_open(struct pta_listen_address *address, struct pta_error *error)
{
    struct sockaddr *name = (struct sockaddr *)&address->address;
    int on = 1, listener = socket(name->sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (listener < 0)
        return explain(address, errno, error);
    pta_listener_remove_file(address);
    if (setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) < 0 ||
        bind(listener, name, address->size) < 0 || listen(listener, BACKLOG) < 0 ||
        (name->sa_family != AF_UNIX && getsockname(listener, name, &address->size) < 0)) {
        int code = errno;
        close(listener);
        return explain(address, code, error);
    }
    return listener;
}

_Static_assert(PORT_OFFSET == offsetof(struct sockaddr_in6, sin6_port),
               "both kinds of address keep the port in one place");

uint16_t pta_listener_port(const struct pta_listen_address *address)
{
    uint16_t port = 0;
    if (address->address.ss_family != AF_UNIX)
        memcpy(&port, (const char *)&address->address + PORT_OFFSET, sizeof port);
    return port;
}

bool pta_listener_may_move(const struct pta_listen_address *address)
{
    return address->is_default ||
           (address->address.ss_family != AF_UNIX && !pta_listener_port(address));
}

struct pta_listen_address pta_listener_moved(const struct pta_listen_address *address,
                                             uint16_t port)
{
    struct pta_listen_address moved = *address;
    if (pta_listener_may_move(address))
        memcpy((char *)&moved.address + PORT_OFFSET, &port, sizeof port);
    return moved;
}

void pta_listener_url(const struct pta_listen_address *address, char url[PTA_URL_SIZE])
{
    int used =
        snprintf(url, PTA_URL_SIZE, "%s", address->address.ss_family == AF_UNIX ? "" : "http://");
    pta_listen_format(address, url + used, PTA_URL_SIZE - (size_t)used);
}

bool pta_listener_is_sound(struct pta_listen_address *address)
{
    struct sockaddr_un *path = (struct sockaddr_un *)&address->address;
    char text[PTA_URL_SIZE];
    path->sun_path[sizeof path->sun_path - 1] = '\0';
    if (path->sun_family != AF_UNIX && path->sun_family != AF_INET && path->sun_family != AF_INET6)
        return false;
    pta_listen_format(address, text, sizeof text);
    return pta_listen_parse(text, address);
}
