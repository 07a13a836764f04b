#include "agent/attach/borrow.h"

#include <cpuid.h>
#include <elf.h>
#include <errno.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include "agent/timer/trap.h"
#include "decode/base/now.h"
#include "decode/base/util.h"

#define RUN_PATIENCE (5 * PTA_SECOND) /* other threads may keep taking a lock that it needs */
#define RED_ZONE 128
#define SYSCALL_LENGTH 2
#define DIRECTION_FLAG 0x400U
#define ALIGNMENT_CHECK_FLAG 0x40000U

/* The layout of an XSAVE area, and the kernel's UC_FP_XSTATE | UC_SIGCONTEXT_SS. */
#define XSAVE_SOFTWARE_BYTES 464
#define XSAVE_HEADER 512
#define XSAVE_LEAST_SIZE 576
#define XSAVE_X87_AND_SSE 3U
#define FRAME_FLAGS 3

/* The kernel's rt_sigframe. */
struct signal_frame {
    uint64_t return_address, flags, link;
    stack_t alternate_stack;
    struct sigcontext context;
    uint64_t signal_mask;
    siginfo_t unused;
};

int pta_gadgets_find(const struct pta_target *target, struct pta_gadgets *gadgets,
                     struct pta_error *error)
{
    static const unsigned char call_and_return[] = { 0x0f, 0x05, 0xc3 };
    static const unsigned char wide_return[] = { 0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05 };
    static const unsigned char short_return[] = { 0xb8, 0x0f, 0, 0, 0, 0x0f, 0x05 };
    const struct pta_object *libc = &target->libc;
    gadgets->call_and_return =
        pta_object_find_code(target, libc, call_and_return, sizeof call_and_return);
    gadgets->signal_return = pta_object_find_code(target, libc, wide_return, sizeof wide_return);
    if (!gadgets->signal_return)
        gadgets->signal_return =
            pta_object_find_code(target, libc, short_return, sizeof short_return);
    if (gadgets->call_and_return && gadgets->signal_return)
        return 0;
    return pta_fail(error, EAGAIN, "start the program with `ptagent run`",
                    "the libc of process %d lacks the instructions that attaching needs",
                    target->pid);
}

/* ptrace gives room for every feature of the CPU, but the kernel takes a frame that is larger than
 * the thread's own (which lacks AMX until asked) for one without any extended state. */
static uint32_t size_in_use(uint64_t features)
{
    uint32_t end = XSAVE_LEAST_SIZE;
    for (unsigned feature = 2; feature < 64; feature++) {
        unsigned size = 0, offset = 0, unused;
        if (features >> feature & 1)
            __get_cpuid_count(0xd, feature, &size, &offset, &unused, &unused);
        end = (uint32_t)pta_max(end, offset + size);
    }
    return end;
}

/* Turns ptrace's XSAVE area into a signal frame's. Returns its size. */
static size_t frame_vector_state(const struct pta_borrow *borrow, unsigned char *area)
{
    uint64_t features;
    memcpy(&features, borrow->vector_state + XSAVE_HEADER, sizeof features);
    uint32_t size = size_in_use(features), end_mark = FP_XSTATE_MAGIC2;
    struct _fpx_sw_bytes description = {
        .magic1 = FP_XSTATE_MAGIC1,
        .extended_size = size + (uint32_t)sizeof end_mark,
        .xstate_bv = features | XSAVE_X87_AND_SSE,
        .xstate_size = size,
    };
    memcpy(area, borrow->vector_state, size);
    memcpy(area + XSAVE_SOFTWARE_BYTES, &description, sizeof description);
    memcpy(area + size, &end_mark, sizeof end_mark);
    return description.extended_size;
}

static struct sigcontext resumed_context(const struct user_regs_struct *from)
{
    /* clang-format off */
    struct sigcontext to = {
        .r8 = from->r8, .r9 = from->r9, .r10 = from->r10, .r11 = from->r11,
        .r12 = from->r12, .r13 = from->r13, .r14 = from->r14, .r15 = from->r15,
        .rdi = from->rdi, .rsi = from->rsi, .rbp = from->rbp, .rbx = from->rbx,
        .rdx = from->rdx, .rax = from->rax, .rcx = from->rcx, .rsp = from->rsp,
        .rip = from->rip, .eflags = from->eflags,
        .cs = (unsigned short)from->cs, .__pad0 = (unsigned short)from->ss,
    };
    /* clang-format on */
    long code = pta_registers_call(from) < 0 ? 0 : -(long)from->rax;
    if (code == PTA_RESTART_WITH_REST) {
        to.rax = (uint64_t)-EINTR; /* rt_sigreturn makes the kernel forget the rest */
    } else if (code >= PTA_RESTART_SYS && code <= PTA_RESTART_UNLESS_HANDLED) {
        to.rax = from->orig_rax;
        to.rip -= SYSCALL_LENGTH;
    }
    return to;
}

