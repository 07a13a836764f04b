/* The program's threads, and their moves between user code, the kernel and waiting. */
#pragma once

#include "tests/model/tool/packets.h"

#include <libvex_guest_amd64.h>

enum {
    SYSCALL_LENGTH = 2
};

struct thread {
    struct thread *next;
    ThreadId id; /* Valgrind's */
    uint32_t tid;
    uint32_t descriptor_table; /* 0 is the one the process started with */
    struct event *events;
    struct tracer *tracer; /* set while PT runs for it */
    bool traced;           /* it has an enabled PT event, and no packets are being lost */

    uint32_t cpu;
    bool on_cpu, in_user, in_syscall;
    uint64_t stopped_tsc;  /* when it last left translated code */
    uint64_t next_tick;    /* the TSC of the next timer interrupt */
    uint64_t next_account; /* no sample is due before this TSC */
    uint64_t signalled_ip; /* set until the handler starts */
    bool interrupt_pending;

    uint64_t instructions, calls, returns;
    uint64_t accounted_ns, accounted_instructions;
    uint64_t rotated_ns;
    uint32_t rotation; /* which counter group is served first */
    uint32_t recording_index;
    uint64_t recorded_bytes;
};

extern struct thread *threads, *current;
extern uint32_t process_id;
/* The translated code reads these. */
extern uint64_t branches_wanted, next_checkpoint;

struct thread *thread_create(ThreadId id, uint32_t tid, struct thread *creator);
struct thread *thread_by_id(ThreadId id);
struct thread *thread_by_tid(uint32_t tid);
void thread_exit(struct thread *thread);
/* In a forked child: only the calling thread is left, with a new ID. */
void threads_after_fork(void);
uint64_t thread_instructions(const struct thread *thread);

#define GUEST(name) offsetof(VexGuestAMD64State, guest_##name)
uint64_t thread_register(const struct thread *thread, size_t offset);
void thread_set_register(const struct thread *thread, size_t offset, uint64_t value);

/* Makes it the current thread, switching the previous one out. */
void thread_run(struct thread *thread);
void thread_resume_user(struct thread *thread);
void thread_enter_syscall(struct thread *thread);
void thread_take_signal(struct thread *thread);
void thread_request_interrupt(struct thread *thread);
/* Shortens the next few time slices, so that a thread that was woken runs soon. */
void threads_hurry(void);

/* Called by translated code. `done` counts the block's instructions before `ip`. */
void on_branch(uint64_t kind, uint64_t from, uint64_t after, uint64_t to, uint64_t sp);
void on_checkpoint(VexGuestAMD64State *state, uint64_t ip, uint64_t done);
void on_breakpoint(VexGuestAMD64State *state, uint64_t ip, uint64_t done);
