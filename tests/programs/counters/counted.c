/* A thread called "worker" does what each line of input says, and answers with what getrusage and
 * its CPU clock then show: nanoseconds, context switches and page faults.
 *   spin MS     compute for this much CPU time
 *   loop N      run N million instructions
 *   nap N       sleep N times
 *   touch N     fault N pages in
 *   hop N       move to another CPU N times
 *   on CPU      stay on one CPU
 *   brief MS    let a new thread called "brief" spin and nap, and wait for its end
 *   linger MS   the same, but it first prints its ID and waits for a line
 *   become UID  change user for good, which pauses the agent
 *   process     answer for the whole process */
#include <err.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#define BRIEF_NAPS 50

static long cpu_ns(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

static void loop(long millions)
{
    long rounds = millions * 500000;
    __asm__ volatile("1: dec %0; jnz 1b" : "+r"(rounds));
}

static void spin(long ms)
{
    for (long end = cpu_ns(CLOCK_THREAD_CPUTIME_ID) + ms * 1000000;
         cpu_ns(CLOCK_THREAD_CPUTIME_ID) < end;)
        loop(1);
}

static long sleeps(void)
{
    struct rusage usage;
    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_nvcsw;
}

/* A short sleep can be over before the thread has left its CPU. */
static void nap(long times)
{
    for (long end = sleeps() + times; sleeps() < end;)
        usleep(200);
}

static void touch(long pages)
{
    while (pages-- > 0) {
        char *page = mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (page == MAP_FAILED)
            err(1, "mmap");
        *page = 1;
        munmap(page, 1);
    }
}

static void stay_on(long cpu)
{
    cpu_set_t set;
    CPU_ZERO(&set);
    CPU_SET((size_t)cpu, &set);
    if (sched_setaffinity(0, sizeof set, &set) != 0)
        err(1, "sched_setaffinity");
}

static void hop(long times)
{
    while (times-- > 0)
        stay_on(!sched_getcpu());
}

static void *run_briefly(void *ms)
{
    pthread_setname_np(pthread_self(), "brief");
    nap(BRIEF_NAPS);
    spin((long)ms);
    return NULL;
}

static void *wait_and_run(void *ms)
{
    char line[16];
    printf("%d\n", gettid());
    fflush(stdout);
    return fgets(line, sizeof line, stdin) ? run_briefly(ms) : NULL;
}

static void on_new_thread(void *(*run)(void *), long ms)
{
    pthread_t thread;
    if (pthread_create(&thread, NULL, run, (void *)ms) != 0)
        errx(1, "pthread_create");
    pthread_join(thread, NULL);
}

static void brief(long ms)
{
    on_new_thread(run_briefly, ms);
}

static void linger(long ms)
{
    on_new_thread(wait_and_run, ms);
}

static void become(long uid)
{
    if (setuid((uid_t)uid) != 0)
        err(1, "setuid");
}

static void *work(void *unused)
{
    static const struct {
        const char *name;
        void (*run)(long);
    } commands[] = { { "spin ", spin },   { "loop ", loop },     { "nap ", nap },
                     { "touch ", touch }, { "hop ", hop },       { "on ", stay_on },
                     { "brief ", brief }, { "linger ", linger }, { "become ", become } };
    pthread_setname_np(pthread_self(), "worker");
    for (char line[64]; fgets(line, sizeof line, stdin); fflush(stdout)) {
        for (size_t i = 0; i < sizeof commands / sizeof *commands; i++)
            if (strncmp(line, commands[i].name, strlen(commands[i].name)) == 0)
                commands[i].run(strtol(line + strlen(commands[i].name), NULL, 10));
        int whole = strcmp(line, "process\n") == 0;
        struct rusage usage;
        getrusage(whole ? RUSAGE_SELF : RUSAGE_THREAD, &usage);
        printf("%ld %ld %ld\n", cpu_ns(whole ? CLOCK_PROCESS_CPUTIME_ID : CLOCK_THREAD_CPUTIME_ID),
               usage.ru_nvcsw + usage.ru_nivcsw, usage.ru_minflt + usage.ru_majflt);
    }
    return unused;
}

int main(void)
{
    pthread_t worker;
    return pthread_create(&worker, NULL, work, NULL) || pthread_join(worker, NULL);
}
