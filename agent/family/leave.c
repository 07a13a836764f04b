/* A process's end: it hands over what it recorded, and the output file is written. */
#include <string.h>
#include <unistd.h>

#include "agent/family/journal.h"
#include "decode/base/now.h"
#include "decode/model/select.h"
#include "exporters/formats.h"

/* How long a server that is stopped or swamped may hold up the host's exit. */
#define PATIENCE_NS (150 * PTA_MILLISECOND)
#define OUTPUT_PATIENCE_NS (3 * PTA_SECOND)
/* So few deltas are still whole in the archive, and a total would only repeat them. */
#define FEW_DELTAS 8

/* Also makes sure of a place, and takes over if nobody serves. */
static bool deliver(struct pta_family *family)
{
    uint64_t deadline_ns =
        pta_now_ns() + (pta_shares_output(family) ? OUTPUT_PATIENCE_NS : PATIENCE_NS);
    struct pta_error unused;
    while (!pta_is_delivered(family)) {
        if (pta_now_ns() >= deadline_ns)
            return false;
        if (family->role == PTA_SERVER)
            pta_hub_turn(family, 0);
        else if (family->role == PTA_MEMBER)
            pta_follow(family, pta_ms_until(deadline_ns));
        else if (family->role == PTA_JOINING)
            pta_await_welcome(family, deadline_ns);
        else if (pta_seek(family, deadline_ns, &unused) < 0)
            return false;
    }
    return true;
}

static bool deliver_now(struct pta_family *family, struct pta_buffer *out, size_t start)
{
    bool is_posted = pta_message_end(out, start) && pta_mail_post(&family->mail, out, SIZE_MAX);
    pta_buffer_free(out);
    return is_posted && deliver(family);
}

static void hand_over_trace(struct pta_family *family, const struct pta_format *format)
{
    const struct pta_query query = { .limit = format->default_limit,
                                     .instructions = format->needs & PTA_NEEDS_INSTRUCTIONS };
    struct pta_cursor *cursor = NULL;
    if (family->local->open_trace(family->local, &query, &cursor, NULL) < 0)
        return;
    cursor = pta_select(cursor, &query);
    for (bool more = cursor; more;) {
        struct pta_buffer out = { 0 };
        size_t start = pta_message_begin(&out, PTA_LAST_TRACE, 0);
        more = pta_put_trace_piece(&out, cursor) > 0;
        more &= deliver_now(family, &out, start);
    }
    pta_cursor_close(cursor);
}

static void hand_over_recording(struct pta_family *family)
{
    struct pta_buffer file = { 0 }, out = { 0 };
    if (family->local->read_recording(family->local, &(struct pta_query){ 0 }, &file, NULL) >= 0) {
        size_t start = pta_message_begin(&out, PTA_LAST_RECORDING, 0);
        pta_buffer_add(&out, file.bytes, file.size);
        deliver_now(family, &out, start);
    }
    pta_buffer_free(&file);
}

/* All that the archive lacks of this process. */
static void hand_over(struct pta_family *family, const struct pta_report *total)
{
    if (family->lineage && (family->has_gap || family->delta_count > FEW_DELTAS ||
                            (family->stated_lineage && family->stated_lineage != family->lineage)))
        pta_post_total(family, total);
    const struct pta_format *format = pta_format_of_path(family->link->settings.output, NULL);
    if (!deliver(family) || !family->lineage || !pta_shares_output(family) || !format)
        return;
    family->has_handed_over = true;
    if (format->needs & PTA_NEEDS_CURSOR)
        hand_over_trace(family, format);
    if (format->needs & PTA_NEEDS_RECORDING)
        hand_over_recording(family);
}

static void write_output(struct pta_family *family, struct pta_backend *backend)
{
    struct pta_buffer path = { 0 };
    struct pta_error error;
    const char *rest = family->link->settings.output;
    for (const char *mark; (mark = strstr(rest, "%p")); rest = mark + 2)
        pta_buffer_printf(&path, "%.*s%d", (int)(mark - rest), rest, getpid());
    pta_buffer_printf(&path, "%s", rest);
    if ((path.failed ? pta_fail_memory(&error) : pta_export_backend(backend, path.bytes, &error)) <
        0)
        family->link->complain(&error);
    pta_buffer_free(&path);
}

/* False if the server is ending too, and may have written the file without this process's end. */
static bool take_leave(struct pta_family *family)
{
    uint64_t deadline_ns = pta_now_ns() + OUTPUT_PATIENCE_NS;
    family->awaits_farewell = pta_message_add(&family->uplink.out, PTA_FAREWELL, 0, NULL, 0);
    while (family->role == PTA_MEMBER && family->awaits_farewell && pta_now_ns() < deadline_ns)
        pta_follow(family, pta_ms_until(deadline_ns));
    family->awaits_farewell = false;
    return family->role == PTA_MEMBER;
}

static void write_as_server(struct pta_family *family, const struct pta_report *total)
{
    write_output(family, &family->backend);
    if (!pta_journal_bequeath(family) && !family->hub->has_sent_away)
        pta_journal_remove(family);
    else if (!family->has_handed_over)
        hand_over(family, total);
}

/* Their recent samples are with them, and they have yet to find the new server. */
static void await_relatives(struct pta_family *family)
{
    uint64_t deadline_ns = pta_now_ns() + OUTPUT_PATIENCE_NS;
    pta_survivors_find(&family->survivors, &family->kin, &family->link->settings.listen);
    pta_array_each (entry, &family->hub->members)
        if (pta_is_member(*entry))
            pta_survivors_strike(&family->survivors, (*entry)->peer.pid);
    while (family->role == PTA_SERVER && pta_survivors_remain(&family->survivors) &&
           pta_now_ns() < deadline_ns)
        pta_hub_turn(family, pta_ms_until(deadline_ns));
}

/* A server writes the file as it ends, and its heir writes it again with more. The topmost process
 * makes itself the server first, since whoever started it expects the file then. */
static void write_shared_output(struct pta_family *family, const struct pta_report *total)
{
    bool is_top = pta_kin_top_of(getpid(), &family->link->settings.listen) == getpid();
    if (family->role == PTA_MEMBER && pta_is_delivered(family) && (is_top || !take_leave(family))) {
        pta_unfollow(family);
        family->wants_lead = true;
        if (deliver(family) && family->role == PTA_SERVER)
            await_relatives(family);
    }
    if (family->role == PTA_SERVER)
        write_as_server(family, total);
    else if (family->kin.top.pid == getpid())
        write_output(family, family->local);
}

void pta_leave(struct pta_family *family, const struct pta_report *total)
{
    family->is_leaving = true;
    if (!family->was_placed)
        family->claim_after_ns = 0;
    /* Only with a place does it know which archive it feeds, if any. */
    if (family->role == PTA_SERVER)
        pta_hub_turn(family, 0);
    if (family->role >= PTA_MEMBER || deliver(family))
        hand_over(family, total);
    if (pta_shares_output(family))
        write_shared_output(family, total);
    else if (family->link->settings.output[0])
        write_output(family, family->local);
}
