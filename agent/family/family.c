#include "agent/family/family.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "agent/family/listener.h"
#include "exporters/formats.h"
#include "exporters/http/server.h"
#include "exporters/prometheus/metrics.h"

struct pta_family {
    struct pta_backend backend;
    struct pta_backend *local;
    struct pta_link *link;
    struct pta_listen_address address;
    uid_t owner;
    int listener;
    struct pta_server *server;
    pthread_t thread;
    pthread_mutex_t lock;
    struct pta_metrics metrics;
    struct pta_gauge_share share;
};

static struct pta_backend *local_of(struct pta_backend *backend)
{
    return ((struct pta_family *)backend)->local;
}

static void submit(struct pta_backend *backend, struct pta_job *job)
{
    local_of(backend)->submit(local_of(backend), job);
}

static bool is_recording(struct pta_backend *backend)
{
    return local_of(backend)->is_recording(local_of(backend));
}

static void with_metrics(struct pta_backend *backend,
                         void (*use)(const struct pta_metrics *metrics, void *context),
                         void *context)
{
    struct pta_family *family = (struct pta_family *)backend;
    pthread_mutex_lock(&family->lock);
    use(&family->metrics, context);
    pthread_mutex_unlock(&family->lock);
}

static uint64_t refresh(struct pta_backend *backend, const struct pta_query *query,
                        bool fresh_window, uint64_t hold_ns, struct pta_timebase *timebase,
                        uint64_t *now_tsc)
{
    struct pta_backend *local = local_of(backend);
    return local->refresh(local, query, fresh_window, hold_ns, timebase, now_tsc);
}

static int open_trace(struct pta_backend *backend, const struct pta_query *query,
                      struct pta_cursor **cursor, struct pta_error *error)
{
    return local_of(backend)->open_trace(local_of(backend), query, cursor, error);
}

static int read_report(struct pta_backend *backend, const struct pta_query *query,
                       enum pta_report_parts parts, struct pta_report *report,
                       struct pta_error *error)
{
    return local_of(backend)->read_report(local_of(backend), query, parts, report, error);
}

static int read_recording(struct pta_backend *backend, const struct pta_query *query,
                          struct pta_buffer *file, struct pta_error *error)
{
    return local_of(backend)->read_recording(local_of(backend), query, file, error);
}

static int call(struct pta_backend *backend, const char *route, const json_t *parameters,
                json_t **answer, struct pta_error *error)
{
    struct pta_family *family = (struct pta_family *)backend;
    int result = family->local->call(family->local, route, parameters, answer, error);
    if (result >= 0 && strcmp(route, "GET /status") == 0) {
        char url[PTA_URL_SIZE];
        pta_listener_url(&family->address, url);
        json_object_set_new(*answer, "url", json_string(url));
    }
    return result;
}

struct pta_family *pta_family_new(struct pta_link *link, struct pta_backend *local)
{
    struct pta_family *family = calloc(1, sizeof *family);
    if (!family)
        return NULL;
    family->backend = (struct pta_backend){ .submit = submit,
                                            .is_recording = is_recording,
                                            .with_metrics = with_metrics,
                                            .refresh = refresh,
                                            .open_trace = open_trace,
                                            .read_report = read_report,
                                            .read_recording = read_recording,
                                            .call = call };
    family->local = local;
    family->link = link;
    family->address = link->settings.listen;
    family->owner = geteuid();
    pthread_mutex_init(&family->lock, NULL);
    return family;
}

static void *serve(void *server)
{
    pta_server_run(server);
    return NULL;
}

static void close_server(struct pta_family *family)
{
    pta_server_free(family->server);
    family->server = NULL;
    close(family->listener);
    pta_listener_remove_file(&family->address);
}

int pta_family_start(struct pta_family *family, struct pta_error *error)
{
    const struct pta_settings *settings = &family->link->settings;
    const struct pta_access_options access = { .token_file = settings->token_file,
                                               .scrape_token_file = settings->scrape_token_file,
                                               .is_local = pta_listen_is_local(&settings->listen),
                                               .owner_uid = family->owner };
    family->listener = pta_listener_open_or_move(&family->address, error);
    if (family->listener < 0)
        return family->listener;
    family->server = pta_server_new(family->listener, &family->backend, &access, error);
    if (family->server &&
        family->link->start_thread(&family->thread, "ptagent-http", serve, family->server) == 0)
        return 0;
    if (family->server)
        pta_fail(error, EAGAIN, "raise the limit on threads", "can't start the HTTP thread");
    close_server(family);
    return -error->code;
}

void pta_family_publish(struct pta_family *family, const struct pta_report *delta,
                        const struct pta_readings *readings)
{
    pthread_mutex_lock(&family->lock);
    pta_metrics_absorb(&family->metrics, delta, readings, &family->share);
    pthread_mutex_unlock(&family->lock);
}

void pta_family_stop(struct pta_family *family, enum pta_stop why, const struct pta_report *total,
                     void (*cancel_jobs)(struct pta_backend *local))
{
    const char *output = family->link->settings.output;
    struct pta_error error;
    (void)total;
    if (family->server) {
        pta_server_stop(family->server);
        family->link->join_thread(family->thread);
    }
    cancel_jobs(family->local);
    if (family->server)
        close_server(family);
    if (why >= PTA_STOP_EXIT && *output && pta_export_backend(family->local, output, &error) < 0)
        family->link->complain(&error);
}

void pta_family_free(struct pta_family *family)
{
    free(family);
}
