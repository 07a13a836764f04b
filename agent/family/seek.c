/* Finds the family's server, or becomes it. Whoever holds the family's door serves; the kernel
 * gives a name to one process at a time, so that needs no further agreement. */
#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "agent/family/door.h"
#include "agent/family/hub.h"
#include "agent/family/listener.h"
#include "decode/base/now.h"

#define REPLY_NS (500 * PTA_MILLISECOND)
#define IDLE_REPLY_NS (30 * PTA_MILLISECOND) /* where nothing suggests kin elsewhere */
#define KIN_GRACE_NS (200 * PTA_MILLISECOND) /* for a dying relative to let go of the address */
#define HEIR_GRACE_NS PTA_SECOND
#define POLITE_ATTEMPTS 8

/* Results besides -errno. */
enum {
    PLACED,
    NOT_HERE,
    STEPPED_DOWN
};

struct search {
    struct pta_family *family;
    uint64_t since_ns; /* when it might first have served */
    unsigned attempt;
    bool is_late; /* a taken address is now a stranger's */
    bool was_given_lead;
    struct pta_error *error;
};

struct pta_listen_address pta_family_address(const struct pta_family *family)
{
    const struct pta_listen_address *setting = &family->link->settings.listen;
    uint16_t port = family->link->birth.port;
    return port ? pta_listener_moved(setting, port) : *setting;
}

static bool should_stop(const struct pta_family *family)
{
    return !family->is_leaving && (family->is_stopping || family->link->stop != PTA_RUN);
}

/* Until `fd`, which may be -1, has input. False if the time ran out or the agent is stopping. */
static bool wait_for(struct pta_family *family, int fd, uint64_t deadline_ns)
{
    struct pollfd sources[] = { { fd, POLLIN, 0 }, { family->mail.wake, POLLIN, 0 } };
    while (!should_stop(family) && pta_now_ns() < deadline_ns) {
        /* Nobody wakes the decode thread through a descriptor. */
        uint64_t look_ns = family->has_thread ? deadline_ns : pta_now_ns() + 10 * PTA_MILLISECOND;
        if (poll(sources, PTA_COUNT(sources), pta_ms_until(pta_min(deadline_ns, look_ns))) <= 0)
            continue;
        if (sources[0].revents)
            return true;
        eventfd_read(family->mail.wake, &(eventfd_t){ 0 });
    }
    return false;
}

bool pta_nap(struct pta_family *family, uint64_t ns)
{
    wait_for(family, -1, pta_now_ns() + ns);
    return !should_stop(family);
}

static void take_place(struct pta_family *family, enum pta_role role, uint16_t port)
{
    struct pta_link *link = family->link;
    family->role = role;
    family->was_placed = true;
    link->birth.port = port;
    link->birth.was_served = true;
    if (link->announce && !family->is_leaving) {
        struct pta_listen_address address = pta_family_address(family);
        char url[PTA_URL_SIZE], line[PTA_URL_SIZE + 16];
        pta_listener_url(&address, url);
        snprintf(line, sizeof line, "ptagent: %s", url);
        link->announce = false;
        link->say(line);
    }
}

static void inherit(struct pta_family *family, const struct pta_welcome *welcome, bool is_trusted)
{
    struct pta_birth *birth = &family->link->birth;
    int *files = family->uplink.files;
    if (!welcome->stepped_down || (family->archive.file < 0 && !family->archive.stowed.size)) {
        pta_archive_hold(&family->archive, files[1]);
        files[1] = -1;
    }
    if (is_trusted && welcome->family) {
        birth->family_id = welcome->family;
        birth->key = welcome->key;
    }
    if (!birth->port || !welcome->stepped_down)
        birth->port = (uint16_t)welcome->port;
}

