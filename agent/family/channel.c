#include "agent/family/channel.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

#include "agent/family/wire.h"
#include "decode/base/now.h"

#define SMALL_READ 2048

struct header {
    uint32_t size, type;
    uint64_t request;
};

union file_space {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(PTA_MAX_FILES * sizeof(int))];
};

size_t pta_message_begin(struct pta_buffer *out, uint32_t type, uint64_t request)
{
    size_t start = out->size;
    pta_buffer_add(out, &(struct header){ 0, type, request }, sizeof(struct header));
    return start;
}

bool pta_message_end(struct pta_buffer *out, size_t start)
{
    size_t size = out->size - start - sizeof(struct header);
    if (out->failed || size > PTA_MAX_MESSAGE) {
        out->size = start;
        out->failed = false;
        return false;
    }
    memcpy(out->bytes + start, &(uint32_t){ (uint32_t)size }, sizeof(uint32_t));
    return true;
}

bool pta_message_add(struct pta_buffer *out, uint32_t type, uint64_t request, const void *body,
                     size_t size)
{
    size_t start = pta_message_begin(out, type, request);
    if (size)
        pta_buffer_add(out, body, size);
    return pta_message_end(out, start);
}

bool pta_message_add_report(struct pta_buffer *out, const uint32_t types[2], uint64_t request,
                            const struct pta_report *report)
{
    size_t first = out->size, position = 0;
    for (int more = 1; more > 0;) {
        size_t start = pta_message_begin(out, types[position > 0], request);
        more = pta_wire_put_report(out, report, &position);
        if (!pta_message_end(out, start)) {
            out->size = first;
            return false;
        }
    }
    return true;
}

bool pta_messages_append(struct pta_buffer *out, const struct pta_buffer *messages)
{
    pta_buffer_add(out, messages->bytes, messages->size);
    bool failed = out->failed;
    out->failed = false;
    return !failed;
}

static struct pta_reader rest_of(const struct pta_buffer *buffer, size_t used)
{
    return buffer->size ? pta_reader_of(buffer->bytes + used, buffer->size - used)
                        : (struct pta_reader){ 0 };
}

struct pta_reader pta_messages_in(const struct pta_buffer *buffer)
{
    return rest_of(buffer, 0);
}

bool pta_message_take(struct pta_reader *all, struct pta_message *message)
{
    struct pta_reader rest = *all;
    struct header header;
    if (all->at == all->end)
        return false;
    pta_reader_copy(&rest, &header, sizeof header);
    const void *body = pta_reader_take(&rest, header.size);
    if (rest.failed)
        return false;
    *message =
        (struct pta_message){ header.type, header.request, pta_reader_of(body, header.size) };
    *all = rest;
    return true;
}

bool pta_message_copy(const struct pta_message *message, void *to, size_t size)
{
    struct pta_reader body = message->body;
    pta_reader_copy(&body, to, size);
    return !body.failed && body.at == body.end;
}

void pta_channel_open(struct pta_channel *channel, int fd)
{
    channel->fd = fd;
    channel->files[0] = channel->files[1] = -1;
}

void pta_channel_drop_files(struct pta_channel *channel)
{
    for (size_t i = 0; i < PTA_MAX_FILES; i++)
        if (channel->files[i] >= 0)
            close(channel->files[i]);
    channel->files[0] = channel->files[1] = -1;
    channel->takes_files = false;
}

void pta_channel_close(struct pta_channel *channel)
{
    if (channel->fd < 0)
        return;
    pta_channel_drop_files(channel);
    close(channel->fd);
    pta_buffer_free(&channel->in);
    *channel = (struct pta_channel){ .fd = -1, .out = channel->out };
}

void pta_channel_free(struct pta_channel *channel)
{
    pta_channel_close(channel);
    pta_buffer_free(&channel->out);
}

/* An idle connection holds no memory. */
static void drop_front(struct pta_buffer *buffer, size_t size)
{
    if (size == buffer->size)
        pta_buffer_free(buffer);
    else if (size)
        pta_buffer_drop(buffer, size);
}

