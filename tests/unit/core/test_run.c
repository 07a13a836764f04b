/* The whole core in this process, without the stub, so that the sanitizers see all its threads. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#include "agent/core/bell.h"
#include "agent/core/core.h"
#include "agent/timer/trap.h"
#include "tests/unit/core/client.h"

static struct pta_link the_link;
static atomic_bool is_recording, is_over;
static atomic_uint complaints;
static pthread_t agent_threads[PTA_COUNT(the_link.agent_tids)];

struct start {
    void *(*run)(void *);
    void *argument;
    _Atomic pid_t *tid;
};

static void *begin(void *argument)
{
    struct start start = *(struct start *)argument;
    *start.tid = gettid();
    return start.run(start.argument);
}

static int start_thread(pthread_t *thread, const char *name, void *(*run)(void *), void *argument)
{
    (void)name;
    size_t slot = 0;
    while (the_link.agent_tids[slot])
        slot++;
    struct start start = { run, argument, &the_link.agent_tids[slot] };
    int result = pthread_create(thread, NULL, begin, &start);
    while (result == 0 && !the_link.agent_tids[slot])
        sched_yield();
    if (slot)
        agent_threads[slot] = *thread;
    return -result;
}

static void join_thread(pthread_t thread)
{
    pthread_join(thread, NULL);
    size_t slot = PTA_COUNT(agent_threads) - 1;
    while (slot && agent_threads[slot] != thread)
        slot--;
    agent_threads[slot] = 0;
    the_link.agent_tids[slot] = 0;
}

static void complain(const struct pta_error *error)
{
    print_error("%s\n", error->cause);
    complaints++;
}

static void recording(void)
{
    is_recording = true;
}

static bool may_call(long number)
{
    (void)number;
    return true;
}

static void *run_core(void *unused)
{
    pta_core_run(&the_link);
    return unused;
}

static pthread_t resume(void)
{
    pthread_t thread;
    is_recording = false;
    the_link.stop = PTA_RUN;
    assert_int_equal(start_thread(&thread, "", run_core, NULL), 0);
    while (!is_recording && !complaints)
        usleep(1000);
    assert_int_equal(complaints, 0);
    return thread;
}

static void stop(pthread_t thread, enum pta_stop why)
{
    the_link.stop = (int)why;
    pta_bell_ring(&the_link.bell);
    join_thread(thread);
}

static bool answers(const char *request, const char *wanted)
{
    return agent_answers(&the_link.settings.listen, request, wanted);
}

__attribute__((noinline)) static void *keep_busy(void *unused)
{
    for (volatile unsigned i = 0; i < 20000000 && !is_over; i++)
        ;
    return unused;
}

static void *churn(void *unused)
{
    for (pthread_t thread; !is_over && pthread_create(&thread, NULL, keep_busy, NULL) == 0;)
        pthread_join(thread, NULL);
    return unused;
}

static void *scrape(void *unused)
{
    for (; !is_over; usleep(2000)) {
        answers("GET /metrics", "");
        answers("GET /trace", "");
    }
    return unused;
}

static void serves_while_threads_come_and_go_and_across_pauses(void **state)
{
    char folder[] = "/tmp/ptagent-core-XXXXXX", listen[64];
    assert_non_null(mkdtemp(folder));
    snprintf(listen, sizeof listen, "PTAGENT_LISTEN=unix:%s/socket", folder);
    the_link = (struct pta_link){ .start_thread = start_thread,
                                  .join_thread = join_thread,
                                  .complain = complain,
                                  .recording = recording,
                                  .may_call = may_call,
                                  .trap = pta_trap() };
    char *const environment[] = { listen, *state, "PTAGENT_RATE=500", "PTAGENT_CPU_BUDGET=100%",
                                  NULL };
    assert_int_equal(pta_settings_load(&the_link.settings, environment, NULL), 0);
    pta_birth_note(&the_link.birth, &the_link.settings.listen, 0);
    is_over = false;
    pthread_t worker, scraper;
    pthread_create(&worker, NULL, churn, NULL);
    pthread_create(&scraper, NULL, scrape, NULL);

    for (int run = 0; run < 3; run++) {
        pthread_t core = resume();
        int tries = 0;
        while (!answers("GET /functions?seconds=1", "keep_busy") && ++tries < 1000)
            usleep(20000);
        assert_in_range(tries, 0, 999);
        assert_true(answers("POST /stop", "threads"));
        assert_true(answers("POST /start", "threads"));
        assert_true(answers("GET /status", "processes"));
        assert_true(answers("GET /profile?format=folded", "keep_busy"));
        assert_true(answers("GET /debug/pprof/profile?seconds=0.2", "\x1f\x8b"));
        stop(core, run < 2 ? PTA_STOP_PAUSE : PTA_STOP_FINAL);
    }
    is_over = true;
    pthread_join(worker, NULL);
    pthread_join(scraper, NULL);
    assert_null(the_link.core);
    assert_int_equal(rmdir(folder), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(serves_while_threads_come_and_go_and_across_pauses,
                                  "PTAGENT_SOURCE=auto"),
        cmocka_unit_test_prestate(serves_while_threads_come_and_go_and_across_pauses,
                                  "PTAGENT_SOURCE=timer"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
