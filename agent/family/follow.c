/* A member's side of the connection to its server. */
#include <errno.h>
#include <poll.h>
#include <sys/eventfd.h>

#include "agent/family/state.h"
#include "decode/base/now.h"

#define RETURN_NS PTA_SECOND

void pta_unfollow(struct pta_family *family)
{
    pta_channel_close(&family->uplink);
    family->role = PTA_SEEKING;
}

static void take(struct pta_family *family, const struct pta_message *message)
{
    struct pta_buffer *out = &family->uplink.out;
    struct pta_error error = { 0 };
    family->awaits_farewell &= message->type != PTA_FAREWELL;
    if (message->type == PTA_WAIT)
        family->claim_after_ns = pta_now_ns() + RETURN_NS;
    if (message->type <= PTA_WAIT || message->type > PTA_NOTE || family->is_leaving)
        return;
    if (message->type == PTA_ORDER || message->type == PTA_NOTE)
        pta_mail_keep_order(&family->mail, message->body);
    if (message->type == PTA_NOTE)
        return;
    bool is_taken = pta_answer_later(family, message);
    if (message->request && is_taken)
        pta_message_add(out, PTA_HEARD, message->request, NULL, 0);
    else if (message->request && pta_fail_memory(&error))
        pta_message_add(out, PTA_FAILED, message->request, &error, sizeof error);
}

/* What is posted stays in the mail, which has a limit, while the server isn't reading. */
static int send_posted(struct pta_family *family)
{
    struct pta_channel *uplink = &family->uplink;
    int result = pta_channel_flush(uplink);
    if (result < 0 || uplink->out.size)
        return result;
    pta_buffer_free(&uplink->out);
    uplink->out = pta_mail_collect(&family->mail);
    return pta_channel_flush(uplink);
}

static int exchange(struct pta_family *family)
{
    struct pta_message message;
    int sent = send_posted(family), result;
    while ((result = pta_channel_receive(&family->uplink, PTA_MAX_MESSAGE, &message)) > 0)
        take(family, &message);
    return sent < 0 || result < 0 ? -EPIPE : send_posted(family);
}

void pta_follow(struct pta_family *family, int timeout_ms)
{
    struct pta_channel *uplink = &family->uplink;
    if (exchange(family) < 0) {
        pta_unfollow(family);
        return;
    }
    /* A process that is ending waits only for room, or for the reply to its farewell. */
    if (family->is_leaving && !uplink->out.size && !family->awaits_farewell)
        return;
    struct pollfd sources[] = { { family->mail.wake, POLLIN, 0 },
                                { uplink->fd, uplink->out.size ? POLLIN | POLLOUT : POLLIN, 0 } };
    if (poll(sources, PTA_COUNT(sources), timeout_ms) > 0 && sources[0].revents)
        eventfd_read(family->mail.wake, &(eventfd_t){ 0 });
}

bool pta_is_delivered(const struct pta_family *family)
{
    return family->role >= PTA_MEMBER && !family->uplink.out.size && !family->mail.posted.size;
}