static int read_reply(struct pta_family *family, const struct pta_message *reply)
{
    struct ucred server = pta_peer(family->uplink.fd);
    bool is_trusted = pta_kin_trusts(&family->kin, server.uid);
    struct pta_welcome welcome;
    if (reply->type == PTA_FULL && is_trusted)
        return -EBUSY;
    if (reply->type != PTA_WELCOME || !pta_message_copy(reply, &welcome, sizeof welcome))
        return NOT_HERE;
    bool is_kin = is_trusted || pta_keys_match(&welcome.key, &family->link->birth.key) ||
                  pta_kin_is_proven(&family->kin, server.pid, NULL, NULL);
    bool joins = is_trusted && !welcome.stepped_down;
    if (is_kin)
        pta_board_follow(&family->board, &family->uplink.files[0],
                         joins ? PTA_FROM_SERVER : PTA_FROM_PREDECESSOR);
    if (!joins && !welcome.stepped_down)
        return NOT_HERE;
    if (is_kin)
        inherit(family, &welcome, is_trusted);
    if (welcome.stepped_down)
        return STEPPED_DOWN;
    pta_channel_drop_files(&family->uplink);
    pta_set_lineage(family, welcome.lineage);
    pta_mail_repeat_gauges(&family->mail);
    take_place(family, PTA_MEMBER, (uint16_t)welcome.port);
    return PLACED;
}

int pta_await_welcome(struct pta_family *family, uint64_t deadline_ns)
{
    struct pta_message reply;
    int result;
    while ((result = pta_channel_receive(&family->uplink, PTA_MAX_MESSAGE, &reply)) == 0)
        if (!wait_for(family, family->uplink.fd, deadline_ns))
            return -ETIMEDOUT;
    result = result < 0 ? -EAGAIN : read_reply(family, &reply);
    if (result != PLACED)
        pta_unfollow(family);
    return result;
}

static bool may_lead(const struct pta_family *family)
{
    return (family->kin.user == 0 || family->kin.user == family->kin.founder) &&
           !family->could_not_lead && (!family->is_leaving || family->wants_lead);
}

static enum pta_intent intent_towards(const struct pta_family *family, bool is_trusted)
{
    if (is_trusted)
        return family->wants_lead ? PTA_TO_LEAD : PTA_TO_JOIN;
    return may_lead(family) ? PTA_TO_LEAD : PTA_TO_WATCH;
}

/* Takes over `fd`. */
static int greet(struct pta_family *family, int fd, bool is_trusted, uint64_t deadline_ns)
{
    const struct pta_birth *birth = &family->link->birth;
    const struct pta_kin *kin = &family->kin;
    struct pta_hello hello;
    memset(&hello, 0, sizeof hello);
    hello.family = birth->family_id;
    hello.member = is_trusted ? family->self : pta_random_id();
    if (!family->could_not_lead)
        hello.counted = pta_board_mark(&family->board);
    hello.key = is_trusted ? birth->key : (struct pta_family_key){ 0 };
    hello.top = kin->top.pid;
    hello.lost_parent = kin->is_orphan ? kin->top.parent : 0;
    hello.orphan_group = pta_kin_orphan_group(kin);
    hello.intent = intent_towards(family, is_trusted);
    hello.is_new = !family->was_placed;
    hello.source = family->source;
    memcpy(hello.program, family->program, sizeof hello.program);
    pta_channel_open(&family->uplink, fd);
    family->uplink.takes_files = true;
    family->role = PTA_JOINING;
    const int files[] = { is_trusted ? family->board.file : -1, -1 };
    pta_send_first(fd, PTA_HELLO, &hello, sizeof hello, files);
    return pta_await_welcome(family, deadline_ns);
}

static int visit_trusted(struct pta_family *family, int fd, bool is_own, uint64_t deadline_ns)
{
    int result = greet(family, fd, true, is_own ? pta_now_ns() + REPLY_NS : deadline_ns);
    if (is_own && result == NOT_HERE) {
        /* It can't prove its kinship, so it starts a family of its own. */
        family->link->birth.family_id = pta_random_id();
        family->has_estranged_kin = true;
        return -EAGAIN;
    }
    if (is_own || result >= 0)
        return result == -ETIMEDOUT ? PLACED : result;
    pta_unfollow(family);
    return result == -EBUSY ? result : NOT_HERE;
}

