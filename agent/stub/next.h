/* The functions that the stub stands in front of. Any thread. */
#pragma once

#include <grp.h>
#include <pty.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

int capset(void *header, const void *data);

// clang-format off
#define PTA_EACH_NEXT(X) \
    X(fork) X(daemon) X(forkpty) X(_exit) X(sigaltstack) X(syscall) X(prctl) X(capset) \
    X(execve) X(execv) X(execvp) X(execvpe) X(fexecve) X(execveat) \
    X(setrlimit) X(setrlimit64) X(prlimit) X(prlimit64) \
    X(setuid) X(seteuid) X(setreuid) X(setresuid) X(setgid) X(setegid) X(setregid) X(setresgid) \
    X(setgroups) X(initgroups) X(unshare) X(setns) X(chroot)
// clang-format on

struct pta_next {
#define PTA_NEXT_FIELD(name) __typeof__(&(name)) next_##name;
    PTA_EACH_NEXT(PTA_NEXT_FIELD)
};

extern struct pta_next pta_next;

/* The constructor calls this, since dlsym is unsafe after vfork or in a signal handler. */
void pta_next_find(void);

/* An earlier library's constructor may call before ours has run. */
#define PTA_NEXT(name) (pta_next.next_##name ? (void)0 : pta_next_find(), pta_next.next_##name)
