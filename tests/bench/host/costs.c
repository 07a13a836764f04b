/* What the stub adds to the calls that it stands in front of. Run it bare and preloaded. */
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "decode/base/now.h"

#define ROUNDS 301

static void run_true(void)
{
    pid_t child;
    if (posix_spawn(&child, "/bin/true", NULL, NULL, (char *[]){ "true", NULL }, environ) == 0)
        waitpid(child, NULL, 0);
}

static void fork_and_exit(void)
{
    pid_t child = fork();
    if (child == 0)
        _exit(0);
    waitpid(child, NULL, 0);
}

static void set_effective_user(void)
{
    if (seteuid(geteuid()) != 0)
        abort();
}

static void make_system_call(void)
{
    syscall(SYS_getppid);
}

static void restart_the_agent(void)
{
    prctl(PR_SET_KEEPCAPS, 0, 0, 0, 0);
}

static int by_value(const void *a, const void *b)
{
    return pta_compare(*(const uint64_t *)a, *(const uint64_t *)b);
}

static void measure(const char *name, void (*step)(void))
{
    uint64_t times[ROUNDS];
    for (size_t i = 0; i < ROUNDS; i++) {
        uint64_t start = pta_now_ns();
        step();
        times[i] = pta_now_ns() - start;
    }
    qsort(times, ROUNDS, sizeof *times, by_value);
    uint64_t median = times[ROUNDS / 2];
    printf("%-24s median %9.2f us, least %9.2f us\n", name, (double)median / 1e3,
           (double)times[0] / 1e3);
    fflush(stdout);
}

int main(void)
{
    usleep(200000); /* until the agent records */
    measure("/bin/true", run_true);
    measure("fork and _exit", fork_and_exit);
    measure("seteuid", set_effective_user);
    measure("syscall(SYS_getppid)", make_system_call);
    measure("prctl(PR_SET_KEEPCAPS)", restart_the_agent);
    return 0;
}