static int visit_untrusted(struct pta_family *family, int fd, bool is_own, uint64_t deadline_ns)
{
    bool is_proven = pta_kin_is_proven(&family->kin, pta_peer(fd).pid, NULL, NULL);
    family->has_estranged_kin |= is_proven;
    if (may_lead(family) ? !is_own && !is_proven : !is_proven || family->is_leaving) {
        close(fd);
        return NOT_HERE;
    }
    /* A squatter must not be able to use up a relative's time. */
    int result = greet(family, fd, false, is_proven ? pta_now_ns() + REPLY_NS : deadline_ns);
    pta_unfollow(family);
    return result == STEPPED_DOWN ? result : NOT_HERE;
}

static struct pta_door usual_door(const struct pta_family *family)
{
    return (struct pta_door){ family->kin.scope, family->link->birth.family_id, 0 };
}

/* A socket to the door if its holder is of that sort, or -1. */
static int knock(const struct pta_family *family, const struct pta_door *door, bool trusted)
{
    int fd = door->scope == family->kin.scope ? pta_door_knock(door) : -1;
    if (fd < 0 || pta_kin_trusts(&family->kin, pta_peer(fd).uid) == trusted)
        return fd < 0 ? -1 : fd;
    close(fd);
    return -1;
}

static bool is_plain_root(const struct pta_family *family)
{
    return family->kin.top.pid == getpid() && !family->kin.is_orphan && !family->survivors.count;
}

static int visit_all(struct search *search, const pta_doors *doors, bool trusted)
{
    struct pta_family *family = search->family;
    bool is_idle = is_plain_root(family) && !family->was_placed &&
                   pta_listener_may_move(&family->link->settings.listen);
    uint64_t each_ns = is_idle || !trusted ? IDLE_REPLY_NS : REPLY_NS;
    uint64_t end_ns = pta_now_ns() + 2 * each_ns;
    pta_array_each (door, doors) {
        int fd = knock(family, door, trusted), result = NOT_HERE;
        bool is_own = door->family == family->link->birth.family_id;
        uint64_t deadline_ns = pta_min(pta_now_ns() + each_ns, end_ns);
        if (fd >= 0)
            result = (trusted ? visit_trusted : visit_untrusted)(family, fd, is_own, deadline_ns);
        search->was_given_lead |= result == STEPPED_DOWN;
        if (result <= PLACED)
            return result;
    }
    return NOT_HERE;
}

static bool is_among(const struct pta_door *door, const pta_doors *doors)
{
    pta_array_each (other, doors)
        if (memcmp(door, other, sizeof *door) == 0)
            return true;
    return false;
}

/* Two relatives that open different doors at once: at least the later one sees the other's. */
static bool has_new_rival(const struct pta_family *family, const struct pta_door *own,
                          const pta_doors *visited)
{
    pta_doors doors = { 0 };
    int fd = -1;
    pta_doors_list(0, &doors);
    pta_array_each (door, &doors)
        if (fd < 0 && door->scope == own->scope && memcmp(door, own, sizeof *door) != 0 &&
            !is_among(door, visited))
            fd = knock(family, door, true);
    pta_array_free(&doors);
    return fd >= 0 && close(fd) == 0;
}

static int open_door(const struct search *search, const pta_doors *visited)
{
    struct pta_door door = usual_door(search->family);
    int fd = pta_door_open(&door);
    if (fd == -EADDRINUSE) {
        /* A relative was quicker, or a stranger sits on the name. */
        int rival = knock(search->family, &door, true);
        if ((rival >= 0 && close(rival) == 0) || search->attempt < 2)
            return -EAGAIN;
        door.spare = pta_random_id();
        fd = pta_door_open(&door);
    }
    if (fd < 0)
        return pta_fail(search->error, fd == -EAGAIN ? EIO : -fd, "allow the process unix sockets",
                        "can't open the family's socket: %s", pta_errno_text(-fd));
    if (search->attempt >= POLITE_ATTEMPTS || !has_new_rival(search->family, &door, visited))
        return fd;
    close(fd);
    return -EAGAIN;
}

