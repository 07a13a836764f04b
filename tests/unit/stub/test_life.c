/* A family of processes that run the stub's own life cycle on a core that is linked in, so that the
 * sanitizers see every thread. The test's process has no agent; it gives orders and scrapes. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "agent/stub/stub.h"
#include "decode/base/now.h"
#include "tests/unit/core/client.h"

#define HOSTS 3
#define PATIENCE_NS (180 * PTA_SECOND)

#define AWAIT(condition)                                                            \
    for (uint64_t end_ns = pta_now_ns() + PATIENCE_NS; !(condition); usleep(30000)) \
    assert_true(pta_now_ns() < end_ns)

/* In place of the loader. */

static void enter_thread(void)
{
}

static int run(struct pta_link *link, bool afresh)
{
    (void)afresh;
    return pta_core_run(link);
}

static const struct pta_runtime runtime = { .enter_thread = enter_thread, .run = run };
const struct pta_runtime *_Atomic pta_stub_runtime = &runtime;

int pta_load(struct pta_error *error)
{
    (void)error;
    return 0;
}

bool pta_load_awaits_lock(void)
{
    return false;
}

bool pta_load_reset(void)
{
    return true;
}

/* The hosts. They use no descriptor: ThreadSanitizer would take it for the agent's of that number.
 */

enum order {
    DONE,
    PAUSE,
    FLUSH,
    DETACH_AND_ATTACH,
    EXIT,
};

static _Atomic enum order *orders; /* shared; one for each host */
static atomic_bool is_over;

__attribute__((noinline)) static void *keep_busy(void *unused)
{
    for (volatile unsigned i = 0; i < 3000000; i++)
        ;
    return unused;
}

static void *churn(void *unused)
{
    for (pthread_t thread; !is_over && pthread_create(&thread, NULL, keep_busy, NULL) == 0;
         usleep(100000)) {
        keep_busy(NULL);
        pthread_join(thread, NULL);
    }
    return unused;
}

static void *pause_agent(void *unused)
{
    pta_life_pause(PTA_STOP_PAUSE_FILES);
    pta_life_resume();
    return unused;
}

static void *flush(void *unused)
{
    pta_life_flush();
    return unused;
}

static void at_once(void *(*one)(void *), void *(*other)(void *))
{
    pthread_t thread;
    pthread_create(&thread, NULL, one, NULL);
    other(NULL);
    pthread_join(thread, NULL);
}

static void detach_and_attach(void)
{
    pta_life_detach();
    while (ptagent_status.state != PTA_AGENT_IDLE)
        usleep(1000);
    pta_threads_await_gone(pta_stub_link.agent_tids[0]);
    pta_life_begin(true);
}

static _Noreturn void be_host(_Atomic enum order *order)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    pthread_t worker;
    if (pta_threads_init(NULL) < 0 || pta_life_begin(false) < 0 ||
        pthread_create(&worker, NULL, churn, NULL) != 0)
        abort();
    for (enum order next; (next = *order) != EXIT; usleep(20000)) {
        if (next == PAUSE)
            at_once(pause_agent, pause_agent);
        else if (next == FLUSH)
            at_once(flush, flush);
        else if (next == DETACH_AND_ATTACH)
            detach_and_attach();
        if (next != DONE)
            *order = DONE;
    }
    pta_life_exit();
    is_over = true;
    pthread_join(worker, NULL);
    exit(0); /* a sanitizer that has found something changes the status */
}

/* The test. */

static const struct pta_listen_address *const address = &pta_stub_link.settings.listen;

static double read_number(const char *request, const char *label)
{
    struct pta_buffer answer = { 0 };
    const char *at = ask_agent(address, request, &answer) ? strstr(answer.bytes, label) : NULL;
    double value = at ? strtod(at + strlen(label), NULL) : -1;
    pta_buffer_free(&answer);
    return value;
}

