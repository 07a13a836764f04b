/* What processes report unasked goes into the metrics and the archive. */
#include <errno.h>
#include <signal.h>
#include <unistd.h>

#include "agent/family/journal.h"
#include "agent/family/wire.h"
#include "decode/base/now.h"

/* It may be between two servers, or paused. After an exec the process has another number. */
static bool may_return(const struct pta_record *record, const void *context)
{
    const struct pta_hub *hub = context;
    if (record->pid == getpid())
        return record->member == hub->family->self;
    pta_array_each (entry, &hub->members)
        if (pta_is_member(*entry) && (*entry)->peer.pid == record->pid)
            return (*entry)->id == record->member;
    return record->pid > 0 && (kill(record->pid, 0) == 0 || errno == EPERM);
}

static void count_loss(struct pta_hub *hub, enum pta_total total)
{
    struct pta_report loss = { 0 };
    loss.totals[total] = 1;
    pta_board_absorb(&hub->family->board, &loss, NULL, NULL);
}

static void archive(struct pta_hub *hub, const struct pta_member *member,
                    const struct pta_message *message, const struct pta_report *report)
{
    struct pta_family *family = hub->family;
    const struct pta_record record = { .member = member ? member->id : family->self,
                                       .pid = member ? member->peer.pid : getpid(),
                                       .type = message->type,
                                       .from_tsc = report->from_tsc,
                                       .to_tsc = report->to_tsc };
    if (!member && !family->archive.lineage) {
        family->has_gap = true;
        return;
    }
    if (pta_archive_add(&family->archive, record, message->body) < 0)
        count_loss(hub, PTA_TOTAL_EVICTIONS);
    pta_archive_fit(&family->archive, may_return, hub);
}

static int take_report(struct pta_hub *hub, struct pta_member *member,
                       const struct pta_message *message)
{
    struct pta_catalog catalog = { 0 };
    struct pta_report report = { .catalog = &catalog };
    bool is_delta = message->type == PTA_DELTA;
    int result = pta_wire_get_report(message->body, is_delta ? PTA_REPORT_FUNCTIONS : 0, &report);
    if (result != -EPROTO) {
        if (is_delta)
            pta_board_absorb(&hub->family->board, &report, NULL, NULL);
        if (is_delta && member) {
            member->row.source = report.origin.source;
            member->traced_ns = report.totals[PTA_TOTAL_WINDOWS] ? pta_now_ns() : member->traced_ns;
        }
        archive(hub, member, message, &report);
    }
    pta_report_clear(&report);
    pta_catalog_free(&catalog);
    return result;
}

static int take_readings(struct pta_hub *hub, struct pta_gauge_share *share, struct pta_reader body)
{
    struct pta_readings *readings = malloc(sizeof *readings);
    int result = readings ? pta_wire_get_readings(body, readings) : -ENOMEM;
    if (result == 0)
        pta_board_absorb(&hub->family->board, NULL, readings, share);
    free(readings);
    return result;
}

/* A server that is ending sends the member away to serve next, and to write the output again. */
static bool take_farewell(struct pta_hub *hub, struct pta_member *member)
{
    struct pta_family *family = hub->family;
    if (family->is_leaving) {
        hub->has_sent_away |= member->peer.uid == family->kin.user;
        return false;
    }
    pta_journal_note_left(family, member->peer.pid);
    pta_archive_fit(&family->archive, may_return, hub);
    pta_hub_send(hub, member, PTA_FAREWELL, 0, (struct pta_reader){ 0 });
    return true;
}

bool pta_take_in(struct pta_hub *hub, struct pta_member *member, const struct pta_message *message)
{
    int result = 0;
    switch (message->type) {
    case PTA_DELTA:
    case PTA_TOTAL:
    case PTA_TOTAL_MORE:
        result = take_report(hub, member, message);
        break;
    case PTA_READINGS:
        result = take_readings(hub, member ? &member->share : &hub->family->share, message->body);
        break;
    case PTA_LAST_TRACE:
    case PTA_LAST_RECORDING:
        if (hub->family->link->settings.output[0])
            archive(hub, member, message, &(struct pta_report){ 0 });
        break;
    case PTA_FAREWELL:
        return !member || take_farewell(hub, member);
    default:
        /* A server that has just stepped down may still have had requests to pass on. */
        return message->type > PTA_WAIT;
    }
    if (result == -ENOMEM)
        count_loss(hub, PTA_TOTAL_FAILED_ALLOCATIONS);
    return result != -EPROTO;
}
