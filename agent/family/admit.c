/* Who is let in at the door, and what it is given. */
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "agent/family/journal.h"

static bool has_member(pid_t pid, const void *context)
{
    const struct pta_hub *hub = context;
    pta_array_each (entry, &hub->members)
        if (pta_is_member(*entry) && (*entry)->peer.pid == pid)
            return true;
    return false;
}

static bool is_under_same_top(const struct pta_hub *hub, pid_t pid)
{
    const struct pta_link *link = hub->family->link;
    pid_t top = pid > 0 ? pta_kin_top_of(pid, &link->settings.listen) : -1;
    return top == getpid() || has_member(top, hub) ||
           (!link->birth.named_root && top == pta_kin_top_of(getpid(), &link->settings.listen));
}

/* A process can't always see its family's root, which may have ended or have been left behind by
 * a daemon; what it saw then, and its ancestors now, count too. */
static bool claims_kinship(const struct pta_hub *hub, pid_t pid, const struct pta_hello *hello)
{
    const struct pta_kin *kin = &hub->family->kin;
    if (hello->family == hub->family->link->birth.family_id || hello->lost_parent == kin->top.pid ||
        pta_journal_names(hub->family, hello->family))
        return true;
    if (kin->is_orphan && kin->top.parent == hello->top)
        return true;
    /* Two that both knew their roots are no orphans of one wrapper. */
    if (hello->orphan_group && (hello->lost_parent || kin->is_orphan) &&
        hello->orphan_group == pta_kin_orphan_group(kin))
        return true;
    return is_under_same_top(hub, pid) || (hello->top != pid && is_under_same_top(hub, hello->top));
}

/* A trusted user could do worse than lie, so its word is enough. */
static bool is_kin(const struct pta_hub *hub, const struct pta_member *member,
                   const struct pta_hello *hello)
{
    const struct pta_family *family = hub->family;
    return pta_keys_match(&hello->key, &family->link->birth.key) ||
           ((pta_kin_trusts(&family->kin, member->peer.uid) ||
             pta_kin_is_proven(&family->kin, member->peer.pid, has_member, hub)) &&
            claims_kinship(hub, member->peer.pid, hello));
}

/* Half of the descriptors stay free for recording and HTTP. */
static bool is_full(const struct pta_hub *hub)
{
    struct rlimit files;
    return getrlimit(RLIMIT_NOFILE, &files) == 0 && hub->members.count > files.rlim_cur / 2;
}

bool pta_send_welcome(struct pta_hub *hub, const struct pta_member *member)
{
    struct pta_family *family = hub->family;
    const struct pta_birth *birth = &family->link->birth;
    if (!family->archive.lineage)
        pta_load_archive(family, true);
    const struct pta_welcome welcome = { .family = birth->family_id,
                                         .lineage = family->archive.lineage,
                                         .key = birth->key,
                                         .port = birth->port,
                                         .stepped_down = member == hub->heir };
    /* The archive has the others' stacks and addresses; the counters are open to local users. */
    bool is_trusted = pta_kin_trusts(&family->kin, member->peer.uid);
    const int files[] = { family->board.file, is_trusted ? family->archive.file : -1 };
    return pta_send_first(member->channel.fd, PTA_WELCOME, &welcome, sizeof welcome, files);
}

/* A member that isn't trusted can still bring the sealed file of a server that was. */
static void take_counters(struct pta_hub *hub, struct pta_member *member)
{
    struct pta_family *family = hub->family;
    int *file = &member->channel.files[0];
    if (pta_board_is_withheld(&family->board) &&
        pta_kin_trusts(&family->kin, pta_board_author(*file)))
        hub->must_reopen |= pta_board_follow(&family->board, file, PTA_FROM_SURVIVOR);
    pta_channel_drop_files(&member->channel);
}

static bool greet(struct pta_hub *hub, struct pta_member *member, const struct pta_hello *hello)
{
    struct pta_family *family = hub->family;
    pta_survivors_strike(&family->survivors, member->peer.pid);
    bool is_stranger = !hello->member || !is_kin(hub, member, hello);
    if (is_stranger || is_full(hub)) {
        pta_send_first(member->channel.fd, is_stranger ? PTA_REFUSED : PTA_FULL, NULL, 0, NULL);
        return false;
    }
    if (hello->intent == PTA_TO_WATCH) {
        pta_send_welcome(hub, member);
        return false;
    }
    if ((hello->intent == PTA_TO_LEAD || pta_board_yields_to(&family->board, hello->counted)) &&
        pta_kin_trusts(&family->kin, member->peer.uid)) {
        /* It needs no reply from a server that is going anyway: the connection's end will do. */
        if (!hub->heir && !hub->is_closing && !family->is_leaving)
            hub->heir = member;
        hub->has_sent_away |= family->is_leaving && member->peer.uid == family->kin.user;
        return true;
    }
    take_counters(hub, member);
    /* What it sent before a pause comes first. */
    pta_array_each (entry, &hub->members)
        if (pta_is_member(*entry) && (*entry)->id == hello->member)
            pta_hub_dismiss(hub, *entry);
    member->id = hello->member;
    member->row = (struct pta_roster_row){ .pid = member->peer.pid,
                                           .user = member->peer.uid,
                                           .source = hello->source % PTA_SOURCE_COUNT };
    memcpy(member->row.program, hello->program, sizeof hello->program - 1);
    if (hello->is_new)
        pta_mail_copy_orders(&family->mail, &member->channel.out);
    return pta_send_welcome(hub, member);
}

static void send_roster(const struct pta_hub *hub, const struct pta_member *asker)
{
    const struct pta_family *family = hub->family;
    bool sees_all = pta_kin_trusts(&family->kin, asker->peer.uid);
    struct pta_listen_address address = pta_family_address(family);
    struct pta_roster_row own = { .pid = getpid(),
                                  .user = family->kin.user,
                                  .source = family->source };
    struct pta_buffer roster = { 0 };
    memcpy(own.program, family->program, sizeof own.program);
    pta_buffer_add(&roster, &address, sizeof address);
    if (sees_all)
        pta_buffer_add(&roster, &own, sizeof own);
    pta_array_each (entry, &hub->members)
        if (pta_is_member(*entry) && (sees_all || (*entry)->peer.uid == asker->peer.uid))
            pta_buffer_add(&roster, &(*entry)->row, sizeof own);
    if (!roster.failed && roster.size > sizeof address && family->service.is_running)
        pta_send_first(asker->channel.fd, PTA_ROSTER, roster.bytes, roster.size, NULL);
    pta_buffer_free(&roster);
}

bool pta_admit(struct pta_hub *hub, struct pta_member *member, const struct pta_message *message)
{
    struct pta_hello hello;
    if (message->type == PTA_WHO)
        send_roster(hub, member);
    return message->type == PTA_HELLO && pta_message_copy(message, &hello, sizeof hello) &&
           greet(hub, member, &hello);
}
