/* The family's answers to the HTTP routes: this process's own, and its members' added to them. */
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "agent/family/listener.h"
#include "agent/family/merge.h"
#include "agent/family/state.h"
#include "decode/base/units.h"
#include "exporters/base/text.h"

/* For members to record a fresh window, when this process has none to wait for. */
#define WINDOW_NS (30 * PTA_MILLISECOND)

static struct pta_family *family_of(struct pta_backend *backend)
{
    return (struct pta_family *)backend;
}

static bool is_local(const struct pta_family *family, pid_t pid)
{
    return pid ? pid == getpid() : !family->lineage && !family->has_members;
}

static void submit(struct pta_backend *backend, struct pta_job *job)
{
    family_of(backend)->local->submit(family_of(backend)->local, job);
}

static bool is_recording(struct pta_backend *backend)
{
    struct pta_family *family = family_of(backend);
    return family->local->is_recording(family->local) && !pta_board_is_withheld(&family->board);
}

static void with_metrics(struct pta_backend *backend,
                         void (*use)(const struct pta_metrics *metrics, void *context),
                         void *context)
{
    pta_board_show(&family_of(backend)->board, use, context);
}

static uint64_t refresh(struct pta_backend *backend, const struct pta_query *query,
                        bool fresh_window, uint64_t hold_ns, struct pta_timebase *timebase,
                        uint64_t *now_tsc)
{
    struct pta_family *family = family_of(backend);
    bool is_own = !query->pid || query->pid == getpid();
    uint64_t wait_ns = family->local->refresh(family->local, query, fresh_window && is_own, hold_ns,
                                              timebase, now_tsc);
    if (is_local(family, query->pid))
        return wait_ns;
    pta_tell(family, &(struct pta_asking){ .type = PTA_REFRESH,
                                           .request = { .query = *query,
                                                        .hold_ns = hold_ns,
                                                        .fresh_window = fresh_window } });
    return fresh_window && family->has_tracing_members ? pta_max(wait_ns, WINDOW_NS) : wait_ns;
}

/* One process's answer is enough. `own` is this one's failure, and empty if it wasn't asked. */
static int conclude(const struct pta_question *question, struct pta_error own,
                    struct pta_error *error)
{
    pid_t pid = question->request.query.pid;
    if (own.code == ENOMEM)
        return pta_fail_memory(error);
    if (question->has_answer || (!pid && !own.code))
        return 0;
    pta_keep_telling_error(&own, &question->error);
    if (own.code)
        return pta_fail(error, own.code, own.remedy, "%s", own.cause);
    if (question->silent.count)
        return pta_fail(error, ETIMEDOUT, "if it is stopped, let it continue; then ask again",
                        "process %d is not responding", pid);
    return pta_fail(error, ENOENT, "/status lists the processes", "process %d doesn't answer here",
                    pid);
}

static int ask(struct pta_family *family, uint32_t type, const struct pta_query *query,
               uint32_t parts, struct pta_question **question, struct pta_error *error)
{
    const struct pta_asking asking = { .type = type,
                                       .request = { .query = *query, .parts = parts } };
    return pta_ask(family, &asking, question, error);
}

static int open_trace(struct pta_backend *backend, const struct pta_query *query,
                      struct pta_cursor **cursor, struct pta_error *error)
{
    struct pta_family *family = family_of(backend);
    if (is_local(family, query->pid))
        return family->local->open_trace(family->local, query, cursor, error);
    struct pta_question *question;
    int result = ask(family, PTA_OPEN, query, 0, &question, error);
    if (result < 0)
        return result;
    struct pta_error own = { 0 };
    struct pta_cursor *local = NULL;
    if (!query->pid && family->local->open_trace(family->local, query, &local, &own) < 0)
        local = NULL;
    struct pta_cursor *all = pta_family_trace(family, local, question);
    result = all ? conclude(question, own, error) : pta_fail_memory(error);
    if (result < 0)
        pta_cursor_close(all);
    else
        *cursor = all;
    pta_question_free(question);
    return result;
}

static int read_report(struct pta_backend *backend, const struct pta_query *query,
                       enum pta_report_parts parts, struct pta_report *report,
                       struct pta_error *error)
{
    struct pta_family *family = family_of(backend);
    if (is_local(family, query->pid))
        return family->local->read_report(family->local, query, parts, report, error);
    struct pta_question *question;
    int result = ask(family, PTA_REPORT, query, parts, &question, error);
    if (result < 0)
        return result;
    struct pta_error own = { 0 };
    if (!query->pid)
        family->local->read_report(family->local, query, parts, report, &own);
    result = conclude(question, own, error);
    if (result == 0 && pta_report_merge(report, &question->report, parts) < 0)
        result = pta_fail_memory(error);
    pta_question_free(question);
    return result;
}

