#include "tests/model/tool/thread.h"

#include "tests/model/tool/aux.h"
#include "tests/model/tool/clock.h"
#include "tests/model/tool/control.h"
#include "tests/model/tool/counting.h"
#include "tests/model/tool/recording.h"
#include "tests/model/tool/records.h"
#include "tests/model/tool/truth.h"

#include <pub_tool_machine.h>

enum {
    CHECKPOINT_INSTRUCTIONS = 250,
    HURRIED_SLICE_INSTRUCTIONS = 20000,
    HURRIED_SLICES = 8,
    /* Simulated costs, in TSC ticks. */
    SYSCALL_TICKS = 600,
    INTERRUPT_TICKS = 2000,
    /* A longer system call is taken to have slept. */
    SLEEP_TICKS = 250000,
    TICKS_PER_SECOND = 1000,
    MIGRATION_ODDS = 8,
};

struct thread *threads, *current;
uint32_t process_id;
uint64_t branches_wanted, next_checkpoint;

static uint64_t executed_at_switch, executed_at_yield;
static uint32_t hurried_slices;

struct thread *thread_create(ThreadId id, uint32_t tid, struct thread *creator)
{
    struct thread *thread = allocate(sizeof *thread);
    *thread = (struct thread){ .next = threads, .id = id, .tid = tid };
    threads = thread;
    if (creator) {
        thread->descriptor_table = creator->descriptor_table;
        thread->cpu = random_below(settings.cpus);
        events_inherit(thread, creator);
        records_task(creator, PERF_RECORD_FORK, process_id, tid);
    }
    recording_add_thread(thread);
    return thread;
}

struct thread *thread_by_id(ThreadId id)
{
    if (current && current->id == id)
        return current;
    struct thread *thread = threads;
    while (thread && thread->id != id)
        thread = thread->next;
    return thread;
}

struct thread *thread_by_tid(uint32_t tid)
{
    struct thread *thread = threads;
    while (thread && thread->tid != tid)
        thread = thread->next;
    return thread;
}

uint64_t thread_instructions(const struct thread *thread)
{
    return thread->instructions + (thread == current ? executed - executed_at_switch : 0);
}

uint64_t thread_register(const struct thread *thread, size_t offset)
{
    uint64_t value;
    VG_(get_shadow_regs_area)(thread->id, (UChar *)&value, 0, (PtrdiffT)offset, sizeof value);
    return value;
}

void thread_set_register(const struct thread *thread, size_t offset, uint64_t value)
{
    VG_(set_shadow_regs_area)(thread->id, 0, (PtrdiffT)offset, sizeof value, (const UChar *)&value);
}

static void leave_user(struct thread *thread, uint64_t tsc, uint64_t interrupted_ip)
{
    if (thread->in_user && thread->tracer)
        tracer_leave_user(thread->tracer, tsc, interrupted_ip);
    thread->in_user = false;
    clock_spend(interrupted_ip ? INTERRUPT_TICKS : SYSCALL_TICKS);
}

static void enter_user(struct thread *thread, uint64_t ip)
{
    if (thread->interrupt_pending) {
        thread->interrupt_pending = false;
        aux_interrupt(thread);
    }
    recording_stop_if_full();
    if (thread->tracer)
        tracer_enter_user(thread->tracer, clock_tsc(), ip);
    thread->in_user = true;
    branches_wanted = thread->tracer || truth_covers(thread);
}

static void switch_out(struct thread *thread)
{
    bool preempted = !thread->in_syscall;
    if (thread->in_user)
        leave_user(thread, thread->stopped_tsc, thread_register(thread, GUEST(RIP)));
    counting_account(thread);
    records_switch(thread, thread->stopped_tsc,
                   PERF_RECORD_MISC_SWITCH_OUT |
                       (preempted ? PERF_RECORD_MISC_SWITCH_OUT_PREEMPT : 0));
    thread->on_cpu = false;
    /* On hardware a busy thread would run on beside the reader, ahead of a stale aux_head.
     * So its head moves only when it comes back. */
    if (!preempted)
        aux_stop(thread);
}

static void switch_in(struct thread *thread)
{
    aux_stop(thread);
    if (!model_clock.simulated && random_below(MIGRATION_ODDS) == 0)
        thread->cpu = random_below(settings.cpus);
    thread->on_cpu = true;
    counting_changed(thread);
    thread->next_tick = clock_tsc() + settings.tsc_hz / TICKS_PER_SECOND;
    records_switch(thread, clock_tsc(), 0);
    aux_start(thread);
}

void thread_run(struct thread *thread)
{
    if (thread == current)
        return;
    if (current) {
        switch_out(current);
        current->instructions = thread_instructions(current);
    }
    truth_flush();
    executed_at_switch = executed_at_yield = executed;
    current = thread;
    thread->stopped_tsc = clock_tsc();
    switch_in(thread);
}