static int read_more(struct pta_channel *channel, size_t wanted)
{
    union file_space space;
    struct iovec room = { pta_buffer_room(&channel->in, wanted), wanted };
    struct msghdr header = { .msg_iov = &room, .msg_iovlen = 1 };
    if (!room.iov_base)
        return -ENOMEM;
    if (channel->takes_files && channel->files[0] < 0) {
        header.msg_control = &space;
        header.msg_controllen = sizeof space;
    }
    ssize_t size = recvmsg(channel->fd, &header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    if (size < 0 && (errno == EAGAIN || errno == EINTR)) {
        drop_front(&channel->in, 0);
        return 0;
    }
    if (size <= 0)
        return -EPIPE;
    struct cmsghdr *files = CMSG_FIRSTHDR(&header);
    if (files && files->cmsg_type == SCM_RIGHTS)
        memcpy(channel->files, CMSG_DATA(files), files->cmsg_len - CMSG_LEN(0));
    channel->in.size += (size_t)size;
    return 1;
}

int pta_channel_receive(struct pta_channel *channel, size_t limit, struct pta_message *message)
{
    for (;;) {
        struct pta_reader rest = rest_of(&channel->in, channel->taken), peek = rest;
        size_t size = rest.at == rest.end ? 0 : pta_reader_u32(&peek);
        if (size > limit)
            return -EMSGSIZE;
        if (pta_message_take(&rest, message)) {
            channel->taken = (size_t)(rest.at - channel->in.bytes);
            return 1;
        }
        drop_front(&channel->in, channel->taken);
        channel->taken = 0;
        size_t missing = pta_min(pta_since(size, channel->in.size), PTA_PIECE_SIZE);
        int result = read_more(channel, missing + SMALL_READ);
        if (result <= 0)
            return result;
    }
}

bool pta_channel_has_message(const struct pta_channel *channel)
{
    struct pta_reader rest = rest_of(&channel->in, channel->taken);
    struct pta_message message;
    return pta_message_take(&rest, &message);
}

int pta_channel_flush(struct pta_channel *channel)
{
    struct pta_buffer *out = &channel->out;
    if (channel->sent == out->size)
        return 0;
    ssize_t size = send(channel->fd, out->bytes + channel->sent, out->size - channel->sent,
                        MSG_DONTWAIT | MSG_NOSIGNAL);
    if (size < 0)
        return errno == EAGAIN || errno == EINTR ? 0 : -EPIPE;
    struct pta_reader sent = pta_reader_of(out->bytes, channel->sent + (size_t)size);
    struct pta_message message;
    while (pta_message_take(&sent, &message))
        continue;
    channel->sent = (size_t)(sent.end - sent.at);
    drop_front(out, (size_t)(sent.at - out->bytes));
    return 0;
}

int pta_channel_await(struct pta_channel *channel, size_t limit, uint64_t deadline_ns,
                      struct pta_message *message)
{
    int result;
    while ((result = pta_channel_receive(channel, limit, message)) == 0 &&
           pta_now_ns() < deadline_ns)
        poll(&(struct pollfd){ channel->fd, POLLIN, 0 }, 1, pta_ms_until(deadline_ns));
    return result;
}

bool pta_send_first(int fd, uint32_t type, const void *body, size_t size,
                    const int files[PTA_MAX_FILES])
{
    struct header head = { (uint32_t)size, type, 0 };
    struct iovec parts[] = { { &head, sizeof head }, { (void *)body, size } };
    struct msghdr header = { .msg_iov = parts, .msg_iovlen = PTA_COUNT(parts) };
    union file_space space = { 0 };
    size_t count = 0;
    while (files && count < PTA_MAX_FILES && files[count] >= 0)
        count++;
    if (count) {
        header.msg_control = &space;
        header.msg_controllen = CMSG_SPACE(count * sizeof *files);
        space.header.cmsg_len = CMSG_LEN(count * sizeof *files);
        space.header.cmsg_level = SOL_SOCKET;
        space.header.cmsg_type = SCM_RIGHTS;
        memcpy(space.bytes + CMSG_LEN(0), files, count * sizeof *files);
    }
    return sendmsg(fd, &header, MSG_DONTWAIT | MSG_NOSIGNAL) == (ssize_t)(sizeof head + size);
}

struct ucred pta_peer(int fd)
{
    struct ucred peer = { .uid = (uid_t)-1 };
    getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof peer });
    return peer;
}

int pta_ms_until(uint64_t deadline_ns)
{
    if (deadline_ns == UINT64_MAX)
        return -1;
    return (int)((pta_since(deadline_ns, pta_now_ns()) + PTA_MILLISECOND - 1) / PTA_MILLISECOND);
}
