/* Shared by the stub's own files. The stub runs on the host's libc.
 *
 * Threads: as each group says. What host threads call keeps errno. */
#pragma once

#include "agent/core/core.h"
#include "agent/runtime/runtime.h"
#include "agent/stub/attach.h"

extern struct pta_link pta_stub_link;

/* life.c: starting and stopping the agent. Host threads. */

/* With the link's settings filled in. Unless `at_once`, the agent waits a moment first, so that a
 * short-lived process never loads the core. */
int pta_life_begin(bool at_once);
/* Whether this process has an agent; false in a child of vfork or of a raw clone. */
bool pta_life_is_on(void);
/* Starts the agent at once, and waits until it records or has given up. */
void pta_life_await(void);
/* Returns once the agent's threads are gone. Pauses nest; the last resume starts a new thread,
 * with the caller's credentials. */
void pta_life_pause(enum pta_stop reason);
void pta_life_resume(void);
/* Stops the agent for good, and logs why. */
void pta_life_step_aside(const struct pta_error *why);
/* Before an exec, and at the end. Safe in a signal handler. */
void pta_life_flush(void);
void pta_life_exit(void);
void pta_life_detach(void);
/* In a forked child: forgets the parent's agent, and leaves the state at STARTING. Returns whether
 * the child should have one. */
bool pta_life_reset(void);
void pta_life_begin_in_child(void);

/* threads.c: the agent's threads. */

/* Negative if this host can't bear another thread. */
int pta_threads_init(struct pta_error *error);
/* The decode thread, from a host thread. Nobody joins it. */
int pta_threads_start_first(void *(*run)(void *));
int pta_threads_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument);
void pta_threads_join(pthread_t thread);
/* Waits until the kernel has let go of a thread that is ending. */
void pta_threads_await_gone(pid_t tid);
bool pta_threads_is_own(pid_t tid);

/* load.c: the core's library. */

extern const struct pta_runtime *_Atomic pta_stub_runtime; /* NULL until loaded */
/* Host threads. "" means beside the stub. */
void pta_load_locate(const char *core_path);
/* The decode thread. -EAGAIN if the host is forking just now. */
int pta_load(struct pta_error *error);
/* Any thread. Whether pta_load is waiting for a host thread's dlopen. */
bool pta_load_awaits_lock(void);
/* Around a fork, in the parent; they nest. */
void pta_load_hold(void);
void pta_load_release(void);
/* In a forked child. False if the fork caught the loader at work after all. */
bool pta_load_reset(void);

/* sandbox.c: what seccomp lets the agent do. */

/* The decode thread, before anything but the most basic system calls. */
int pta_sandbox_examine(struct pta_error *error);
bool pta_sandbox_may_call(long number);
void pta_sandbox_assume(
    const struct pta_call_set *calls); /* the deadly ones; NULL: nothing is known */
/* Host threads: makes the call that installs a filter, or strict mode if `filter` is NULL. */
long pta_sandbox_install(const struct sock_fprog *filter, long (*call)(const long *),
                         const long *arguments);

/* say.c: the little that the stub writes. */

/* Host threads, at the start: notes which file stderr is. */
void pta_say_init(void);
void pta_say_from_host(const struct pta_error *error);
void pta_say_in_log(const struct pta_error *error); /* agent threads too */
/* Agent threads. */
void pta_say(const char *line);
void pta_say_error(const struct pta_error *error);
