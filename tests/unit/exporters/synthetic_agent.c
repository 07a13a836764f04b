#include <errno.h>
#include <netinet/in.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "decode/base/now.h"
#include "tests/unit/exporters/synthetic.h"

static struct synthetic_agent *agent_of(struct pta_backend *backend)
{
    return (struct synthetic_agent *)backend;
}

static void submit(struct pta_backend *backend, struct pta_job *job)
{
    struct synthetic_agent *agent = agent_of(backend);
    pthread_mutex_lock(&agent->lock);
    struct pta_job **place = &agent->jobs;
    while (*place && (*place)->not_before_ns <= job->not_before_ns)
        place = &(*place)->next;
    job->next = *place;
    *place = job;
    pthread_cond_signal(&agent->changed);
    pthread_mutex_unlock(&agent->lock);
}

static void *run_jobs(void *context)
{
    struct synthetic_agent *agent = context;
    pthread_mutex_lock(&agent->lock);
    while (agent->jobs || !agent->stopping) {
        struct pta_job *job = agent->jobs;
        bool cancelled = agent->stopping;
        if (job && (cancelled || job->not_before_ns <= pta_now_ns())) {
            agent->jobs = job->next;
            pthread_mutex_unlock(&agent->lock);
            job->run(job, cancelled);
            pthread_mutex_lock(&agent->lock);
            continue;
        }
        uint64_t due = job ? job->not_before_ns : pta_now_ns() + 3600 * PTA_SECOND;
        pthread_cond_clockwait(
            &agent->changed, &agent->lock, CLOCK_MONOTONIC,
            &(struct timespec){ (time_t)(due / PTA_SECOND), (long)(due % PTA_SECOND) });
    }
    pthread_mutex_unlock(&agent->lock);
    return NULL;
}

static bool is_recording(struct pta_backend *backend)
{
    return backend;
}

static void with_metrics(struct pta_backend *backend,
                         void (*use)(const struct pta_metrics *metrics, void *context),
                         void *context)
{
    use(&agent_of(backend)->metrics, context);
}

static uint64_t refresh(struct pta_backend *backend, const struct pta_query *query,
                        bool fresh_window, uint64_t hold_ns, struct pta_timebase *timebase,
                        uint64_t *now_tsc)
{
    (void)query, (void)hold_ns;
    *timebase = agent_of(backend)->data.report.origin.timebase;
    *now_tsc = SYNTHETIC_START + 100 * SYNTHETIC_HZ;
    return fresh_window;
}

static bool defers(struct pta_backend *backend)
{
    return agent_of(backend)->deferrals > 0 && agent_of(backend)->deferrals--;
}

static int open_trace(struct pta_backend *backend, const struct pta_query *query,
                      struct pta_cursor **cursor, struct pta_error *error)
{
    if (defers(backend))
        return -EAGAIN;
    agent_of(backend)->last_query = *query;
    *cursor =
        (query->instructions ? synthetic_instructions : synthetic_cursor)(&agent_of(backend)->data);
    return *cursor ? 0 : pta_fail_memory(error);
}

static int read_report(struct pta_backend *backend, const struct pta_query *query,
                       enum pta_report_parts parts, struct pta_report *report,
                       struct pta_error *error)
{
    (void)query;
    if (defers(backend))
        return -EAGAIN;
    return pta_report_merge(report, &agent_of(backend)->data.report, parts) < 0
               ? pta_fail_memory(error)
               : 0;
}

static int read_recording(struct pta_backend *backend, const struct pta_query *query,
                          struct pta_buffer *file, struct pta_error *error)
{
    if (query->tid)
        return pta_fail(error, EOPNOTSUPP, "use another format", "that thread has no recording");
    for (uint64_t i = 0; i < agent_of(backend)->data.calls; i++)
        pta_buffer_add(file, &i, sizeof i);
    return 0;
}

