#include "agent/attach/hold.h"

#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "agent/timer/trap.h"
#include "decode/base/now.h"

#define STOP_PATIENCE (3 * PTA_SECOND)
#define CALL_STOP (SIGTRAP | 0x80)

struct errand {
    int (*work)(void *, struct pta_error *);
    void *argument;
    struct pta_error *error;
    sigset_t mask;
    int result;
};

static void *run_errand(void *argument)
{
    struct errand *errand = argument;
    pthread_sigmask(SIG_SETMASK, &errand->mask, NULL);
    errand->result = errand->work(errand->argument, errand->error);
    return NULL;
}

int pta_hold_confine(int (*work)(void *, struct pta_error *), void *argument,
                     struct pta_error *error)
{
    struct errand errand = { .work = work, .argument = argument, .error = error };
    /* Only the tracer knows when Ctrl-Z may be taken. */
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &errand.mask);
    pthread_t tracer;
    if (pthread_create(&tracer, NULL, run_errand, &errand) == 0)
        pthread_join(tracer, NULL);
    else
        run_errand(&errand);
    pthread_sigmask(SIG_SETMASK, &errand.mask, NULL);
    return errand.result;
}

/* A held thread waits for us, so we should wait for no CPU. Without privilege this does nothing. */
static void set_urgency(bool is_urgent)
{
    if (sched_getscheduler(0) == (is_urgent ? SCHED_OTHER : SCHED_FIFO))
        sched_setscheduler(0, is_urgent ? SCHED_FIFO : SCHED_OTHER,
                           &(struct sched_param){ .sched_priority = is_urgent });
}

void pta_hold_prefer_short_turns(void)
{
    /* The kernel's sched_attr, whose header clashes with glibc's. */
    struct {
        uint32_t size, policy;
        uint64_t flags;
        int32_t nice;
        uint32_t priority;
        uint64_t turn_ns, deadline_ns, period_ns;
    } wish = { sizeof wish, SCHED_OTHER, .nice = nice(0), .turn_ns = 100 * PTA_MICROSECOND };
    if (sched_getscheduler(0) == SCHED_OTHER)
        syscall(SYS_sched_setattr, 0, &wish, 0);
}

static void note_stop(struct pta_hold *hold, siginfo_t *event)
{
    hold->signal = 0;
    if (event->si_code != CLD_TRAPPED) {
        /* An ended thread waits for its tracer to collect it. */
        waitid(P_PID, (id_t)hold->tid, event, WEXITED | WNOHANG | __WALL);
        hold->stop = PTA_HOLD_ENDED;
    } else if (event->si_status == CALL_STOP) {
        hold->stop = PTA_HOLD_AT_CALL;
    } else if (event->si_status == (SIGTRAP | PTRACE_EVENT_STOP << 8)) {
        hold->stop = PTA_HOLD_INTERRUPTED;
    } else {
        hold->stop = PTA_HOLD_SIGNALLED;
        hold->signal = event->si_status >> 8 ? 0 : event->si_status;
    }
}

/* WNOWAIT leaves a signal with the thread, so that it isn't lost if we die. */
static enum pta_hold_stop wait_for_stop(struct pta_hold *hold, uint64_t patience_ns)
{
    sigset_t child;
    sigemptyset(&child);
    sigaddset(&child, SIGCHLD);
    hold->stop = PTA_HOLD_RUNNING;
    for (uint64_t deadline = pta_now_ns() + patience_ns; hold->stop == PTA_HOLD_RUNNING;) {
        bool is_late = pta_now_ns() > deadline;
        siginfo_t event = { 0 };
        if (waitid(P_PID, (id_t)hold->tid, &event,
                   WSTOPPED | WEXITED | WNOHANG | WNOWAIT | __WALL) != 0)
            hold->stop = PTA_HOLD_ENDED;
        else if (event.si_pid)
            note_stop(hold, &event);
        else if (is_late)
            break;
        else
            sigtimedwait(&child, NULL, &(struct timespec){ .tv_nsec = 5 * PTA_MILLISECOND });
    }
    return hold->stop;
}

/* epoll_wait and a few others answer any stop with EINTR. With this code instead, the kernel
 * starts the call again unless one of the program's own handlers runs. */
static void hide_interruption(struct pta_hold *hold)
{
    long call = pta_registers_call(&hold->registers);
    if (call < 0 || call == SYS_close || (long)hold->registers.rax != -EINTR)
        return;
    hold->registers.rax = (uint64_t)-PTA_RESTART_UNLESS_HANDLED;
    ptrace(PTRACE_SETREGS, hold->tid, NULL, &hold->registers);
}

