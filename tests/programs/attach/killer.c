/* Preloaded into `ptagent`: kills it at the KILL_AT_STEP-th ptrace call after it has
 * chosen a thread, so that a test can visit every state in which it may leave that thread.
 * With KILL_PID, that process is killed instead; with SAMPLE_PID, it gets the timer's signal. */
#include <signal.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "agent/timer/trap.h"

static bool is_counting;

static int number(const char *variable)
{
    const char *text = getenv(variable);
    return text ? (int)strtol(text, NULL, 10) : 0;
}

static void step(void)
{
    static long steps;
    if (!is_counting || ++steps != number("KILL_AT_STEP"))
        return;
    pid_t victim = number("KILL_PID"), sampled = number("SAMPLE_PID");
    if (sampled)
        syscall(SYS_rt_tgsigqueueinfo, sampled, sampled, PTA_TRAP_SIGNAL,
                &(siginfo_t){ .si_code = SI_TIMER });
    else
        kill(victim ? victim : getpid(), SIGKILL);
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
