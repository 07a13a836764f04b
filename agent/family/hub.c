#include "agent/family/hub.h"

#include <errno.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "agent/family/journal.h"
#include "agent/family/listener.h"
#include "decode/base/now.h"

#define MAX_UNKNOWN 64 /* connections of other users that have yet to say hello */
#define MAX_UNSENT (256 * PTA_KIB)
#define TURN 64 /* messages or connections, before others get their turn */
#define TICK_MS 50
#define HEIR_START_NS PTA_SECOND

static const struct pta_metric processes = {
    "ptagent_processes", "Processes of the family that answer here", PTA_GAUGE, { NULL }
};

static bool watch(struct pta_hub *hub, int operation, int fd, uint32_t events, void *owner)
{
    return epoll_ctl(hub->events, operation, fd, &(struct epoll_event){ events, { owner } }) == 0;
}

static void drop(struct pta_hub *hub, struct pta_member *member)
{
    pta_channel_free(&member->channel);
    pta_board_forget(&hub->family->board, &member->share);
    member->share = (struct pta_gauge_share){ 0 };
    if (hub->heir == member)
        hub->heir = NULL;
}

static void flush(struct pta_hub *hub, struct pta_member *member)
{
    /* One that is gone may have left messages to read, so it is dropped only at their end. */
    if (pta_channel_flush(&member->channel) < 0) {
        pta_buffer_free(&member->channel.out);
        member->channel.sent = 0;
    }
    bool waits = member->channel.out.size;
    if (waits != member->waits_to_send)
        watch(hub, EPOLL_CTL_MOD, member->channel.fd, EPOLLIN | (waits ? EPOLLOUT : 0U), member);
    member->waits_to_send = waits;
}

void pta_hub_send(struct pta_hub *hub, struct pta_member *member, uint32_t type, uint64_t request,
                  struct pta_reader body)
{
    if (member->channel.out.size < MAX_UNSENT)
        pta_message_add(&member->channel.out, type, request, body.at, (size_t)(body.end - body.at));
    flush(hub, member);
}

static bool take(struct pta_hub *hub, struct pta_member *member, const struct pta_message *message)
{
    member->asked_ns = 0;
    if (!member->id)
        return pta_admit(hub, member, message);
    return message->type >= PTA_HEARD ? pta_canvass_hear(hub, member, message)
                                      : pta_take_in(hub, member, message);
}

static void attend(struct pta_hub *hub, struct pta_member *member, size_t turn)
{
    struct pta_channel *channel = &member->channel;
    struct pta_message message;
    int result = 1;
    for (size_t i = 0; channel->fd >= 0 && result > 0 && member != hub->heir &&
                       (i < turn || pta_channel_has_message(channel));
         i++) {
        size_t limit = member->id ? PTA_MAX_MESSAGE : sizeof(struct pta_hello);
        result = pta_channel_receive(channel, limit, &message);
        if (result < 0 || (result > 0 && !take(hub, member, &message)))
            drop(hub, member);
    }
    if (channel->fd >= 0)
        flush(hub, member);
}

void pta_hub_dismiss(struct pta_hub *hub, struct pta_member *member)
{
    /* From here on its messages fail, and it keeps them for the next server. */
    shutdown(member->channel.fd, SHUT_RD);
    attend(hub, member, SIZE_MAX);
    drop(hub, member);
}

/* Strangers can connect, so they must not be able to use up the descriptors. */
static void limit_unknown(struct pta_hub *hub)
{
    size_t count = 0;
    for (size_t i = hub->members.count; i-- > 0;) {
        struct pta_member *member = hub->members.items[i];
        if (!member->id && member->channel.fd >= 0 && ++count > MAX_UNKNOWN &&
            !pta_kin_trusts(&hub->family->kin, member->peer.uid))
            drop(hub, member);
    }
}

