/* Acts out its arguments, one after another, to make families of any shape:
 *
 *   fork ... end   a child does what is between them, and exits
 *   times=N        the next fork makes N children
 *   work=X         burns 150 ms of CPU in work_X, where X is a, b or c
 *   job=X          chooses that for later
 *   say=NAME       prints NAME and its process ID
 *   hold           waits: SIGUSR1 makes it work, SIGUSR2 go on, SIGTERM exit
 *   reap           waits for its children
 *   user=ID, session, exit
 *   exec ...       runs the rest as a program */
#include <grp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static volatile unsigned long sink;

static long long cpu_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

#define WORK(name, step)                                            \
    __attribute__((noinline)) void name(void)                       \
    {                                                               \
        for (long long end = cpu_ns() + 150000000; cpu_ns() < end;) \
            for (int i = 0; i < 200000; i++)                        \
                sink += (step);                                     \
    }

WORK(work_a, 1)
WORK(work_b, 2)
WORK(work_c, 3)

static void (*work)(void) = work_a;
static sigset_t signals;

static void hold(void)
{
    for (int signal; (signal = sigwaitinfo(&signals, NULL)) != SIGUSR2;) {
        if (signal == SIGTERM)
            exit(0);
        if (signal != SIGUSR1)
            continue;
        work();
        dprintf(STDOUT_FILENO, "worked %d\n", getpid());
    }
}

static char **end_of(char **word)
{
    for (int depth = 1; depth && *++word;)
        depth += !strcmp(*word, "fork") - !strcmp(*word, "end");
    return word;
}

static int is_parent_of(long count)
{
    while (count-- > 0)
        if (fork() == 0)
            return 0;
    return 1;
}

static void become(uid_t user)
{
    if (setgroups(0, NULL) != 0 || setgid(user) != 0 || setuid(user) != 0)
        exit(1);
}

int main(int argc, char **argv)
{
    (void)argc;
    sigaddset(&signals, SIGUSR1);
    sigaddset(&signals, SIGUSR2);
    sigaddset(&signals, SIGTERM);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    long times = 1;
    for (char **word = argv + 1; *word && strcmp(*word, "end") != 0; word++) {
        const char *value = strchr(*word, '=') ? strchr(*word, '=') + 1 : "";
        if (strcmp(*word, "fork") == 0) {
            word = is_parent_of(times) ? end_of(word) : word;
            times = 1;
        } else if (strncmp(*word, "times=", 6) == 0) {
            times = strtol(value, NULL, 10);
        } else if (strncmp(*word, "work=", 5) == 0 || strncmp(*word, "job=", 4) == 0) {
            work = *value == 'a' ? work_a : *value == 'b' ? work_b : work_c;
            if (**word == 'w')
                work();
        } else if (strncmp(*word, "say=", 4) == 0) {
            dprintf(STDOUT_FILENO, "%s %d\n", value, getpid());
        } else if (strncmp(*word, "user=", 5) == 0) {
            become((uid_t)strtoul(value, NULL, 10));
        } else if (strcmp(*word, "hold") == 0) {
            hold();
        } else if (strcmp(*word, "reap") == 0) {
            while (wait(NULL) > 0)
                continue;
        } else if (strcmp(*word, "session") == 0) {
            setsid();
        } else if (strcmp(*word, "exec") == 0) {
            return execvp(word[1], word + 1);
        } else {
            return strcmp(*word, "exit") != 0;
        }
    }
    return 0;
}
