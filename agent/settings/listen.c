#include "agent/settings/listen.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>
#include <sys/un.h>
#include <unistd.h>

#include "decode/base/units.h"

bool pta_absolute_path(const char *path, char *absolute, size_t size)
{
    size_t used = 0;
    if (path[0] != '/') {
        if (!getcwd(absolute, size))
            return false;
        used = strlen(absolute);
    }
    return (size_t)snprintf(absolute + used, size - used, "%s%s", used > 1 ? "/" : "", path) <
           size - used;
}

static bool parse_unix(const char *path, struct pta_listen_address *listen)
{
    struct sockaddr_un *address = (struct sockaddr_un *)&listen->address;
    address->sun_family = AF_UNIX;
    listen->size = sizeof *address;
    path += strncmp(path, "///", 3) == 0 ? 2 : 0;
    return *path && pta_absolute_path(path, address->sun_path, sizeof address->sun_path);
}

static bool parse_host(char *host, uint16_t port, struct pta_listen_address *listen)
{
    size_t length = strlen(host);
    if (host[0] == '[' && host[length - 1] == ']') {
        struct sockaddr_in6 *address = (struct sockaddr_in6 *)&listen->address;
        *address = (struct sockaddr_in6){ .sin6_family = AF_INET6, .sin6_port = htons(port) };
        listen->size = sizeof *address;
        host[length - 1] = '\0';
        return inet_pton(AF_INET6, host + 1, &address->sin6_addr) == 1;
    }
    struct sockaddr_in *address = (struct sockaddr_in *)&listen->address;
    *address = (struct sockaddr_in){ .sin_family = AF_INET, .sin_port = htons(port) };
    listen->size = sizeof *address;
    if (strcasecmp(host, "localhost") == 0)
        address->sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    else if (length && strcmp(host, "*") != 0)
        return inet_pton(AF_INET, host, &address->sin_addr) == 1;
    return true;
}

bool pta_listen_parse(const char *text, struct pta_listen_address *listen)
{
    char host[64] = "localhost";
    *listen = (struct pta_listen_address){ .is_default = !*text };
    if (listen->is_default)
        return parse_host(host, PTA_DEFAULT_PORT, listen);
    if (strncasecmp(text, "unix:", 5) == 0)
        return parse_unix(text + 5, listen);

    text += strncasecmp(text, "http://", 7) == 0 ? 7 : 0;
    const char *colon = strrchr(text, ':'), *port_text = colon ? colon + 1 : text;
    if (colon && snprintf(host, sizeof host, "%.*s", (int)(colon - text), text) >= (int)sizeof host)
        return false;
    size_t digits = strspn(port_text, "0123456789");
    char number[8];
    uint64_t port;
    snprintf(number, sizeof number, "%.*s", (int)digits, port_text);
    return (!port_text[digits] || strcmp(port_text + digits, "/") == 0) &&
           pta_parse_count(number, &port) && port <= UINT16_MAX &&
           parse_host(host, (uint16_t)port, listen);
}

bool pta_listen_is_local(const struct pta_listen_address *listen)
{
    const struct sockaddr_in *v4 = (const struct sockaddr_in *)&listen->address;
    const struct sockaddr_in6 *v6 = (const struct sockaddr_in6 *)&listen->address;
    if (listen->address.ss_family == AF_INET)
        return ntohl(v4->sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
    return listen->address.ss_family == AF_UNIX || IN6_IS_ADDR_LOOPBACK(&v6->sin6_addr);
}

void pta_listen_format(const struct pta_listen_address *listen, char *text, size_t size)
{
    const struct sockaddr_in *v4 = (const struct sockaddr_in *)&listen->address;
    const struct sockaddr_in6 *v6 = (const struct sockaddr_in6 *)&listen->address;
    char host[INET6_ADDRSTRLEN];
    if (listen->address.ss_family == AF_UNIX)
        snprintf(text, size, "unix:%s", ((const struct sockaddr_un *)&listen->address)->sun_path);
    else if (listen->address.ss_family == AF_INET)
        snprintf(text, size, "%s:%u", inet_ntop(AF_INET, &v4->sin_addr, host, sizeof host),
                 ntohs(v4->sin_port));
    else
        snprintf(text, size, "[%s]:%u", inet_ntop(AF_INET6, &v6->sin6_addr, host, sizeof host),
                 ntohs(v6->sin6_port));
}
