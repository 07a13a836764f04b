/* The reasons not to attach to a process, each with its remedy. None of these changes it.
 * For the command only. */
#pragma once

#include "agent/attach/target.h"
#include "agent/stub/calls.h"

/* kernel.yama.ptrace_scope, or 0 without Yama. */
int pta_yama_scope(void);
/* -EPERM if that scope keeps the caller from tracing a process that it didn't start. */
int pta_check_yama(int scope, bool has_ptrace_capability, struct pta_error *error);

int pta_check_permission(const struct pta_task *task, struct pta_error *error);
/* Stopped, traced, or protected in a way that forbids borrowing a thread. */
int pta_check_state(const struct pta_task *task, struct pta_error *error);
/* `needed` is 34 for glibc 2.34. Gives the version that the process runs on. */
int pta_check_glibc(const struct pta_target *target, unsigned needed, unsigned *found,
                    struct pta_error *error);
/* Fills *deadly with the calls that the thread's filters kill it for. -ENODATA if the filters
 * can't be read, -EPERM if attaching needs one of those calls. May stop a thread for a moment, and
 * fails as pta_search_any_thread does. */
int pta_check_seccomp(const struct pta_task *task, struct pta_call_set *deadly,
                      struct pta_error *error);