static int open_listener(const struct search *search)
{
    const struct pta_listen_address *setting = &search->family->link->settings.listen;
    struct pta_listen_address *address = &search->family->service.address;
    *address = pta_family_address(search->family);
    int listener = pta_listener_open(address, search->error);
    if (listener != -EADDRINUSE || !search->is_late || !pta_listener_may_move(setting))
        return listener;
    *address = pta_listener_moved(setting, 0);
    return pta_listener_open(address, search->error);
}

static int claim(const struct search *search, const pta_doors *visited)
{
    struct pta_family *family = search->family;
    int door = open_door(search, visited), listener = -1;
    if (door < 0)
        return door;
    if (!family->is_leaving && (listener = open_listener(search)) < 0) {
        close(door);
        return listener;
    }
    /* Relatives that have a server of their own will not come. */
    if (family->has_estranged_kin)
        family->survivors.count = 0;
    /* /status may be asked as soon as the hub is open. */
    if (listener >= 0)
        family->link->birth.port = pta_listener_port(&family->service.address);
    int result = pta_hub_open(family, door, listener, search->error);
    if (result == 0)
        take_place(family, PTA_SERVER, family->link->birth.port);
    return result;
}

static uint64_t grace_ns(const struct pta_family *family)
{
    if (family->link->birth.was_served)
        return HEIR_GRACE_NS;
    return is_plain_root(family) ? 0 : KIN_GRACE_NS;
}

static void find_survivors(struct pta_family *family)
{
    family->survivors.count = 0;
    /* An attached agent's relatives may answer at other addresses, and nothing shows that. */
    if (pta_board_is_in_doubt(&family->board) && !family->is_leaving && !family->link->attached)
        pta_survivors_find(&family->survivors, &family->kin, &family->link->settings.listen);
}

static int try_once(struct search *search)
{
    struct pta_family *family = search->family;
    struct pta_door door = usual_door(family);
    int fd = knock(family, &door, true);
    int result = fd < 0 ? NOT_HERE : visit_trusted(family, fd, true, 0);
    if (result <= PLACED)
        return result;
    search->was_given_lead |= result == STEPPED_DOWN;
    if (!search->was_given_lead && pta_now_ns() < family->claim_after_ns)
        return -EAGAIN;
    find_survivors(family);
    search->is_late = pta_now_ns() >= search->since_ns + grace_ns(family);
    pta_doors doors = { 0 };
    pta_doors_list(0, &doors);
    result = visit_all(search, &doors, true);
    if (result == NOT_HERE)
        result = visit_all(search, &doors, false);
    if (result == NOT_HERE)
        result = should_stop(family) && family->was_placed ? -EAGAIN : claim(search, &doors);
    pta_array_free(&doors);
    return result;
}

int pta_seek(struct pta_family *family, uint64_t deadline_ns, struct pta_error *error)
{
    struct search search = { .family = family,
                             .since_ns = pta_max(pta_now_ns(), family->claim_after_ns),
                             .error = error };
    for (unsigned round = 0;; round++) {
        int result = try_once(&search);
        if (result != -EAGAIN && (result != -EADDRINUSE || search.is_late)) {
            family->could_not_lead |= result < 0 && search.was_given_lead;
            return result;
        }
        search.attempt += pta_now_ns() >= family->claim_after_ns;
        uint64_t pause_ns = PTA_MILLISECOND << pta_min(round, 6);
        if (pta_now_ns() >= deadline_ns || !pta_nap(family, pta_random_id() % pause_ns))
            return -EAGAIN;
    }
}
