#include "tests/model/tool/descriptor.h"

#include "tests/model/tool/ring.h"
#include "tests/model/tool/valgrind_core.h"

#include <poll.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

static struct sockaddr_un name_of(const struct event *event)
{
    struct sockaddr_un name = { .sun_family = AF_UNIX };
    VG_(sprintf)(name.sun_path + 1, "ptmodel-%lu", event->descriptor.inode);
    return name;
}

static uint64_t socket_inode(int fd)
{
    struct stat status = { 0 };
    KERNEL(fstat, (uint64_t)fd, ADDRESS(&status));
    return S_ISSOCK(status.st_mode) ? status.st_ino : 0;
}

long descriptor_open(struct event *event, bool close_on_exec)
{
    long fd = KERNEL(socket, AF_UNIX, SOCK_DGRAM | (close_on_exec ? SOCK_CLOEXEC : 0));
    if (fd < 0)
        return fd;
    if (fd >= VG_(fd_soft_limit)) {
        KERNEL(close, (uint64_t)fd);
        return -EMFILE;
    }
    event->descriptor.inode = socket_inode((int)fd);
    event->descriptor.opener = process_id;
    struct sockaddr_un name = name_of(event);
    long error = KERNEL(bind, (uint64_t)fd, ADDRESS(&name), sizeof name);
    tl_assert2(error == 0, "cannot name a socket: errno %ld", -error);
    return fd;
}

struct event *descriptor_event(int fd)
{
    uint64_t inode = opened_events && fd >= 0 ? socket_inode(fd) : 0;
    struct event *event = inode ? opened_events : NULL;
    while (event && event->descriptor.inode != inode)
        event = event->next_opened;
    return event;
}

static long reach(const struct event *event, bool wake)
{
    struct sockaddr_un name = name_of(event);
    long fd = KERNEL(socket, AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC);
    if (fd < 0)
        return fd;
    long result = wake ? KERNEL(sendto, (uint64_t)fd, ADDRESS(""), 1, MSG_DONTWAIT, ADDRESS(&name),
                                sizeof name)
                       : KERNEL(connect, (uint64_t)fd, ADDRESS(&name), sizeof name);
    KERNEL(close, (uint64_t)fd);
    return result;
}

void descriptor_check_closed(struct event *event)
{
    if (event->descriptor.inode && !event->closed)
        event->closed = reach(event, false) == -ECONNREFUSED;
    event_release_if_unused(event);
}

void descriptors_find_closed(void)
{
    for (struct event *event = opened_events, *next; event; event = next) {
        next = event->next_opened;
        descriptor_check_closed(event);
    }
}

static bool hung_up(const struct event *event)
{
    return !event->ring || (!event->thread && !event->children);
}

void descriptor_notify(struct event *event)
{
    if (!event->descriptor.watched || event->descriptor.signalled ||
        !(hung_up(event) || event->ring->readable))
        return;
    event->descriptor.signalled = reach(event, true) > 0;
    threads_hurry();
}

/* As in the kernel, reporting a ring as readable clears that state. */
static short take_readiness(struct event *event, int fd)
{
    if (hung_up(event))
        return POLLHUP;
    char byte;
    KERNEL(recvfrom, (uint64_t)fd, ADDRESS(&byte), 1, MSG_DONTWAIT);
    event->descriptor.signalled = false;
    bool readable = event->ring->readable;
    event->ring->readable = false;
    return readable ? POLLIN : 0;
}

static void watch(struct event *event)
{
    event->descriptor.watched = event->descriptor.opener == process_id;
    descriptor_notify(event);
}

void descriptors_before_poll(uint64_t array, uint64_t count)
{
    const struct pollfd *entries = (const struct pollfd *)array;
    if (!opened_events || !client_can_read(array, count * sizeof *entries))
        return;
    for (uint64_t i = 0; i < count; i++) {
        struct event *event = descriptor_event(entries[i].fd);
        if (event)
            watch(event);
    }
}

long descriptors_after_poll(uint64_t array, uint64_t count)
{
    struct pollfd *entries = (struct pollfd *)array;
    long ready = 0;
    for (uint64_t i = 0; i < count; i++) {
        struct event *event = entries[i].revents ? descriptor_event(entries[i].fd) : NULL;
        if (event)
            entries[i].revents = take_readiness(event, entries[i].fd);
        ready += entries[i].revents != 0;
    }
    return ready;
}

void descriptors_after_epoll_ctl(const struct thread *thread, const uint64_t *arguments)
{
    struct event *event = descriptor_event((int)arguments[2]);
    if (!event)
        return;
    event->descriptor.epoll_fd = -1;
    if ((int)arguments[1] == EPOLL_CTL_DEL)
        return;
    event->descriptor.epoll_fd = (int)arguments[0];
    event->descriptor.epoll_table = thread->descriptor_table;
    event->descriptor.epoll_data = ((const struct epoll_event *)arguments[3])->data.u64;
    event->descriptor.fd = (int)arguments[2];
    watch(event);
}

static struct event *registered_as(const struct thread *thread, int epoll_fd, uint64_t data)
{
    for (struct event *event = opened_events; event; event = event->next_opened)
        if (event->descriptor.signalled && !event->closed &&
            event->descriptor.epoll_fd == epoll_fd &&
            event->descriptor.epoll_table == thread->descriptor_table &&
            event->descriptor.epoll_data == data)
            return event;
    return NULL;
}

void descriptors_after_epoll_wait(const struct thread *thread, int epoll_fd, uint64_t array,
                                  long count)
{
    struct epoll_event *entries = (struct epoll_event *)array;
    /* An entry is never dropped, since that would silently use up an EPOLLONESHOT. */
    for (long i = 0; i < count; i++) {
        struct event *event = registered_as(thread, epoll_fd, entries[i].data.u64);
        if (event)
            entries[i].events =
                take_readiness(event, event->descriptor.fd) == POLLHUP ? EPOLLHUP : EPOLLIN;
    }
}
