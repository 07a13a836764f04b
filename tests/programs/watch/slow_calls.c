/* Calls to watch. Each line of input is a command, answered by one line:
 *   serve N      N requests, of which 5 are slow; prints the ns of all that took over 20 ms
 *   quick N      the same with no slow one
 *   hot N        N tiny calls of `tick`, of which 5 are slow; prints the ns that all took
 *   even N       the same with no slow one
 *   request KIND, tick KIND, delegate KIND
 *                one slow call; prints the ns that it took at least and at most
 *   phases       one call that computes while held, sleeps while held, and then naps 400 times
 *   sprint       one call that computes for 25 ms in `warm_up`, and for 150 ms in `crunch`
 *   idlers N     starts N threads that nap for ever, deep in their stacks
 *   move         takes the further commands on a new thread
 *   recurse      one call that recurses twice
 *   escape       a call left by longjmp, a sleep, and a call that returns; prints the ns of that
 *   dispatch N   one quick call of `forward`, whose ns it prints; then, from the same place, a held
 *                sleep and N ms of other quick calls
 *   span         a quick span
 *   spans        a slow span, and a capture on request
 *   threadlets   slow spans on threads that end at once
 *   load PATH    loads a library; `plugin` then calls it
 * A KIND from 1 to 5 computes if it is odd, and else sleeps. -1 computes and -2 sleeps while held:
 * they print the thread's ID, and go on until a further line of input. So a test can give the agent
 * its turn during the call, however loaded the machine is. */
#include <dlfcn.h>
#include <poll.h>
#include <pthread.h>
#include <setjmp.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "ptagent/spans.h"

#define VISIBLE __attribute__((noipa)) static
#define MILLISECOND 1000000L
#define HELD_COMPUTING (-1)
#define HELD_ASLEEP (-2)

static volatile long sink;
static long dawdled_ns;
static jmp_buf landing;

static long clock_ns(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1000 * MILLISECOND + now.tv_nsec;
}

static long now_ns(void)
{
    return clock_ns(CLOCK_MONOTONIC_RAW);
}

VISIBLE void crunch(long ms)
{
    for (long end = clock_ns(CLOCK_THREAD_CPUTIME_ID) + ms * MILLISECOND;
         clock_ns(CLOCK_THREAD_CPUTIME_ID) < end;)
        for (long i = 0, value = 1; i < 20000; i++)
            sink = value = 1000003 / (value + i + 1);
}

VISIBLE void warm_up(long ms)
{
    for (long end = now_ns() + ms * MILLISECOND; now_ns() < end;)
        for (long i = 0; i < 20000; i++)
            sink++;
}

VISIBLE void wait_for_disk(long ms)
{
    sink = usleep((unsigned)ms * 1000);
}

VISIBLE void parse(void)
{
    sink++;
}

VISIBLE void wait_for_release(void)
{
    char line[16];
    sink = fgets(line, sizeof line, stdin) != NULL;
}

static void hold(long kind)
{
    printf("%d\n", gettid());
    fflush(stdout);
    while (kind == HELD_COMPUTING && poll(&(struct pollfd){ STDIN_FILENO, POLLIN, 0 }, 1, 0) == 0)
        crunch(5);
    wait_for_release();
    if (kind == HELD_COMPUTING)
        crunch(60);
}

VISIBLE void dawdle(long kind)
{
    long start = now_ns();
    if (kind < 0)
        hold(kind);
    else
        (kind % 2 ? crunch : wait_for_disk)(40 + 5 * kind);
    dawdled_ns = now_ns() - start;
}

static long slowness(long i, long count)
{
    return i % (count / 5) == count / 10 ? i / (count / 5) + 1 : 0;
}

VISIBLE void handle_request(long slow)
{
    for (int i = 0; i < 3; i++)
        parse();
    if (slow)
        dawdle(slow);
    parse();
    sink++;
}

VISIBLE void tick(long slow)
{
    for (int i = 0; i < 500; i++)
        sink++;
    if (slow)
        dawdle(slow);
    sink++;
}

static void serve(long count, bool with_slow)
{
    for (long i = 0; i < count; i++) {
        long start = now_ns();
        handle_request(with_slow ? slowness(i, count) : 0);
        long took = now_ns() - start;
        if (took > 20 * MILLISECOND)
            printf("%ld ", took);
        usleep(100);
    }
}

static void run_serve(long count)
{
    serve(count, true);
}

static void run_quick(long count)
{
    serve(count, false);
}

static void tick_often(long count, bool with_slow)
{
    long start = now_ns();
    for (long i = 0; i < count; i++)
        tick(with_slow ? slowness(i, count) : 0);
    printf("%ld", now_ns() - start);
}

static void run_hot(long count)
{
    tick_often(count, true);
}

static void run_even(long count)
{
    tick_often(count, false);
}

static void print_bounds(long start)
{
    printf("%ld %ld", dawdled_ns, now_ns() - start);
}

static void run_request(long kind)
{
    long start = now_ns();
    handle_request(kind);
    print_bounds(start);
}

