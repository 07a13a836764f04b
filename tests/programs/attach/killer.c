/* Preloaded into `ptagent`: kills it at the KILL_AT_STEP-th ptrace call after it has
 * chosen a thread, so that a test can visit every state in which it may leave that thread. */
#include <signal.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <unistd.h>

static bool is_counting;

static void step(void)
{
    static long steps;
    const char *last = getenv("KILL_AT_STEP");
    if (is_counting && last && ++steps == strtol(last, NULL, 10))
        kill(getpid(), SIGKILL);
}

long ptrace(enum __ptrace_request request, ...)
{
    va_list arguments;
    va_start(arguments, request);
    pid_t tid = va_arg(arguments, pid_t);
    void *address = va_arg(arguments, void *), *data = va_arg(arguments, void *);
    va_end(arguments);
    is_counting |= request == PTRACE_GETREGSET;
    step();
    return syscall(SYS_ptrace, request, tid, address, data);
}