static void add_last_recording(const struct pta_archive *archive, struct pta_question *question)
{
    pta_array_each (record, &archive->records)
        if (record->type == PTA_LAST_RECORDING && record->size > question->bytes.size)
            question->has_answer = pta_archive_fetch(archive, record, &question->bytes) == 0;
}

/* Of several, the largest: a wrapper's or a master's holds next to nothing. */
static int read_recording(struct pta_backend *backend, const struct pta_query *query,
                          struct pta_buffer *file, struct pta_error *error)
{
    struct pta_family *family = family_of(backend);
    if (is_local(family, query->pid))
        return family->local->read_recording(family->local, query, file, error);
    struct pta_question *question;
    int result = ask(family, PTA_RECORDING, query, 0, &question, error);
    if (result < 0)
        return result;
    if (!family->has_thread)
        add_last_recording(&family->archive, question);
    struct pta_error own = { 0 };
    size_t start = file->size;
    if (!query->pid)
        family->local->read_recording(family->local, query, file, &own);
    result = conclude(question, own, error);
    if (result == 0 && (own.code || question->bytes.size > file->size - start)) {
        file->size = start;
        if (!pta_messages_append(file, &question->bytes))
            result = pta_fail_memory(error);
    }
    pta_question_free(question);
    return result;
}

static void complete_status(const struct pta_family *family, const struct pta_question *question,
                            json_t *status)
{
    struct pta_listen_address address = pta_family_address(family);
    char url[PTA_URL_SIZE];
    pta_listener_url(&address, url);
    json_t *silent = json_array();
    for (size_t i = 0; question && i < question->silent.count; i++)
        json_array_append_new(silent, json_integer(question->silent.items[i]));
    json_object_set_new(status, "url", pta_json_text(url));
    json_object_set_new(status, "server", json_integer(getpid()));
    json_object_set_new(status, "unresponsive", silent);

    const json_t *totals = json_object_get(status, "totals");
    struct pta_report sums = { 0 };
    for (size_t i = 0; i < PTA_TOTAL_COUNT; i++)
        sums.totals[i] =
            (uint64_t)json_integer_value(json_object_get(totals, pta_total_info[i].name));
    json_real_set(json_object_get(status, "coverage"), pta_report_coverage(&sums));
}

static int call_all(struct pta_family *family, const struct pta_asking *asking,
                    struct pta_question **question, json_t **answer, struct pta_error *error)
{
    int result = pta_ask(family, asking, question, error);
    if (result < 0)
        return result;
    struct pta_error own = { 0 };
    json_t *local = NULL;
    if (!asking->request.query.pid)
        family->local->call(family->local, asking->route, asking->parameters, &local, &own);
    result = conclude(*question, own, error);
    *answer = NULL;
    if (result == 0 && ((local && !own.code && pta_json_merge(answer, local) < 0) ||
                        ((*question)->json && pta_json_merge(answer, (*question)->json) < 0))) {
        json_decref(*answer);
        *answer = NULL;
        result = pta_fail_memory(error);
    }
    json_decref(local);
    return result;
}

/* What changes how the whole family records holds for processes that join later, too. */
static bool is_order(const char *route, const json_t *parameters)
{
    static const char *const orders[] = { "POST /start", "POST /stop", "POST /watch",
                                          "DELETE /watch", "POST /counters" };
    for (size_t i = 0; i < PTA_COUNT(orders); i++)
        if (strcmp(route, orders[i]) == 0)
            return !json_object_get(parameters, "pid") && !json_object_get(parameters, "tid");
    return false;
}

static int call(struct pta_backend *backend, const char *route, const json_t *parameters,
                json_t **answer, struct pta_error *error)
{
    struct pta_family *family = family_of(backend);
    const char *pid_text = json_string_value(json_object_get(parameters, "pid"));
    uint64_t pid = 0;
    if (pid_text && (!pta_parse_count(pid_text, &pid) || !pid || pid > INT32_MAX))
        return pta_fail(error, EINVAL, "give a number that /status lists", "pid=%.40s is not valid",
                        pid_text);
    struct pta_asking asking = {
        .type = PTA_CALL, .request.query.pid = (pid_t)pid, .route = route, .parameters = parameters
    };
    struct pta_question *question = NULL;
    int result = is_local(family, (pid_t)pid)
                     ? family->local->call(family->local, route, parameters, answer, error)
                     : call_all(family, &asking, &question, answer, error);
    if (result >= 0 && strcmp(route, "GET /status") == 0)
        complete_status(family, question, *answer);
    if (result >= 0 && is_order(route, parameters)) {
        asking.type = PTA_NOTE;
        pta_tell(family, &asking);
    }
    pta_question_free(question);
    return result;
}

void pta_routes_init(struct pta_family *family)
{
    family->backend = (struct pta_backend){ .submit = submit,
                                            .is_recording = is_recording,
                                            .with_metrics = with_metrics,
                                            .refresh = refresh,
                                            .open_trace = open_trace,
                                            .read_report = read_report,
                                            .read_recording = read_recording,
                                            .call = call };
}