static void *scrape(void *unused)
{
    static const char *const requests[] = { "GET /trace?seconds=0.1", "GET /functions",
                                            "GET /status", "GET /counters", "GET /healthz" };
    for (size_t i = 0; !is_over; i++, usleep(100000)) {
        agent_answers(address, "GET /metrics", "");
        agent_answers(address, requests[i % PTA_COUNT(requests)], "");
    }
    return unused;
}

/* Waits for the family to be whole, and returns its CPU time. */
static double settle(int count, double cpu_before)
{
    double cpu;
    AWAIT(read_number("GET /metrics", "\nptagent_processes ") == count);
    AWAIT((cpu = read_number("GET /metrics", "\nptagent_cpu_seconds_total ")) > 0);
    assert_true(cpu >= cpu_before);
    return cpu;
}

static void use_every_route(void)
{
    static const char *const requests[] = { "POST /stop", "POST /start",
                                            "GET /trace?format=perfetto",
                                            "GET /debug/pprof/profile?seconds=0.2" };
    AWAIT(agent_answers(address, "GET /profile?format=folded", "keep_busy"));
    for (size_t i = 0; i < PTA_COUNT(requests); i++)
        AWAIT(agent_answers(address, requests[i], ""));
    /* Refused where there are no breakpoints. */
    agent_answers(address, "POST /watch?function=keep_busy&slower_than=1us", "");
}

static void a_scraped_family_pauses_detaches_and_hands_over(void **state)
{
    const char *is_long = getenv("PTAGENT_LONG_TESTS");
    if (!is_long || strcmp(is_long, "1") != 0) {
        print_message("can take minutes on a busy machine; set PTAGENT_LONG_TESTS=1\n");
        skip();
    }
    char folder[] = "/tmp/ptagent-life-XXXXXX", listen[64], output[64];
    assert_non_null(mkdtemp(folder));
    snprintf(listen, sizeof listen, "PTAGENT_LISTEN=unix:%s/socket", folder);
    snprintf(output, sizeof output, "PTAGENT_OUTPUT=%s/out.json", folder);
    char *const environment[] = {
        listen, output, *state, "PTAGENT_RATE=200", "PTAGENT_CPU_BUDGET=100%", NULL
    };
    assert_int_equal(pta_settings_load(&pta_stub_link.settings, environment, NULL), 0);
    pta_birth_note(&pta_stub_link.birth, address, getpid());
    orders = mmap(NULL, HOSTS * sizeof *orders, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS,
                  -1, 0);
    is_over = false;
    fflush(NULL);
    pid_t hosts[HOSTS];
    for (int i = 0; i < HOSTS; i++)
        if ((hosts[i] = fork()) == 0)
            be_host(&orders[i]);
    pthread_t scraper;
    pthread_create(&scraper, NULL, scrape, NULL);

    double cpu = settle(HOSTS, 0);
    use_every_route();
    for (enum order order = PAUSE; order < EXIT; order++) {
        for (int i = 0; i < HOSTS; i++) {
            orders[i] = order;
            AWAIT(orders[i] == DONE);
            cpu = settle(HOSTS, cpu);
        }
    }
    for (int i = 0, status; i < HOSTS; i++) {
        cpu = settle(HOSTS - i, cpu);
        orders[i] = EXIT;
        AWAIT(waitpid(hosts[i], &status, WNOHANG) == hosts[i]);
        assert_int_equal(status, 0);
    }
    is_over = true;
    pthread_join(scraper, NULL);
    assert_int_equal(unlink(pta_stub_link.settings.output), 0);
    /* It was kept for the family's root, which is this process. */
    snprintf(output, sizeof output, "%s/.out.json.family", folder);
    unlink(output);
    assert_int_equal(rmdir(folder), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(a_scraped_family_pauses_detaches_and_hands_over,
                                  "PTAGENT_SOURCE=auto"),
        cmocka_unit_test_prestate(a_scraped_family_pauses_detaches_and_hands_over,
                                  "PTAGENT_SOURCE=timer"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
