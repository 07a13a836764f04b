/* This process's own reports, on their way to the metrics and the archive. */
#include <string.h>

#include "agent/family/state.h"
#include "agent/family/wire.h"

/* What may wait for a server that is stopped or gone. */
static size_t backlog_limit(const struct pta_family *family)
{
    return family->link->settings.memory_bytes / 32;
}

void pta_post_total(struct pta_family *family, const struct pta_report *total)
{
    static const uint32_t types[] = { PTA_TOTAL, PTA_TOTAL_MORE };
    struct pta_buffer out = { 0 };
    family->has_gap = false;
    if (!pta_message_add_report(&out, types, 0, total) ||
        !pta_mail_post(&family->mail, &out, backlog_limit(family)))
        family->has_gap = true;
    pta_buffer_free(&out);
}

/* An archive that lacks part of this process's history gets all of it, in case it is killed. */
static void restate(struct pta_family *family)
{
    uint64_t lineage = family->lineage, stated = family->stated_lineage;
    if (!lineage)
        return;
    family->stated_lineage = lineage;
    if (stated && stated != lineage)
        family->has_gap = true;
    if (!family->has_gap)
        return;
    struct pta_catalog catalog = { 0 };
    struct pta_report total = { .catalog = &catalog };
    if (family->local->read_report(family->local, &(struct pta_query){ 0 }, PTA_REPORT_ALL, &total,
                                   NULL) >= 0)
        pta_post_total(family, &total);
    pta_report_clear(&total);
    pta_catalog_free(&catalog);
}

static void run_restating(struct pta_job *job, bool cancelled)
{
    struct pta_family *family =
        (struct pta_family *)((char *)job - offsetof(struct pta_family, restating));
    family->is_restating = false;
    if (!cancelled)
        restate(family);
}

void pta_set_lineage(struct pta_family *family, uint64_t lineage)
{
    if (atomic_exchange(&family->lineage, lineage) != lineage && lineage && !family->is_stopping &&
        !atomic_exchange(&family->is_restating, true)) {
        family->restating = (struct pta_job){ .run = run_restating };
        family->local->submit(family->local, &family->restating);
    }
}

/* If it can't be posted, its totals go with the next one. */
static bool post_delta(struct pta_family *family, struct pta_report delta,
                       const struct pta_readings *readings)
{
    static const uint32_t types[] = { PTA_DELTA, PTA_DELTA };
    struct pta_buffer out = { 0 };
    for (size_t i = 0; i < PTA_TOTAL_COUNT; i++)
        delta.totals[i] = family->unsent[i] += delta.totals[i];
    size_t start = pta_message_begin(&out, PTA_READINGS, 0);
    pta_wire_put_readings(&out, readings->durations, readings->duration_count, readings->series,
                          readings->series_count);
    bool is_posted = pta_message_end(&out, start) &&
                     pta_message_add_report(&out, types, 0, &delta) &&
                     pta_mail_post(&family->mail, &out, backlog_limit(family));
    pta_buffer_free(&out);
    if (is_posted)
        memset(family->unsent, 0, sizeof family->unsent);
    else
        family->unsent[PTA_TOTAL_EVICTIONS]++;
    return is_posted;
}

void pta_family_publish(struct pta_family *family, const struct pta_report *delta,
                        const struct pta_readings *readings)
{
    family->source = delta->origin.source;
    family->delta_count++;
    pta_mail_note_gauges(&family->mail, readings);
    /* A process on its own encodes nothing and wakes no thread. */
    bool is_alone = !family->lineage && !family->unsent[PTA_TOTAL_EVICTIONS] &&
                    pta_board_absorb(&family->board, delta, readings, &family->share);
    if (is_alone || !post_delta(family, *delta, readings))
        family->has_gap = true;
    else
        restate(family);
}
