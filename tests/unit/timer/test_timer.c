#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "agent/timer/raw.h"
#include "agent/timer/timer.h"
#include "decode/base/now.h"

#define RATE 1000
#define MARK UINT64_C(0x5ca1ab1e0ddba115)

static struct pta_link agent;
static struct pta_timer *timer;
static struct seen {
    uint64_t samples, marked, cpu_ns, last_tsc;
} seen;

static bool allow(long number)
{
    (void)number;
    return true;
}

static void *return_at_once(void *tid)
{
    *(pid_t *)tid = gettid();
    return NULL;
}

static pid_t run_a_thread(void)
{
    pid_t tid = 0;
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, return_at_once, &tid), 0);
    pthread_join(thread, NULL);
    return tid;
}

static int open_timer(void **state)
{
    (void)state;
    run_a_thread();
    agent = (struct pta_link){ .trap = pta_trap(), .may_call = allow };
    seen = (struct seen){ 0 };
    timer = pta_timer_open(&agent, RATE, NULL);
    return !timer;
}

static int close_timer(void **state)
{
    (void)state;
    pta_timer_close(timer);
    return 0;
}

static __attribute__((noinline, no_sanitize("address"))) void burn(uint64_t milliseconds)
{
    volatile uint64_t mark = MARK;
    uint64_t end = pta_clock_ns(CLOCK_THREAD_CPUTIME_ID) + milliseconds * PTA_MILLISECOND;
    while (mark && pta_clock_ns(CLOCK_THREAD_CPUTIME_ID) < end)
        for (volatile int i = 0; i < 10000; i++)
            continue;
}

static void note(void *context, pid_t tid, const struct pta_snapshot *snapshot, uint64_t cpu_ns)
{
    (void)context;
    assert_int_equal(tid, gettid());
    assert_true(snapshot->tsc >= seen.last_tsc && snapshot->tsc <= pta_now_tsc());
    seen.last_tsc = snapshot->tsc;
    seen.samples++;
    seen.cpu_ns += cpu_ns;
    seen.marked += memmem(snapshot->stack, snapshot->stack_size, &(uint64_t){ MARK }, 8) != NULL;
}

static void samples_hold_the_stack_and_weigh_the_cpu_time(void **state)
{
    (void)state;
    uint64_t start = pta_clock_ns(CLOCK_THREAD_CPUTIME_ID);
    assert_int_equal(pta_timer_add(timer, gettid(), NULL), 0);
    while (seen.samples < 25) {
        burn(5);
        assert_int_equal(pta_timer_drain(timer, note, NULL), 0);
    }
    uint64_t used = pta_clock_ns(CLOCK_THREAD_CPUTIME_ID) - start;
    assert_in_range(seen.cpu_ns, used / 4 * 3, used + PTA_SECOND / RATE);
    assert_true(seen.marked >= 20);
}

static void a_full_buffer_rings_the_bell_and_counts_its_losses(void **state)
{
    (void)state;
    pta_timer_add(timer, gettid(), NULL);
    while (agent.trap->slots->lost == 0)
        burn(5);
    assert_int_equal(agent.bell, 1);
    assert_true(pta_timer_drain(timer, note, NULL) > 0);
    assert_int_equal(seen.samples, agent.trap->slots->count);
}

static void assert_no_more_samples(void)
{
    pta_timer_drain(timer, note, NULL);
    uint64_t before = seen.samples;
    burn(30);
    pta_timer_drain(timer, note, NULL);
    assert_int_equal(seen.samples, before);
}

static void a_rate_of_zero_and_removal_each_stop_the_samples(void **state)
{
    (void)state;
    pta_timer_add(timer, gettid(), NULL);
    pta_timer_set_rate(timer, 0);
    assert_no_more_samples();
    pta_timer_set_rate(timer, RATE);
    for (uint64_t before = seen.samples; seen.samples == before; burn(1))
        pta_timer_drain(timer, note, NULL);
    pta_timer_remove(timer, gettid());
    assert_no_more_samples();
}

static void a_thread_that_keeps_the_signal_blocked_is_refused(void **state)
{
    (void)state;
    const uint64_t signal = UINT64_C(1) << (PTA_TRAP_SIGNAL - 1);
    pta_raw_call(SYS_rt_sigprocmask, SIG_BLOCK, (long)&signal, 0, sizeof signal, 0, 0);
    assert_int_equal(pta_timer_add(timer, gettid(), NULL), -EBUSY);
    burn(2);
    assert_int_equal(pta_timer_add(timer, gettid(), NULL), -EPERM);
    pta_raw_call(SYS_rt_sigprocmask, SIG_UNBLOCK, (long)&signal, 0, sizeof signal, 0, 0);
    assert_int_equal(pta_timer_add(timer, gettid(), NULL), 0);
}

static void a_thread_that_has_ended_is_said_to_have(void **state)
{
    (void)state;
    pid_t tid = run_a_thread();
    while (pta_clock_ns(pta_thread_clock(tid)))
        usleep(100);
    assert_int_equal(pta_timer_add(timer, tid, NULL), -ESRCH);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, open_timer, close_timer)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(samples_hold_the_stack_and_weigh_the_cpu_time),
        TEST(a_full_buffer_rings_the_bell_and_counts_its_losses),
        TEST(a_rate_of_zero_and_removal_each_stop_the_samples),
        TEST(a_thread_that_keeps_the_signal_blocked_is_refused),
        TEST(a_thread_that_has_ended_is_said_to_have),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