static void accept_some(struct pta_hub *hub)
{
    int fd = -1;
    for (int i = 0;
         i < TURN && (fd = accept4(hub->door, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK)) >= 0;
         i++) {
        struct pta_member *member = calloc(1, sizeof *member);
        if (!member || !pta_array_reserve(&hub->members, hub->members.count + 1) ||
            !watch(hub, EPOLL_CTL_ADD, fd, EPOLLIN, member)) {
            free(member);
            close(fd);
            continue;
        }
        hub->members.items[hub->members.count++] = member;
        pta_channel_open(&member->channel, fd);
        member->peer = pta_peer(fd);
        member->channel.takes_files =
            pta_survivors_include(&hub->family->survivors, member->peer.pid);
        attend(hub, member, TURN);
    }
    limit_unknown(hub);
    /* Edge-triggered, or a lack of descriptors would make it spin; this asks for the rest. */
    if (fd >= 0)
        watch(hub, EPOLL_CTL_MOD, hub->door, EPOLLIN | EPOLLET, hub);
}

static void count_processes(struct pta_hub *hub, size_t count)
{
    struct pta_readings *readings = count == hub->counted ? NULL : malloc(sizeof *readings);
    if (!readings)
        return;
    pta_readings_clear(readings);
    pta_readings_add(readings, &processes, NULL, (double)count);
    pta_board_absorb(&hub->family->board, NULL, readings, &hub->share);
    hub->counted = count;
    free(readings);
}

static void sweep(struct pta_hub *hub)
{
    size_t kept = 0, count = 1;
    bool traces = false;
    pta_array_each (entry, &hub->members) {
        struct pta_member *member = *entry;
        if (member->channel.fd < 0) {
            free(member);
            continue;
        }
        hub->members.items[kept++] = member;
        count += member->id != 0;
        traces |= member->row.source == PTA_SOURCE_INTEL_PT;
    }
    hub->members.count = kept;
    hub->family->has_members = count > 1;
    hub->family->has_tracing_members = traces;
    count_processes(hub, count);
}

static void pass_on(struct pta_hub *hub, const struct pta_message *message)
{
    struct pta_reader body = message->body;
    struct pta_request request;
    pta_reader_copy(&body, &request, sizeof request);
    pta_array_each (entry, &hub->members)
        if (pta_is_member(*entry) &&
            (!request.query.pid || request.query.pid == (*entry)->peer.pid) &&
            (message->type != PTA_REFRESH || !pta_is_stalled(*entry)))
            pta_hub_send(hub, *entry, message->type, 0, message->body);
}

static void take_own(struct pta_hub *hub, struct pta_buffer messages)
{
    struct pta_message message;
    for (struct pta_reader rest = pta_messages_in(&messages); pta_message_take(&rest, &message);) {
        if (message.type <= PTA_READINGS)
            pta_take_in(hub, NULL, &message);
        else if (message.type > PTA_WAIT && message.type < PTA_HEARD)
            pass_on(hub, &message);
    }
    pta_buffer_free(&messages);
}

static void read_mail(struct pta_hub *hub)
{
    struct pta_mail *mail = &hub->family->mail;
    /* In this order, a refresh reaches the members before the question that follows it. */
    struct pta_question *question = pta_mail_questions(mail, !hub->is_closing);
    take_own(hub, pta_mail_collect(mail));
    for (struct pta_question *next; question; question = next) {
        next = question->next_open;
        pta_canvass_start(hub, question);
    }
}

static void free_hub(struct pta_family *family)
{
    pta_board_close(&family->board);
    close(family->hub->events);
    pta_array_free(&family->hub->members);
    free(family->hub);
    family->hub = NULL;
}

