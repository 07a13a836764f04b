/* One thread of another process, stopped with ptrace. If this process dies, the kernel lets the
 * thread go as it is, with any signal that it was about to take. For the command only. */
#pragma once

#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/user.h>

#include "decode/base/error.h"

enum pta_hold_stop {
    PTA_HOLD_RUNNING,
    PTA_HOLD_INTERRUPTED, /* where the kernel is about to restart an interrupted call */
    PTA_HOLD_AT_CALL,     /* entering or leaving a system call */
    PTA_HOLD_SIGNALLED,
    PTA_HOLD_ENDED,
};

struct pta_hold {
    pid_t tid; /* 0 once released */
    enum pta_hold_stop stop;
    int signal;                        /* to deliver on release */
    struct user_regs_struct registers; /* as the thread was found */
    int tripwire; /* a descriptor that is slow to close, so that follows the release; or -1 */
    uint64_t since_ns;
    sigset_t own_mask; /* Ctrl-C and Ctrl-Z wait for the release */
};

/* Runs `work` on a thread of its own. A thread that won't stop in time can't be released, and would
 * stop later with nobody to see to it; but the kernel lets it go when its tracer ends. */
int pta_hold_confine(int (*work)(void *, struct pta_error *), void *argument,
                     struct pta_error *error);

/* Asks the scheduler for a CPU sooner, and for less long. It takes no privilege, and Linux 6.12. */
void pta_hold_prefer_short_turns(void);

/* Holds nothing after a failure. -EAGAIN if the thread ended or took a signal first. */
int pta_hold_take(struct pta_hold *hold, pid_t tid, struct pta_error *error);
/* The same in two steps, for a thread that may first run for up to `patience_ns`, until it gets
 * `ignored_signal`. */
int pta_hold_seize(struct pta_hold *hold, pid_t tid, struct pta_error *error);
int pta_hold_await(struct pta_hold *hold, int ignored_signal, uint64_t patience_ns,
                   struct pta_error *error);
/* Runs the thread to its next entry to or exit from a system call. False if it did anything else
 * than answer another thread's set*id on the way. */
bool pta_hold_step(struct pta_hold *hold);
/* Brings a thread from a call's exit to PTA_HOLD_INTERRUPTED without running any of its code. */
bool pta_hold_interrupt(struct pta_hold *hold);
/* Returns how long the thread was held; 0 if it had been released before. */
uint64_t pta_hold_release(struct pta_hold *hold);

/* What an interrupted system call holds in rax, negated, before the kernel restarts it. */
enum pta_restart {
    PTA_RESTART_SYS = 512,
    PTA_RESTART_ALWAYS = 513,
    PTA_RESTART_UNLESS_HANDLED = 514,
    PTA_RESTART_WITH_REST = 516, /* continues through restart_syscall */
};

/* The system call that the thread is in, or -1. */
static inline long pta_registers_call(const struct user_regs_struct *registers)
{
    return (long)registers->orig_rax < 0 ? -1 : (long)registers->orig_rax;
}