static bool sample_is_due(struct thread *thread)
{
    return clock_tsc() >= thread->next_account && counting_poll(thread);
}

void thread_resume_user(struct thread *thread)
{
    thread_run(thread);
    if (thread->in_user)
        return;
    uint64_t ip = thread_register(thread, GUEST(RIP));
    if (thread->in_syscall) {
        control_serve_children();
        if (clock_tsc() - thread->stopped_tsc > SLEEP_TICKS) {
            switch_out(thread);
            switch_in(thread);
        }
        if (sample_is_due(thread))
            counting_take_samples(thread, ip, true);
        thread->in_syscall = false;
    }
    if (thread->signalled_ip)
        truth_add(thread, TRUTH_SIGNAL, clock_tsc(), thread->signalled_ip, ip,
                  thread_register(thread, GUEST(RSP)));
    thread->signalled_ip = 0;
    enter_user(thread, ip);
}

static void interrupt(struct thread *thread, uint64_t ip)
{
    leave_user(thread, clock_tsc(), ip);
    counting_take_samples(thread, ip, false);
    enter_user(thread, ip);
}

void thread_enter_syscall(struct thread *thread)
{
    /* A sample that fell due since the last checkpoint belongs to user code. */
    if (sample_is_due(thread))
        interrupt(thread, thread_register(thread, GUEST(RIP)) - SYSCALL_LENGTH);
    leave_user(thread, clock_tsc(), 0);
    thread->in_syscall = true;
    thread->stopped_tsc = clock_tsc();
    if (thread->descriptor_table)
        threads_hurry();
}

void thread_take_signal(struct thread *thread)
{
    thread_run(thread);
    /* Of two signals in a row, the second interrupts the first one's handler. */
    if (thread->signalled_ip)
        thread_resume_user(thread);
    thread->signalled_ip = thread_register(thread, GUEST(RIP));
    leave_user(thread, clock_tsc(), thread->signalled_ip);
}

void thread_request_interrupt(struct thread *thread)
{
    thread->interrupt_pending = true;
    next_checkpoint = 0;
}

void threads_hurry(void)
{
    hurried_slices = HURRIED_SLICES;
}

void thread_exit(struct thread *thread)
{
    if (thread->in_user)
        leave_user(thread, clock_tsc(), thread_register(thread, GUEST(RIP)));
    counting_account(thread);
    aux_stop(thread);
    records_task(thread, PERF_RECORD_EXIT, process_id, thread->tid);
    truth_add_totals(thread);
    recording_remove_thread(thread);
    events_exit(thread);

    struct thread **link = &threads;
    while (*link != thread)
        link = &(*link)->next;
    *link = thread->next;
    if (current == thread)
        current = NULL;
    VG_(free)(thread);
}

void threads_after_fork(void)
{
    process_id = (uint32_t)KERNEL(getpid, 0);
    *current = (struct thread){ .id = current->id,
                                .tid = process_id,
                                .on_cpu = true,
                                .descriptor_table = current->descriptor_table };
    threads = current;
    executed_at_switch = executed;
}

void on_branch(uint64_t kind, uint64_t from, uint64_t after, uint64_t to, uint64_t sp)
{
    struct thread *thread = current;
    uint64_t tsc = clock_tsc();
    thread->calls += kind == BRANCH_CALL || kind == BRANCH_INDIRECT_CALL;
    thread->returns += kind == BRANCH_RETURN;
    if (truth_fd >= 0)
        truth_add_branch(thread, kind, tsc, from, to, sp);
    if (thread->tracer)
        tracer_branch(thread->tracer, tsc, kind, after, to);
}

void on_checkpoint(VexGuestAMD64State *state, uint64_t ip, uint64_t done)
{
    struct thread *thread = current;
    executed += done;
    next_checkpoint = executed + CHECKPOINT_INSTRUCTIONS;
    if (thread->events) {
        uint64_t tsc = clock_tsc();
        bool tick = tsc >= thread->next_tick;
        if (tick)
            thread->next_tick = tsc + settings.tsc_hz / TICKS_PER_SECOND;
        if (sample_is_due(thread) || tick || thread->interrupt_pending)
            interrupt(thread, ip);
    }
    if (hurried_slices && executed > executed_at_yield + HURRIED_SLICE_INSTRUCTIONS) {
        hurried_slices--;
        executed_at_yield = executed;
        state->host_EvC_COUNTER = 0; /* what is left of Valgrind's time slice */
    }
    executed -= done;
}

void on_breakpoint(VexGuestAMD64State *state, uint64_t ip, uint64_t done)
{
    (void)state;
    executed += done;
    if (counting_hit_breakpoints(current, ip))
        interrupt(current, ip);
    executed -= done;
}
