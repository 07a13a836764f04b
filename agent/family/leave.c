/* A process's end: it hands over what it recorded, and the output file is written. */
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "agent/family/hub.h"
#include "decode/base/now.h"
#include "decode/model/select.h"
#include "exporters/formats.h"

/* How long a server that is stopped or swamped may hold up the host's exit. */
#define PATIENCE_NS (150 * PTA_MILLISECOND)
#define OUTPUT_PATIENCE_NS (3 * PTA_SECOND)
/* So few deltas are still whole in the archive, and a total would only repeat them. */
#define FEW_DELTAS 8

static bool shares_output(const struct pta_family *family)
{
    const char *output = family->link->settings.output;
    return *output && !strstr(output, "%p");
}

bool pta_journal_path(const struct pta_family *family, char *path, size_t size)
{
    const char *output = family->link->settings.output, *name = strrchr(output, '/');
    return shares_output(family) && name &&
           (size_t)snprintf(path, size, "%.*s/.%s.%" PRIx64, (int)(name - output), output, name + 1,
                            family->link->birth.family_id) < size;
}

/* Also makes sure of a place, and takes over if nobody serves. */
static bool deliver(struct pta_family *family)
{
    uint64_t deadline_ns =
        pta_now_ns() + (shares_output(family) ? OUTPUT_PATIENCE_NS : PATIENCE_NS);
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

/* A server writes the file as it ends, and its heir writes it again with more. The topmost process
 * makes itself the server first, since whoever started it expects the file then. */
static void write_shared_output(struct pta_family *family, bool is_delivered)
{
    const struct pta_settings *settings = &family->link->settings;
    const struct pta_format *format = pta_format_of_path(settings->output, NULL);
    if (is_delivered && format && family->lineage && format->needs & PTA_NEEDS_CURSOR)
        hand_over_trace(family, format);
    if (is_delivered && format && family->lineage && format->needs & PTA_NEEDS_RECORDING)
        hand_over_recording(family);
    bool is_top = pta_kin_top_of(getpid(), &settings->listen) == getpid();
    if (is_delivered && family->role == PTA_MEMBER && is_top) {
        pta_unfollow(family);
        family->wants_lead = true;
        deliver(family);
    }
    if (family->role == PTA_SERVER)
        write_output(family, &family->backend);
    else if (family->kin.top.pid == getpid() && !is_delivered)
        write_output(family, family->local);

    char journal[PATH_MAX];
    if ((family->kin.top.pid == getpid() || !pta_kin_root_lives(&family->kin)) &&
        pta_journal_path(family, journal, sizeof journal))
        unlink(journal);
}

void pta_leave(struct pta_family *family, const struct pta_report *total)
{
    family->is_leaving = true;
    if (family->role == PTA_SERVER)
        pta_hub_turn(family, 0);
    if (family->lineage && (family->has_gap || family->delta_count > FEW_DELTAS ||
                            (family->stated_lineage && family->stated_lineage != family->lineage)))
        pta_post_total(family, total);
    bool is_delivered = deliver(family);
    if (shares_output(family))
        write_shared_output(family, is_delivered);
    else if (family->link->settings.output[0])
        write_output(family, family->local);
}