/* Answers with what it was asked; only capture 1 exists. */
static int call(struct pta_backend *backend, const char *route, const json_t *parameters,
                json_t **answer, struct pta_error *error)
{
    if (defers(backend))
        return -EAGAIN;
    const char *id = json_string_value(json_object_get(parameters, "id"));
    if (id && strcmp(id, "1") != 0)
        return pta_fail(error, ENOENT, "see /captures", "there is no capture %s", id);
    if (strcmp(route, "GET /status") == 0)
        *answer = json_pack("{ss ss}", "program", "<img src=x>", "source", "intel_pt");
    else
        *answer = json_pack("{ss so}", "route", route, "parameters", json_deep_copy(parameters));
    return *answer ? 0 : pta_fail_memory(error);
}

struct synthetic_agent *synthetic_agent_new(uint64_t calls, uint32_t functions)
{
    struct synthetic_agent *agent = calloc(1, sizeof *agent);
    if (!agent)
        abort();
    agent->backend = (struct pta_backend){ .submit = submit,
                                           .is_recording = is_recording,
                                           .with_metrics = with_metrics,
                                           .refresh = refresh,
                                           .open_trace = open_trace,
                                           .read_report = read_report,
                                           .read_recording = read_recording,
                                           .call = call };
    synthetic_init(&agent->data, calls, functions);
    pta_metrics_absorb(&agent->metrics, &agent->data.report, NULL, NULL);
    pthread_mutex_init(&agent->lock, NULL);
    pthread_cond_init(&agent->changed, NULL);
    return agent;
}

int synthetic_listen(int family, uint16_t *port)
{
    union {
        struct sockaddr any;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
    } address = { .v6 = { .sin6_family = AF_INET6, .sin6_addr = IN6ADDR_LOOPBACK_INIT } };
    if (family == AF_INET)
        address.v4 = (struct sockaddr_in){ AF_INET, .sin_addr = { htonl(INADDR_LOOPBACK) } };
    socklen_t size = sizeof address;
    int fd = socket(family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || bind(fd, &address.any, size) != 0 || listen(fd, 1024) != 0 ||
        getsockname(fd, &address.any, &size) != 0)
        return -errno;
    *port = ntohs(address.v4.sin_port);
    return fd;
}

static void *serve(void *server)
{
    pta_server_run(server);
    return NULL;
}

int synthetic_agent_start(struct synthetic_agent *agent, int listener,
                          const struct pta_access_options *access, struct pta_error *error)
{
    agent->stopping = false;
    if (!(agent->server = pta_server_new(listener, &agent->backend, access, error)))
        return -error->code;
    pthread_create(&agent->job_thread, NULL, run_jobs, agent);
    pthread_create(&agent->http_thread, NULL, serve, agent->server);
    return 0;
}

void synthetic_agent_stop(struct synthetic_agent *agent)
{
    if (!agent->server)
        return;
    pta_server_stop(agent->server);
    pthread_join(agent->http_thread, NULL);
    pthread_mutex_lock(&agent->lock);
    agent->stopping = true;
    pthread_cond_signal(&agent->changed);
    pthread_mutex_unlock(&agent->lock);
    pthread_join(agent->job_thread, NULL);
    pta_server_free(agent->server);
    agent->server = NULL;
}

void synthetic_agent_free(struct synthetic_agent *agent)
{
    synthetic_agent_stop(agent);
    synthetic_free(&agent->data);
    free(agent);
}

int synthetic_agent_serve(struct synthetic_agent *agent)
{
    struct pta_error error = { .cause = "can't listen" };
    uint16_t port = 0;
    int listener = synthetic_listen(AF_INET, &port);
    if (listener < 0 ||
        synthetic_agent_start(agent, listener, &(struct pta_access_options){ .is_local = true },
                              &error) < 0) {
        fprintf(stderr, "%s\n", error.cause);
        return 1;
    }
    printf("http://127.0.0.1:%u\n", port);
    fflush(stdout);
    while (getchar() != EOF)
        continue;
    synthetic_agent_free(agent);
    close(listener);
    return 0;
}
