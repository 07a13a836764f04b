/* Runs code on a held thread and gives the thread back as it was.
 *
 * A signal frame with the thread's whole state is first written below its red zone, and all that
 * runs on the thread returns into rt_sigreturn on that frame. So there is no instant at which the
 * thread depends on this process. For the command only. */
#pragma once

#include "agent/attach/hold.h"
#include "agent/attach/target.h"

/* Free stack that a thread needs: for the frame, pthread_create and any allocator under it. */
#define PTA_BORROW_STACK (40 * UINT64_C(1024))

/* Instructions in the target's libc. */
struct pta_gadgets {
    uint64_t call_and_return; /* syscall; ret */
    uint64_t signal_return;   /* mov $SYS_rt_sigreturn, %rax; syscall */
};

int pta_gadgets_find(const struct pta_target *target, struct pta_gadgets *gadgets,
                     struct pta_error *error);

struct pta_borrow {
    struct pta_hold *hold;
    struct pta_gadgets gadgets;
    uint64_t frame, signal_mask;
    bool is_diverted;
    bool is_astray;   /* it stopped unexpectedly, and is left to restore itself */
    pid_t new_thread; /* the last that it made, as the target numbers it */
    size_t vector_size;
    _Alignas(64) unsigned char vector_state[16 * 1024];
};

int pta_borrow_begin(struct pta_borrow *borrow, const struct pta_target *target,
                     const struct pta_gadgets *gadgets, struct pta_hold *hold,
                     struct pta_error *error);
/* The call's result; -EAGAIN if the thread went astray. */
long pta_borrow_system_call(struct pta_borrow *borrow, long number, const uint64_t arguments[6]);
/* The code must end by jumping to `call_and_return`, with the stack pointer it began with. */
bool pta_borrow_run(struct pta_borrow *borrow, uint64_t code);
/* Leaves the thread held. Unlike the frame, this keeps the rest of an interrupted sleep. */
void pta_borrow_end(struct pta_borrow *borrow);