static bool write_frame(struct pta_borrow *borrow, const struct pta_target *target)
{
    unsigned char area[sizeof borrow->vector_state + FP_XSTATE_MAGIC2_SIZE];
    size_t area_size = frame_vector_state(borrow, area);
    uint64_t area_address = (borrow->hold->registers.rsp - RED_ZONE - area_size) & ~UINT64_C(63);
    struct signal_frame frame = {
        .return_address = borrow->gadgets.signal_return,
        .flags = FRAME_FLAGS,
        /* Not valid, so the kernel leaves the thread's alternate stack as it is. */
        .alternate_stack.ss_flags = SS_ONSTACK | SS_DISABLE,
        .context = resumed_context(&borrow->hold->registers),
        .signal_mask = borrow->signal_mask,
    };
    frame.context.__fpstate_word = area_address;
    /* Aligned as on entry to a function. */
    borrow->frame = ((area_address - sizeof frame) & ~UINT64_C(15)) - 8;
    return pta_target_write(target, area_address, area, area_size) &&
           pta_target_write(target, borrow->frame, &frame, sizeof frame);
}

int pta_borrow_begin(struct pta_borrow *borrow, const struct pta_target *target,
                     const struct pta_gadgets *gadgets, struct pta_hold *hold,
                     struct pta_error *error)
{
    *borrow = (struct pta_borrow){ .hold = hold, .gadgets = *gadgets };
    struct iovec vectors = { borrow->vector_state, sizeof borrow->vector_state };
    if (ptrace(PTRACE_GETREGSET, hold->tid, NT_X86_XSTATE, &vectors) == 0 &&
        ptrace(PTRACE_GETSIGMASK, hold->tid, sizeof(uint64_t), &borrow->signal_mask) == 0 &&
        vectors.iov_len < sizeof borrow->vector_state && write_frame(borrow, target)) {
        borrow->vector_size = vectors.iov_len;
        return 0;
    }
    return pta_fail(error, EAGAIN, "start the program with `ptagent run`",
                    "can't save the state of thread %d: %s", hold->tid, pta_errno_text(errno));
}

/* Registers go first: from then on, the frame puts the signal mask right. */
static bool divert(struct pta_borrow *borrow, struct user_regs_struct *registers, uint64_t code)
{
    registers->rip = code;
    registers->rsp = borrow->frame;
    registers->orig_rax = UINT64_MAX;
    registers->eflags &= ~(DIRECTION_FLAG | ALIGNMENT_CHECK_FLAG);
    /* A set*id waits for every thread, with a lock that pthread_create needs. A cancellation must
     * wait, since it could not unwind our frames. */
    uint64_t blocked = ~(UINT64_C(1) << (PTA_TRAP_SIGNAL - 1));
    if (ptrace(PTRACE_SETREGS, borrow->hold->tid, NULL, registers) != 0)
        return false;
    borrow->is_diverted = true;
    return ptrace(PTRACE_SETSIGMASK, borrow->hold->tid, sizeof blocked, &blocked) == 0;
}

/* Runs until the thread leaves the gadget's system call, and gives the registers there. */
static bool run_to_gadget(struct pta_borrow *borrow, struct user_regs_struct *registers,
                          uint64_t code)
{
    struct pta_hold *hold = borrow->hold;
    borrow->is_astray = borrow->is_astray || !divert(borrow, registers, code);
    for (uint64_t deadline = pta_now_ns() + RUN_PATIENCE; !borrow->is_astray;) {
        bool has_entered = pta_now_ns() < deadline && pta_hold_step(hold);
        borrow->is_astray = !has_entered || !pta_hold_step(hold) ||
                            ptrace(PTRACE_GETREGS, hold->tid, NULL, registers) != 0;
        long call = pta_registers_call(registers);
        if (!borrow->is_astray && (call == SYS_clone || call == SYS_clone3))
            borrow->new_thread = (pid_t)registers->rax;
        if (registers->rsp == borrow->frame &&
            registers->rip == borrow->gadgets.call_and_return + SYSCALL_LENGTH)
            break;
    }
    return !borrow->is_astray;
}

long pta_borrow_system_call(struct pta_borrow *borrow, long number, const uint64_t arguments[6])
{
    struct user_regs_struct registers = borrow->hold->registers;
    registers.rax = (uint64_t)number;
    registers.rdi = arguments[0];
    registers.rsi = arguments[1];
    registers.rdx = arguments[2];
    registers.r10 = arguments[3];
    registers.r8 = arguments[4];
    registers.r9 = arguments[5];
    bool is_done = run_to_gadget(borrow, &registers, borrow->gadgets.call_and_return);
    return is_done ? (long)registers.rax : -EAGAIN;
}

bool pta_borrow_run(struct pta_borrow *borrow, uint64_t code)
{
    struct user_regs_struct registers = borrow->hold->registers;
    return run_to_gadget(borrow, &registers, code);
}

void pta_borrow_end(struct pta_borrow *borrow)
{
    struct pta_hold *hold = borrow->hold;
    struct iovec vectors = { borrow->vector_state, borrow->vector_size };
    /* Registers go last: until then, the thread is still on its way to the frame. */
    if (borrow->is_diverted && !borrow->is_astray && pta_hold_interrupt(hold) &&
        ptrace(PTRACE_SETREGSET, hold->tid, NT_X86_XSTATE, &vectors) == 0 &&
        ptrace(PTRACE_SETSIGMASK, hold->tid, sizeof(uint64_t), &borrow->signal_mask) == 0)
        ptrace(PTRACE_SETREGS, hold->tid, NULL, &hold->registers);
}