static int make_hub(struct pta_family *family, int door, struct pta_error *error)
{
    struct pta_hub *hub = family->hub = calloc(1, sizeof *hub);
    if (!hub)
        return pta_fail_memory(error);
    *hub =
        (struct pta_hub){ .family = family, .door = door, .events = epoll_create1(EPOLL_CLOEXEC) };
    family->share = (struct pta_gauge_share){ 0 };
    int result = 0;
    if (!watch(hub, EPOLL_CTL_ADD, door, EPOLLIN | EPOLLET, hub) ||
        !watch(hub, EPOLL_CTL_ADD, family->mail.wake, EPOLLIN, NULL))
        result = pta_fail(error, EMFILE, "raise ulimit -n", "no descriptor is left for the agent");
    else if (pta_board_open(&family->board, family->survivors.count) < 0)
        result = pta_fail_memory(error);
    if (result < 0)
        free_hub(family);
    return result;
}

static int start_service(struct pta_family *family, int listener, struct pta_error *error)
{
    const struct pta_settings *settings = &family->link->settings;
    const struct pta_access_options access = {
        .token_file = settings->token_file,
        .scrape_token_file = settings->scrape_token_file,
        .is_local = pta_listen_is_local(&settings->listen),
        .owner_uid = family->kin.founder,
        .tolerate_tokens =
            family->link->birth.was_served || family->kin.user != family->kin.founder,
    };
    return pta_service_start(&family->service, family->link, listener, &family->backend, &access,
                             error);
}

int pta_hub_open(struct pta_family *family, int door, int listener, struct pta_error *error)
{
    int result = make_hub(family, door, error);
    if (result == 0) {
        pta_load_archive(family, false);
        take_own(family->hub, family->uplink.out);
        family->uplink.out = (struct pta_buffer){ 0 };
        pta_mail_repeat_gauges(&family->mail);
        read_mail(family->hub);
        sweep(family->hub);
        family->role = PTA_SERVER;
        if (listener >= 0 && (result = start_service(family, listener, error)) < 0)
            pta_hub_close(family, false);
        return result;
    }
    if (listener >= 0) {
        close(listener);
        pta_listener_remove_file(&family->service.address);
    }
    close(door);
    return result;
}

void pta_hub_turn(struct pta_family *family, int timeout_ms)
{
    struct pta_hub *hub = family->hub;
    struct epoll_event events[TURN];
    if (!pta_survivors_remain(&family->survivors))
        pta_board_release(&family->board);
    if ((hub->questions || family->survivors.count) && (timeout_ms < 0 || timeout_ms > TICK_MS))
        timeout_ms = TICK_MS;
    int count = epoll_wait(hub->events, events, TURN, timeout_ms);
    for (int i = 0; i < count; i++) {
        if (events[i].data.ptr == hub)
            accept_some(hub);
        else if (events[i].data.ptr)
            attend(hub, events[i].data.ptr, TURN);
        else
            eventfd_read(family->mail.wake, &(eventfd_t){ 0 });
    }
    read_mail(hub);
    pta_canvass_tend(hub);
    sweep(hub);
    if (hub->heir)
        family->claim_after_ns = pta_now_ns() + HEIR_START_NS;
    if (hub->heir || hub->must_reopen)
        pta_hub_close(family, true);
}

void pta_hub_close(struct pta_family *family, bool will_return)
{
    struct pta_hub *hub = family->hub;
    hub->is_closing = true;
    pta_service_stop(&family->service, family->link);
    /* Those at the door need the counters too: one of them may be the next to serve. */
    accept_some(hub);
    read_mail(hub);
    pta_array_each (entry, &hub->members) {
        if (will_return && pta_is_member(*entry))
            pta_hub_send(hub, *entry, PTA_WAIT, 0, (struct pta_reader){ 0 });
        if (*entry != hub->heir && (*entry)->channel.fd >= 0)
            pta_hub_dismiss(hub, *entry);
    }
    pta_canvass_tend(hub);
    close(hub->door);
    if (hub->heir) {
        pta_send_welcome(hub, hub->heir);
        drop(hub, hub->heir);
    }
    sweep(hub);
    free_hub(family);
    family->role = PTA_SEEKING;
}
