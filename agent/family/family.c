/* The life of a process's place in its family, and the family thread. */
#include "agent/family/family.h"

#include <errno.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "agent/core/agent.h"
#include "agent/core/bell.h"
#include "agent/family/door.h"
#include "agent/family/hub.h"
#include "decode/base/now.h"
#include "decode/base/user.h"

#define SEEK_NS (3 * PTA_SECOND)
#define LONGEST_RETRY_NS (30 * PTA_SECOND)
/* Survivors of a server have its counters, so they get the first chance to serve. */
#define NEWCOMER_NS (20 * PTA_MILLISECOND)
/* A master outlives its workers, and its agent starts at about the same time as theirs. */
#define WORKER_NS (300 * PTA_MILLISECOND)

struct pta_family *pta_family_new(struct pta_link *link, struct pta_backend *local)
{
    struct pta_family *family = calloc(1, sizeof *family);
    if (!family)
        return NULL;
    family->local = local;
    family->link = link;
    family->self = pta_random_id();
    family->uplink.fd = -1;
    pta_routes_init(family);
    pta_mail_init(&family->mail);
    pta_board_init(&family->board, &link->birth);
    pta_archive_init(&family->archive, link->settings.memory_bytes / 8);
    pta_kin_find(&family->kin, &link->birth, &link->settings.listen);
    return family;
}

static void note_user(struct pta_family *family)
{
    /* What it gathered for other users must not pass to its new one, or to that user's members. */
    uid_t user = pta_own_user();
    if (user != family->kin.user && user != 0 && user != family->kin.founder)
        pta_archive_hold(&family->archive, -1);
    family->real_user = getuid();
    family->kin.user = user;
}

static void give_up_place(struct pta_family *family, bool will_return)
{
    if (family->role == PTA_SERVER)
        pta_hub_close(family, will_return);
    else
        pta_unfollow(family);
}

static void seek_patiently(struct pta_family *family)
{
    struct pta_error error = { 0 };
    bool is_logged = false;
    for (uint64_t pause_ns = 100 * PTA_MILLISECOND;
         pta_seek(family, pta_now_ns() + SEEK_NS, &error) < 0 && pta_nap(family, pause_ns);
         pause_ns = pta_min(2 * pause_ns, LONGEST_RETRY_NS)) {
        if (error.code && !is_logged)
            pta_core_log(family->link, "not answering for now: %s; %s", error.cause, error.remedy);
        is_logged |= error.code != 0;
    }
}

static void *hold_place(void *argument)
{
    struct pta_family *family = argument;
    while (!family->is_stopping) {
        /* An attached agent isn't paused around a change of user, and its sockets keep the old. */
        if (getuid() != family->real_user) {
            give_up_place(family, true);
            note_user(family);
        }
        uint32_t flush = family->flush;
        bool is_flushing = flush != family->link->flushed && family->role >= PTA_MEMBER;
        int timeout_ms = is_flushing ? 0 : -1;
        if (family->role == PTA_SERVER)
            pta_hub_turn(family, timeout_ms);
        else if (family->role == PTA_MEMBER)
            pta_follow(family, timeout_ms);
        else if (family->role == PTA_JOINING)
            pta_await_welcome(family, UINT64_MAX);
        else
            seek_patiently(family);
        if (is_flushing)
            pta_bell_set(&family->link->flushed, flush);
    }
    return NULL;
}

static int prepare(struct pta_family *family, struct pta_error *error)
{
    struct pta_catalog catalog = { 0 };
    struct pta_report own = { .catalog = &catalog };
    family->local->read_report(family->local, &(struct pta_query){ 0 }, 0, &own, NULL);
    memcpy(family->program, own.origin.program, sizeof family->program);
    family->source = own.origin.source;
    pta_report_clear(&own);
    pta_catalog_free(&catalog);
    note_user(family);
    family->mail.wake = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (family->mail.wake < 0)
        return pta_fail(error, EMFILE, "raise ulimit -n", "no descriptor is left for the agent");
    return 0;
}

/* Whether a failure is final. One process of the family says why; the others keep quiet. */
static bool gives_up(struct pta_family *family, int result, struct pta_error *error)
{
    bool is_root = family->kin.top.pid == getpid();
    if (result == -EAGAIN || result == -EBUSY || family->has_estranged_kin ||
        (family->link->birth.was_served && (!is_root || result == -EADDRINUSE)))
        return false;
    if (!is_root && pta_kin_root_lives(&family->kin) && !family->link->attached)
        error->cause[0] = '\0';
    return true;
}

/* How long it leaves serving to others. */
static uint64_t deference_ns(const struct pta_family *family)
{
    const struct pta_birth *birth = &family->link->birth;
    if (birth->counters || family->kin.top.pid == getpid())
        return 0;
    return birth->first.pid != getpid() && pta_kin_root_lives(&family->kin) ? WORKER_NS
                                                                            : NEWCOMER_NS;
}

int pta_family_start(struct pta_family *family, struct pta_error *error)
{
    int result = prepare(family, error);
    if (result < 0)
        return result;
    family->is_stopping = false;
    family->flush = family->link->flushed;
    family->claim_after_ns = pta_now_ns() + deference_ns(family);
    result = pta_seek(family, pta_now_ns() + PTA_SECOND / 2, error);
    if (result < 0 && gives_up(family, result, error))
        return result;
    family->has_thread = true;
    if (family->link->start_thread(&family->thread, "ptagent-family", hold_place, family) == 0)
        return 0;
    family->has_thread = false;
    return pta_fail(error, EAGAIN, "raise the limit on threads", "can't start the agent's threads");
}

void pta_family_flush(struct pta_family *family, uint32_t number)
{
    family->flush = number;
    pta_mail_wake(&family->mail);
}

void pta_family_stop(struct pta_family *family, enum pta_stop why, const struct pta_report *total,
                     void (*cancel_jobs)(struct pta_backend *local))
{
    bool is_ending = why >= PTA_STOP_EXIT;
    family->is_stopping = true;
    pta_mail_wake(&family->mail);
    if (family->has_thread)
        family->link->join_thread(family->thread);
    family->has_thread = false;
    pta_service_stop(&family->service, family->link);
    cancel_jobs(family->local);
    pta_service_free(&family->service);
    pta_close_lent_traces(family);

    if (is_ending && (family->mail.wake >= 0 || prepare(family, NULL) == 0))
        pta_leave(family, total);
    bool was_server = family->role == PTA_SERVER;
    give_up_place(family, !is_ending);
    pta_questions_free(family);
    pta_board_close_file(&family->board);
    pta_archive_close(&family->archive, !is_ending && (was_server || family->archive.stowed.size));
    if (family->mail.wake >= 0)
        close(family->mail.wake);
    family->mail.wake = -1;
}

bool pta_family_is_serving(const struct pta_family *family)
{
    return family->role == PTA_SERVER;
}

void pta_family_free(struct pta_family *family)
{
    pta_board_unfollow(&family->board);
    pta_archive_close(&family->archive, false);
    pta_channel_free(&family->uplink);
    pta_mail_free(&family->mail);
    free(family);
}
