#include "tests/model/tool/truth.h"

#include "tests/model/tool/clock.h"

#include <fcntl.h>

int truth_fd = -1;

static struct truth_record pending[4096];
static size_t pending_count;

void truth_open(const char *path)
{
    /* Appending lets all the processes of a family share the file. */
    truth_fd = output_open(path, O_APPEND);
}

bool truth_covers(const struct thread *thread)
{
    /* Threads with a descriptor table of their own are the agent's. */
    return truth_fd >= 0 &&
           (thread->traced || (!settings.truth_traced && !thread->descriptor_table));
}

void truth_flush(void)
{
    output_write(truth_fd, pending, pending_count * sizeof *pending);
    pending_count = 0;
}

void truth_add(const struct thread *thread, enum truth_kind kind, uint64_t tsc, uint64_t from,
               uint64_t to, uint64_t sp)
{
    if (truth_fd < 0)
        return;
    pending[pending_count++] = (struct truth_record){ tsc, from, to, sp, thread->tid, kind };
    if (pending_count == COUNT_OF(pending))
        truth_flush();
}

void truth_add_branch(const struct thread *thread, enum branch kind, uint64_t tsc, uint64_t from,
                      uint64_t to, uint64_t sp)
{
    static const enum truth_kind kinds[] = {
        [BRANCH_TAKEN] = TRUTH_BRANCH,       [BRANCH_JUMP] = TRUTH_JUMP,
        [BRANCH_CALL] = TRUTH_CALL,          [BRANCH_INDIRECT_JUMP] = TRUTH_JUMP,
        [BRANCH_INDIRECT_CALL] = TRUTH_CALL, [BRANCH_RETURN] = TRUTH_RETURN,
    };
    bool wanted = kind != BRANCH_NOT_TAKEN && (kind != BRANCH_TAKEN || settings.truth_branches);
    if (wanted && truth_covers(thread))
        truth_add(thread, kinds[kind], tsc, from, to, sp);
}

void truth_add_totals(const struct thread *thread)
{
    truth_add(thread, TRUTH_TOTALS, clock_tsc(), thread_instructions(thread), thread->calls,
              thread->returns);
    truth_flush();
}

void truth_set_traced(struct thread *thread, bool traced)
{
    if (thread->traced != traced)
        truth_add(thread, traced ? TRUTH_TRACE_ON : TRUTH_TRACE_OFF, clock_tsc(), 0, 0, 0);
    thread->traced = traced;
}
