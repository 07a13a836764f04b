/* Calls to watch. Each line of input is a command, answered by one line:
 *   serve N     N requests, of which 5 are slow; prints the ns of all that took over 20 ms
 *   thread N    the same on a new thread
 *   hot N       N tiny calls of `tick`, of which 5 are slow; prints the ns that all took
 *   even N      the same with no slow one
 *   shapes      recursion, tail calls and longjmp
 *   dispatch N  one quick call of `forward`; then, from the same place, a long sleep and N ms of
 *               other quick calls
 *   spans       a quick span, a slow one, and a capture on request
 *   threadlets  slow spans on threads that end at once
 *   load PATH   loads a library; `plugin` then calls it */
#include <dlfcn.h>
#include <pthread.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "ptagent/spans.h"

#define VISIBLE __attribute__((noipa)) static
#define MILLISECOND 1000000L

static volatile long sink;
static jmp_buf landing;

static long clock_ns(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1000 * MILLISECOND + now.tv_nsec;
}

VISIBLE void crunch(long ms)
{
    for (long end = clock_ns(CLOCK_THREAD_CPUTIME_ID) + ms * MILLISECOND;
         clock_ns(CLOCK_THREAD_CPUTIME_ID) < end;)
        for (long i = 0, value = 1; i < 20000; i++)
            sink = value = 1000003 / (value + i + 1);
}

VISIBLE void wait_for_disk(long ms)
{
    sink = usleep((unsigned)ms * 1000);
}

VISIBLE void parse(void)
{
    sink++;
}

/* The slow ones are 1 to 5: the odd compute, and the even sleep. */
static void dawdle(long slow)
{
    if (slow)
        (slow % 2 ? crunch : wait_for_disk)(40 + 5 * slow);
}

static long slowness(long i, long count)
{
    return i % (count / 5) == count / 10 ? i / (count / 5) + 1 : 0;
}

VISIBLE void handle_request(long slow)
{
    for (int i = 0; i < 3; i++)
        parse();
    dawdle(slow);
    parse();
    sink++;
}

VISIBLE void tick(long slow)
{
    for (int i = 0; i < 500; i++)
        sink++;
    dawdle(slow);
    sink++;
}

static void *serve(void *count)
{
    usleep(100000);
    for (long i = 0; i < (long)count; i++) {
        long start = clock_ns(CLOCK_MONOTONIC_RAW);
        handle_request(slowness(i, (long)count));
        long took = clock_ns(CLOCK_MONOTONIC_RAW) - start;
        if (took > 20 * MILLISECOND)
            printf("%ld ", took);
        usleep(100);
    }
    return NULL;
}

static void run_hot(long count, int with_slow)
{
    long start = clock_ns(CLOCK_MONOTONIC_RAW);
    for (long i = 0; i < count; i++)
        tick(with_slow ? slowness(i, count) : 0);
    printf("%ld", clock_ns(CLOCK_MONOTONIC_RAW) - start);
}

VISIBLE void recurse(int depth) // NOLINT(misc-no-recursion)
{
    wait_for_disk(20);
    if (depth)
        recurse(depth - 1);
    sink++;
}

VISIBLE void delegate(long ms)
{
    sink++;
    wait_for_disk(ms);
}

VISIBLE void escape(int leaves)
{
    if (leaves)
        longjmp(landing, 1);
    sink++;
}

static void run_shapes(void)
{
    recurse(2);
    for (int i = 0; i < 3; i++)
        delegate(30);
    for (volatile int i = 0; i < 2; i++) {
        if (!setjmp(landing))
            escape(i == 0);
        wait_for_disk(i == 0 ? 200 : 0);
    }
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
    dispatch(forward, 0);
    dispatch(wait_for_disk, 400);
    for (long end = clock_ns(CLOCK_MONOTONIC) + ms * MILLISECOND; clock_ns(CLOCK_MONOTONIC) < end;)
        dispatch(tick, 0);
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

static void run_spans(void)
{
    ptagent_span_end(ptagent_span_begin(), "request 1", 1000 * MILLISECOND);
    wait_for_disk(100);
    struct ptagent_span span = ptagent_span_begin();
    crunch(60);
    wait_for_disk(30);
    ptagent_span_end(span, "request <2>", 50 * MILLISECOND);
    wait_for_disk(10);
    ptagent_capture("now");
}

int main(void)
{
    void *plugin = NULL;
    pthread_t thread;
    for (char line[512], word[16]; fgets(line, sizeof line, stdin); puts(""), fflush(stdout)) {
        line[strcspn(line, "\n")] = '\0';
        snprintf(word, sizeof word, "%.*s", (int)strcspn(line, " "), line);
        const char *argument = line + strlen(word);
        long count = strtol(argument, NULL, 10);
        if (strcmp(word, "serve") == 0)
            serve((void *)count);
        else if (strcmp(word, "thread") == 0 &&
                 pthread_create(&thread, NULL, serve, (void *)count) == 0)
            pthread_join(thread, NULL);
        else if (strcmp(word, "hot") == 0 || strcmp(word, "even") == 0)
            run_hot(count, word[0] == 'h');
        else if (strcmp(word, "shapes") == 0)
            run_shapes();
        else if (strcmp(word, "dispatch") == 0)
            run_dispatch(count);
        else if (strcmp(word, "threadlets") == 0)
            run_threadlets();
        else if (strcmp(word, "spans") == 0)
            run_spans();
        else if (strcmp(word, "load") == 0)
            plugin = dlopen(argument + 1, RTLD_NOW);
        else if (plugin)
            sink = ((int (*)(void))dlsym(plugin, "plugin_work"))();
    }
    return 0;
}
