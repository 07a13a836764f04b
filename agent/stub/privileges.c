/* Calls that an extra thread would break, or that would leave it with rights the host gave up.
 * The agent's threads end before each, and a new one starts after it with the caller's rights. */
#include <linux/seccomp.h>

#include "agent/stub/next.h"
#include "agent/stub/stub.h"
#include "agent/timer/raw.h"
#include "agent/timer/trap.h"

#define UNCHANGED ((unsigned)-1)
/* These work beside other threads. The agent stays behind, and so keeps its address. */
#define HARMLESS_NAMESPACES (CLONE_NEWNET | CLONE_NEWUTS | CLONE_NEWIPC | CLONE_FILES)

/* Set when a thread changed rights of its own without the agent following. glibc repeats set*id
 * on every thread and aborts if the results differ, so the agent must then be out of the way. */
static _Atomic bool rights_differ;

/* The `for_` functions say which pause a call needs; PTA_RUN for none. */
static bool pause_for(enum pta_stop reason)
{
    if (reason == PTA_RUN || !pta_life_is_on() || pta_threads_is_own(gettid()))
        return false;
    pta_life_pause(reason);
    rights_differ = false;
    return true;
}

static long resume_if(bool is_paused, long result)
{
    if (is_paused)
        pta_life_resume();
    return result;
}

#define PAUSED(reason, call)                \
    __extension__({                         \
        bool is_paused = pause_for(reason); \
        resume_if(is_paused, call);         \
    })

/* Whether the call leaves one id where there was another, with no way back. */
static bool is_lasting(long get_call, unsigned real, unsigned effective, unsigned saved)
{
    unsigned now[3] = { 0 };
    if (!pta_life_is_on() || real == UNCHANGED || effective != real || saved != real)
        return false;
    pta_raw_call(get_call, (long)&now[0], (long)&now[1], (long)&now[2], 0, 0, 0);
    return now[0] != real || now[1] != real || now[2] != real;
}

/* Servers make passing changes for every request. glibc carries them to the agent's threads. */
static enum pta_stop for_passing_change(void)
{
    return rights_differ ? PTA_STOP_PAUSE : PTA_RUN;
}

static enum pta_stop for_user(uid_t real, uid_t effective, uid_t saved)
{
    /* The other user may not be able to read the core. */
    bool must_load =
        pta_life_is_on() && !pta_stub_runtime && effective != UNCHANGED && effective != geteuid();
    if (must_load || is_lasting(SYS_getresuid, real, effective, saved))
        return PTA_STOP_PAUSE_FILES;
    return for_passing_change();
}

static enum pta_stop for_group(gid_t real, gid_t effective, gid_t saved)
{
    return is_lasting(SYS_getresgid, real, effective, saved) ? PTA_STOP_PAUSE
                                                             : for_passing_change();
}

/* For what changes the calling thread alone. The main thread's rights count as the program's. */
static enum pta_stop for_one_thread(enum pta_stop reason)
{
    if (!pta_life_is_on())
        return PTA_RUN;
    rights_differ = true;
    return reason != PTA_RUN && gettid() == getpid() ? reason : PTA_RUN;
}

static enum pta_stop for_raw_ids(long get_call, long real, long effective, long saved)
{
    bool lasts = is_lasting(get_call, (unsigned)real, (unsigned)effective, (unsigned)saved);
    return for_one_thread(lasts ? PTA_STOP_PAUSE_FILES : PTA_RUN);
}

static enum pta_stop for_namespaces(long kinds)
{
    return kinds & ~HARMLESS_NAMESPACES ? for_one_thread(PTA_STOP_PAUSE_FILES) : PTA_RUN;
}

static enum pta_stop for_prctl(long option, long operation)
{
    switch ((int)option) {
    case PR_CAP_AMBIENT:
        return operation == PR_CAP_AMBIENT_IS_SET ? PTA_RUN : for_one_thread(PTA_STOP_PAUSE);
    case PR_SET_KEEPCAPS:
    case PR_SET_SECUREBITS:
    case PR_CAPBSET_DROP:
        return for_one_thread(PTA_STOP_PAUSE);
    default:
        return PTA_RUN;
    }
}

static enum pta_stop for_system_call(long number, long a, long b, long c)
{
    switch (number) {
    case SYS_setuid:
    case SYS_setgid:
        return for_raw_ids(number == SYS_setuid ? SYS_getresuid : SYS_getresgid, a, a, a);
    case SYS_setreuid:
    case SYS_setregid:
        return for_raw_ids(number == SYS_setreuid ? SYS_getresuid : SYS_getresgid, a, b, b);
    case SYS_setresuid:
    case SYS_setresgid:
        return for_raw_ids(number == SYS_setresuid ? SYS_getresuid : SYS_getresgid, a, b, c);
    case SYS_setgroups:
        return for_one_thread(PTA_RUN);
    case SYS_capset:
    case SYS_landlock_restrict_self:
        return for_one_thread(PTA_STOP_PAUSE_FILES);
    case SYS_unshare:
        return for_namespaces(a);
    case SYS_setns:
        return for_namespaces((int)b ? b : -1);
    case SYS_chroot:
    case SYS_pivot_root:
        return PTA_STOP_PAUSE_FILES;
    case SYS_prctl:
        return for_prctl(a, b);
    default:
        return PTA_RUN;
    }
}

