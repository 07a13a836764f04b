/* The timer source's signal handler and what it shares with the agent. The stub holds the
 * live copy, so that a late signal finds valid code and data whatever became of the core.
 *
 * Threads: the handler runs on host threads and fills free slots; the agent empties
 * them. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

#include "decode/unwind/unwind.h"

/* glibc keeps this signal for set*id, and hides it from programs: they can't handle, ignore, block
 * or wait for it. So it is never the host's, and glibc's handler ignores a stray one. */
#define PTA_TRAP_SIGNAL 33
#define PTA_TRAP_STACK_SIZE 32768

enum pta_slot_state {
    PTA_SLOT_FREE,
    PTA_SLOT_FILLING,
    PTA_SLOT_FULL
};

struct pta_slot {
    _Atomic int state;
    int tid;
    uint64_t cpu_ns;
    struct pta_snapshot snapshot;
    unsigned char stack[PTA_TRAP_STACK_SIZE];
};

struct pta_slots {
    _Atomic uint64_t period_ns, sampled_ns, lost;
    _Atomic uint32_t *bell;
    int pid;
    bool may_read_memory; /* with process_vm_readv; if not, coroutines' stacks are cut short */
    size_t count;
    struct pta_slot slot[];
};

struct pta_trap {
    /* Puts the handler in front of glibc's, for good. -EBUSY if glibc's isn't there, as before
     * the process's first pthread_create, or if the program has since replaced ours. */
    int (*install)(void);
    _Atomic(struct pta_slots *) slots; /* NULL: signals are dropped */
    _Atomic uint32_t handlers_running; /* slots may be freed once unset and this reads 0 */
};

struct pta_trap *pta_trap(void);
/* Tells of an alternate signal stack, which may be too small to take a sample on. Any thread. */
void pta_trap_note_signal_stack(size_t size);
