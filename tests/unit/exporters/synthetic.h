/* Made-up data of any size, and a backend that serves it, for the exporters' tests and benchmark.
 *
 * Threads: a backend has a job thread and an HTTP thread of its own. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "exporters/http/server.h"
#include "exporters/prometheus/metrics.h"

#define SYNTHETIC_HZ UINT64_C(2500000000)
#define SYNTHETIC_START (UINT64_C(1) << 57)
#define SYNTHETIC_THREADS 2
/* A request is one call of serve, with the rest inside it, and a sample follows every 100. */
#define SYNTHETIC_CALLS_PER_REQUEST 5
#define HOSTILE_NAME "</script><script>window.hacked=1</script>\"q\\;\n\x1b[31m\xff\xc0&"
#define HOSTILE_NAME_AS_UTF8 \
    "</script><script>window.hacked=1</script>\"q\\;\n\x1b[31m\xef\xbf\xbd\xef\xbf\xbd&"

struct synthetic {
    struct pta_catalog catalog;
    struct pta_report report;
    uint64_t calls;     /* in a trace; a multiple of 10 */
    uint32_t functions; /* besides main, serve and the hostile one */
    uint32_t main, serve, hostile, first_leaf;
    uint32_t frames[3];
    atomic_int open_cursors;
    _Atomic uint64_t events_made;
};

void synthetic_init(struct synthetic *data, uint64_t calls, uint32_t functions);
struct pta_cursor *synthetic_cursor(struct synthetic *data);
/* An instruction in place of each call; those of the first request have no time. */
struct pta_cursor *synthetic_instructions(struct synthetic *data);
void synthetic_free(struct synthetic *data);

struct synthetic_agent {
    struct pta_backend backend;
    struct synthetic data;
    struct pta_metrics metrics;
    atomic_int deferrals; /* calls of the backend that still get -EAGAIN */
    struct pta_query last_query;

    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct pta_job *jobs;
    bool stopping;
    pthread_t job_thread, http_thread;
    struct pta_server *server;
};

struct synthetic_agent *synthetic_agent_new(uint64_t calls, uint32_t functions);
/* A listener on a free loopback port. */
int synthetic_listen(int family, uint16_t *port);
int synthetic_agent_start(struct synthetic_agent *agent, int listener,
                          const struct pta_access_options *access, struct pta_error *error);
void synthetic_agent_stop(struct synthetic_agent *agent);
void synthetic_agent_free(struct synthetic_agent *agent);
/* Prints its URL, serves until standard input ends, and frees it. Returns an exit status. */
int synthetic_agent_serve(struct synthetic_agent *agent);