/* words[0] is the call's number. Allocators call this before dlsym may be used. */
static long pass_on(const long *words)
{
    if (pta_next.next_syscall)
        return pta_next.next_syscall(words[0], words[1], words[2], words[3], words[4], words[5],
                                     words[6]);
    return pta_raw_to_libc(
        pta_raw_call(words[0], words[1], words[2], words[3], words[4], words[5], words[6]));
}

static bool installs_filter(const long *words)
{
    if (words[0] == SYS_seccomp) /* libseccomp asks what is supported with calls that must fail */
        return (int)words[1] == SECCOMP_SET_MODE_FILTER
                   ? words[3] != 0
                   : (int)words[1] == SECCOMP_SET_MODE_STRICT && !(int)words[2] && !words[3];
    return words[0] == SYS_prctl && (int)words[1] == PR_SET_SECCOMP &&
           (words[2] == SECCOMP_MODE_STRICT || (words[2] == SECCOMP_MODE_FILTER && words[3]));
}

static bool takes_hidden_signal(const long *words)
{
    return words[0] == SYS_rt_sigaction && (int)words[1] == PTA_TRAP_SIGNAL && words[2];
}

static __attribute__((noinline)) long make_call(long number, long a, long b, long c, long d, long e,
                                                long f)
{
    const long words[] = { number, a, b, c, d, e, f };
    if (installs_filter(words) && pta_life_is_on()) {
        bool is_strict = number == SYS_prctl ? b == SECCOMP_MODE_STRICT : !c;
        return pta_sandbox_install(is_strict ? NULL : (const struct sock_fprog *)c, pass_on, words);
    }
    if (takes_hidden_signal(words) && pta_life_is_on()) {
        struct pta_error why;
        pta_fail(&why, EBUSY, NULL, "the program took signal %d from glibc, which threads need",
                 PTA_TRAP_SIGNAL);
        pta_life_step_aside(&why);
    }
    return PAUSED(for_system_call(number, a, b, c), pass_on(words));
}

/* Declared with fixed arguments, which x86-64 passes just as it does variable ones. */
PTA_EXPORT long pta_syscall(long number, long a, long b, long c, long d, long e,
                            long f) __asm__("syscall");
PTA_EXPORT int pta_prctl(int option, long a, long b, long c, long d) __asm__("prctl");

long pta_syscall(long number, long a, long b, long c, long d, long e, long f)
{
    /* A tail call: futex is hot, and the children of the other two return on no stack of ours. */
    bool is_direct = number == SYS_futex || number == SYS_clone || number == SYS_vfork;
    if (is_direct && pta_next.next_syscall)
        return pta_next.next_syscall(number, a, b, c, d, e, f);
    return make_call(number, a, b, c, d, e, f);
}

int pta_prctl(int option, long a, long b, long c, long d)
{
    if (option == PR_SET_SECCOMP || !pta_next.next_prctl)
        return (int)make_call(SYS_prctl, option, a, b, c, d, 0);
    return (int)PAUSED(for_prctl(option, a), pta_next.next_prctl(option, a, b, c, d));
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name, bugprone-macro-parentheses)

#define INTERPOSE(name, parameters, arguments, reason)        \
    PTA_EXPORT int name parameters                            \
    {                                                         \
        return (int)PAUSED(reason, PTA_NEXT(name) arguments); \
    }

INTERPOSE(setuid, (uid_t id), (id), for_user(id, id, id))
INTERPOSE(seteuid, (uid_t id), (id), for_user(UNCHANGED, id, UNCHANGED))
INTERPOSE(setreuid, (uid_t real, uid_t id), (real, id), for_user(real, id, id))
INTERPOSE(setresuid, (uid_t real, uid_t id, uid_t saved), (real, id, saved),
          for_user(real, id, saved))
INTERPOSE(setgid, (gid_t id), (id), for_group(id, id, id))
INTERPOSE(setegid, (gid_t id), (id), for_passing_change())
INTERPOSE(setregid, (gid_t real, gid_t id), (real, id), for_group(real, id, id))
INTERPOSE(setresgid, (gid_t real, gid_t id, gid_t saved), (real, id, saved),
          for_group(real, id, saved))
INTERPOSE(setgroups, (size_t count, const gid_t *groups), (count, groups), for_passing_change())
INTERPOSE(initgroups, (const char *user, gid_t group), (user, group), for_passing_change())
INTERPOSE(capset, (void *header, const void *data), (header, data),
          for_system_call(SYS_capset, 0, 0, 0))
INTERPOSE(unshare, (int kinds), (kinds), for_system_call(SYS_unshare, kinds, 0, 0))
INTERPOSE(setns, (int file, int kinds), (file, kinds), for_system_call(SYS_setns, file, kinds, 0))
INTERPOSE(chroot, (const char *path), (path), for_system_call(SYS_chroot, 0, 0, 0))

PTA_EXPORT int sigaltstack(const stack_t *stack, stack_t *old)
{
    if (stack && !(stack->ss_flags & SS_DISABLE))
        pta_trap_note_signal_stack(stack->ss_size);
    return PTA_NEXT(sigaltstack)(stack, old);
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name, bugprone-macro-parentheses)