/* After so many quick calls that the agent can't be timing each. */
static void run_tick(long kind)
{
    for (long i = 0; i < 50000; i++)
        tick(0);
    long start = now_ns();
    tick(kind);
    print_bounds(start);
}

VISIBLE void recurse(int depth) // NOLINT(misc-no-recursion)
{
    wait_for_disk(20);
    if (depth)
        recurse(depth - 1);
    sink++;
}

static void run_recurse(void)
{
    recurse(2);
}

VISIBLE void delegate(long kind)
{
    sink++;
    dawdle(kind);
}

static void run_delegate(long kind)
{
    long start = now_ns();
    delegate(kind);
    print_bounds(start);
}

VISIBLE void escape(int leaves)
{
    if (leaves)
        longjmp(landing, 1);
    sink++;
}

static void run_escape(void)
{
    if (!setjmp(landing))
        escape(1);
    wait_for_disk(200);
    long start = now_ns();
    escape(0);
    printf("%ld", now_ns() - start);
}

VISIBLE void forward(long unused)
{
    sink += unused;
    parse();
}

VISIBLE void dispatch(void (*handler)(long), long argument)
{
    handler(argument);
    sink++;
}

static void run_dispatch(long ms)
{
    long start = now_ns();
    dispatch(forward, 0);
    long took = now_ns() - start;
    dispatch(dawdle, HELD_ASLEEP);
    for (long end = now_ns() + ms * MILLISECOND; now_ns() < end;)
        dispatch(tick, 0);
    printf("%ld", took);
}

VISIBLE void phases(void)
{
    hold(HELD_COMPUTING);
    hold(HELD_ASLEEP);
    for (int i = 0; i < 400; i++)
        usleep(500);
    sink++;
}

VISIBLE void sprint(void)
{
    warm_up(25);
    crunch(150);
    sink++;
}

static void *idle(void *unused)
{
    volatile char depth[32768];
    for (depth[0] = 1; depth[0];)
        usleep(10000);
    return unused;
}

static void run_idlers(long count)
{
    for (pthread_t thread; count > 0 && pthread_create(&thread, NULL, idle, NULL) == 0;)
        count--;
}

static void *end_with_a_span(void *unused)
{
    struct ptagent_span span = ptagent_span_begin();
    wait_for_disk(15);
    ptagent_span_end(span, "last act", MILLISECOND);
    return unused;
}

static void run_threadlets(void)
{
    pthread_t thread;
    for (int i = 0; i < 60 && pthread_create(&thread, NULL, end_with_a_span, NULL) == 0; i++)
        pthread_join(thread, NULL);
}

static void run_quick_span(void)
{
    ptagent_span_end(ptagent_span_begin(), "request 1", 100000 * MILLISECOND);
}

static void run_spans(void)
{
    struct ptagent_span span = ptagent_span_begin();
    crunch(100);
    wait_for_disk(200);
    ptagent_span_end(span, "request <2>", 50 * MILLISECOND);
    wait_for_disk(10);
    ptagent_capture("now");
}

static void *plugin;

static void *take_commands(void *unused);

static void move_to_new_thread(void)
{
    pthread_t thread;
    puts("");
    fflush(stdout);
    exit(pthread_create(&thread, NULL, take_commands, NULL) || pthread_join(thread, NULL));
}

static void obey(const char *word, const char *argument)
{
    static const struct {
        const char *name;
        void (*run)(long);
    } with_number[] = { { "serve", run_serve },       { "quick", run_quick },
                        { "hot", run_hot },           { "even", run_even },
                        { "request", run_request },   { "tick", run_tick },
                        { "delegate", run_delegate }, { "dispatch", run_dispatch },
                        { "idlers", run_idlers } };
    static const struct {
        const char *name;
        void (*run)(void);
    } plain[] = { { "move", move_to_new_thread }, { "recurse", run_recurse },
                  { "escape", run_escape },       { "span", run_quick_span },
                  { "spans", run_spans },         { "threadlets", run_threadlets },
                  { "phases", phases },           { "sprint", sprint } };
    for (size_t i = 0; i < sizeof with_number / sizeof *with_number; i++)
        if (strcmp(word, with_number[i].name) == 0)
            with_number[i].run(strtol(argument, NULL, 10));
    for (size_t i = 0; i < sizeof plain / sizeof *plain; i++)
        if (strcmp(word, plain[i].name) == 0)
            plain[i].run();
    if (strcmp(word, "load") == 0)
        plugin = dlopen(argument, RTLD_NOW);
    if (strcmp(word, "plugin") == 0 && plugin)
        sink = ((int (*)(void))dlsym(plugin, "plugin_work"))();
}

static void *take_commands(void *unused)
{
    for (char line[512]; fgets(line, sizeof line, stdin); puts(""), fflush(stdout)) {
        char *argument = line;
        line[strcspn(line, "\n")] = '\0';
        const char *word = strsep(&argument, " ");
        obey(word, argument ? argument : "");
    }
    return unused;
}

int main(void)
{
    take_commands(NULL);
    return 0;
}
