/* What /proc says about another process or thread. For the command only. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "decode/base/array.h"
#include "decode/base/error.h"

/* IDs are as the caller's namespaces see them. */
struct pta_task {
    pid_t tid, pid, parent, tracer;
    pid_t inner_tid, inner_pid; /* as the task itself sees them */
    uid_t uid;                  /* effective */
    gid_t gid;
    char name[64];
    char state; /* R, S, D, T, t or Z */
    unsigned threads;
    unsigned seccomp_mode, seccomp_filters;
    uint64_t capabilities;   /* effective */
    uint64_t signals_in_use; /* handled or blocked; bit 0 is signal 1 */
    bool no_new_privileges, has_shadow_stack;
};

typedef PTA_ARRAY(pid_t) pta_ids;

struct pta_proc_path {
    char text[1280];
};

/* /proc/ID/ and the formatted rest. */
struct pta_proc_path pta_proc_path(pid_t id, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* `id` is a process's or a thread's. -ESRCH if there is none. */
int pta_task_read(pid_t id, struct pta_task *task, struct pta_error *error);
/* Finds a live thread of the process with this ID, or of the one that this thread is in. */
int pta_find_live_thread(pid_t id, struct pta_task *task, struct pta_error *error);
/* -EAGAIN, for a process that is no longer what it was. */
int pta_fail_changed(pid_t pid, struct pta_error *error);
bool pta_task_has_ended(const struct pta_task *task);
/* As a child of vfork does until it runs a program. False also where that can't be told. */
bool pta_task_shares_parents_memory(const struct pta_task *task);
/* Its `ulimit -s` in bytes; UINT64_MAX for none, and where that can't be told. */
uint64_t pta_task_stack_limit(const struct pta_task *task);
/* Whether our root is root in its user namespace too, as under systemd's PrivateUsers. */
bool pta_task_knows_root(const struct pta_task *task);
bool pta_task_can(const struct pta_task *task, int capability);
/* `kind` is a name in /proc/ID/ns. True also where that can't be told. */
bool pta_tasks_share_namespace(pid_t one, pid_t other, const char *kind);
/* The same, with us. */
bool pta_task_shares_namespace(pid_t id, const char *kind);

/* Both append. Threads come oldest first, and a parent before its children. */
void pta_list_threads(pid_t pid, pta_ids *threads);
void pta_list_descendants(pid_t pid, pta_ids *descendants);