int pta_hold_seize(struct pta_hold *hold, pid_t tid, struct pta_error *error)
{
    *hold = (struct pta_hold){ .tripwire = -1 };
    /* Without the option, dying at a system call's stop would leave the thread a real SIGTRAP. */
    if (ptrace(PTRACE_SEIZE, tid, NULL, PTRACE_O_TRACESYSGOOD) != 0)
        return pta_fail(error, EAGAIN, "`ptagent doctor --pid PID` shows what stands in the way",
                        "can't trace thread %d: %s", tid, pta_errno_text(errno));
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, &hold->own_mask);
    signal(SIGCHLD, SIG_DFL);
    hold->tid = tid;
    set_urgency(true);
    return 0;
}

int pta_hold_await(struct pta_hold *hold, int ignored_signal, uint64_t patience_ns,
                   struct pta_error *error)
{
    pid_t tid = hold->tid;
    if (!patience_ns || wait_for_stop(hold, patience_ns) == PTA_HOLD_RUNNING) {
        ptrace(PTRACE_INTERRUPT, tid, NULL, NULL);
        wait_for_stop(hold, STOP_PATIENCE);
    }
    hold->since_ns = pta_now_ns();
    if (ignored_signal && hold->signal == ignored_signal) {
        hold->stop = PTA_HOLD_INTERRUPTED;
        hold->signal = 0;
    }
    enum pta_hold_stop stop = hold->stop;
    bool is_read = ptrace(PTRACE_GETREGS, tid, NULL, &hold->registers) == 0;
    if (is_read)
        hide_interruption(hold);
    if (is_read && stop == PTA_HOLD_INTERRUPTED)
        return 0;
    pta_hold_release(hold);
    if (stop == PTA_HOLD_RUNNING)
        return pta_fail(error, ETIMEDOUT,
                        "try again when it is no longer frozen or waiting for I/O",
                        "thread %d did not stop", tid);
    return pta_fail(error, EAGAIN, "try again", "thread %d ended or took a signal", tid);
}

int pta_hold_take(struct pta_hold *hold, pid_t tid, struct pta_error *error)
{
    int result = pta_hold_seize(hold, tid, error);
    return result < 0 ? result : pta_hold_await(hold, 0, 0, error);
}

/* The agent's timer shares glibc's signal. Its sample would be of our work, and its handler would
 * make the kernel forget the rest of an interrupted sleep. */
static long signal_to_pass_on(const struct pta_hold *hold)
{
    siginfo_t details;
    bool is_sample =
        ptrace(PTRACE_GETSIGINFO, hold->tid, NULL, &details) == 0 && details.si_code == SI_TIMER;
    return is_sample ? 0 : hold->signal;
}

bool pta_hold_step(struct pta_hold *hold)
{
    ptrace(PTRACE_SYSCALL, hold->tid, NULL, NULL);
    while (wait_for_stop(hold, STOP_PATIENCE) == PTA_HOLD_SIGNALLED &&
           hold->signal == PTA_TRAP_SIGNAL)
        ptrace(PTRACE_SYSCALL, hold->tid, NULL, signal_to_pass_on(hold));
    return hold->stop == PTA_HOLD_AT_CALL;
}

bool pta_hold_interrupt(struct pta_hold *hold)
{
    ptrace(PTRACE_INTERRUPT, hold->tid, NULL, NULL);
    ptrace(PTRACE_CONT, hold->tid, NULL, NULL);
    return wait_for_stop(hold, STOP_PATIENCE) == PTA_HOLD_INTERRUPTED;
}

uint64_t pta_hold_release(struct pta_hold *hold)
{
    if (!hold->tid)
        return 0;
    if (hold->stop == PTA_HOLD_RUNNING) {
        ptrace(PTRACE_INTERRUPT, hold->tid, NULL, NULL);
        wait_for_stop(hold, STOP_PATIENCE);
    }
    /* Read first: the thread may well take this CPU as it wakes. */
    uint64_t held_ns = pta_now_ns() - hold->since_ns;
    if (ptrace(PTRACE_DETACH, hold->tid, NULL, (long)hold->signal) != 0 &&
        hold->stop != PTA_HOLD_ENDED && hold->stop != PTA_HOLD_RUNNING)
        wait_for_stop(hold, STOP_PATIENCE); /* it was killed while stopped */
    hold->tid = 0;
    set_urgency(false);
    if (hold->tripwire >= 0)
        close(hold->tripwire);
    sigprocmask(SIG_SETMASK, &hold->own_mask, NULL);
    return held_ns;
}
