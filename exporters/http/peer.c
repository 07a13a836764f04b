#include "exporters/http/peer.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "decode/base/buffer.h"

/* What the kernel gives for every user that this user namespace doesn't map. */
#define OVERFLOW_UID 65534

union address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
    struct sockaddr_storage room;
};

/* An IPv4 address is put in its IPv6 form. */
static void split(const union address *address, uint32_t words[4], uint16_t *port)
{
    const uint32_t mapped[4] = { 0, 0, htonl(0xffff), address->v4.sin_addr.s_addr };
    bool is_v4 = address->any.sa_family == AF_INET;
    memcpy(words, is_v4 ? (const void *)mapped : &address->v6.sin6_addr, sizeof mapped);
    *port = is_v4 ? address->v4.sin_port : address->v6.sin6_port;
}

/* The lookup falls back to a listener, and a socket that its process has closed reads as root's. */
static bool is_open_connection(unsigned long state, unsigned long inode)
{
    return inode && (state == TCP_ESTABLISHED || state == TCP_FIN_WAIT1 || state == TCP_FIN_WAIT2);
}

/* In IPv6 form, this finds IPv4 sockets too. */
static int ask_kernel(const struct inet_diag_sockid *peer, uint32_t *uid)
{
    struct {
        struct nlmsghdr header;
        struct inet_diag_req_v2 body;
    } request = { { sizeof request, SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST, 0, 0 },
                  { AF_INET6, IPPROTO_TCP, 0, 0, ~0U, *peer } };
    struct {
        struct nlmsghdr header;
        struct inet_diag_msg body;
    } reply = { 0 };
    int fd = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_SOCK_DIAG);
    if (fd < 0)
        return -errno;
    struct sockaddr_nl kernel = { .nl_family = AF_NETLINK };
    bool answered = connect(fd, (struct sockaddr *)&kernel, sizeof kernel) == 0 &&
                    send(fd, &request, sizeof request, MSG_NOSIGNAL) == sizeof request &&
                    recv(fd, &reply, sizeof reply, 0) == sizeof reply &&
                    reply.header.nlmsg_type == SOCK_DIAG_BY_FAMILY;
    close(fd);
    if (!answered)
        return -EOPNOTSUPP;
    *uid = reply.body.idiag_uid;
    return is_open_connection(reply.body.idiag_state, reply.body.idiag_inode) ? 0 : -ENOTCONN;
}

/* `fields` starts at the state; then come queues, timer, retransmits, uid, timeout and inode. */
static int parse_entry(char *fields, uint32_t *uid)
{
    unsigned long values[7];
    for (size_t i = 0; i < 7; i++) {
        values[i] = strtoul(fields, &fields, i < 4 ? 16 : 10);
        fields += strcspn(fields, " ");
    }
    *uid = (uint32_t)values[4];
    return is_open_connection(values[0], values[6]) ? 0 : -ENOTCONN;
}

/* A busy server's table has megabytes, so it is read piece by piece. */
static int search_table(const char *path, const char *ends, uint32_t *uid)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC), result = -ENOENT;
    if (fd < 0)
        return -errno;
    char text[4096];
    size_t size = 0;
    for (ssize_t got; result < 0 && (got = read(fd, text + size, sizeof text - size)) > 0;) {
        size += (size_t)got;
        char *last = memrchr(text, '\n', size);
        if (!last)
            continue;
        *last = '\0';
        char *entry = strstr(text, ends);
        if (entry)
            result = parse_entry(entry + strlen(ends), uid);
        size -= (size_t)(last + 1 - text);
        memmove(text, last + 1, size);
    }
    close(fd);
    return result;
}

/* For sandboxes without netlink. */
static int ask_proc(const struct inet_diag_sockid *peer, uint32_t *uid)
{
    const uint32_t *from = peer->idiag_src, *to = peer->idiag_dst;
    unsigned from_port = ntohs(peer->idiag_sport), to_port = ntohs(peer->idiag_dport);
    char ends[96];
    snprintf(ends, sizeof ends, ": %08X:%04X %08X:%04X ", from[3], from_port, to[3], to_port);
    if (!from[0] && !from[1] && from[2] == htonl(0xffff) &&
        search_table("/proc/thread-self/net/tcp", ends, uid) == 0)
        return 0;
    snprintf(ends, sizeof ends, ": %08X%08X%08X%08X:%04X %08X%08X%08X%08X:%04X ", from[0], from[1],
             from[2], from[3], from_port, to[0], to[1], to[2], to[3], to_port);
    return search_table("/proc/thread-self/net/tcp6", ends, uid);
}

static bool maps_every_user(void)
{
    struct pta_buffer map = { 0 };
    bool every = pta_buffer_read_file(&map, "/proc/thread-self/uid_map", 4096) == 0 &&
                 strstr(map.bytes, " 4294967295");
    pta_buffer_free(&map);
    return every;
}

static int find_uid(int fd, uint32_t *uid)
{
    union address near = { .room = { 0 } }, far = near;
    socklen_t near_size = sizeof near, far_size = sizeof far;
    if (getsockname(fd, &near.any, &near_size) != 0 || getpeername(fd, &far.any, &far_size) != 0)
        return -errno;
    if (near.any.sa_family == AF_UNIX) {
        struct ucred credentials;
        socklen_t size = sizeof credentials;
        if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &credentials, &size) != 0)
            return -errno;
        *uid = credentials.uid;
        return 0;
    }
    struct inet_diag_sockid peer = { .idiag_cookie = { INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE } };
    split(&far, peer.idiag_src, &peer.idiag_sport);
    split(&near, peer.idiag_dst, &peer.idiag_dport);
    int result = ask_kernel(&peer, uid);
    return result == 0 || result == -ENOTCONN ? result : ask_proc(&peer, uid);
}

int pta_peer_uid(int fd, uint32_t *uid)
{
    *uid = OVERFLOW_UID;
    int result = find_uid(fd, uid);
    return result == 0 && *uid == OVERFLOW_UID && !maps_every_user() ? -EOVERFLOW : result;
}
