#include "agent/timer/trap.h"

#include <limits.h>
#include <linux/futex.h>
#include <signal.h>
#include <sys/uio.h>
#include <ucontext.h>
#include <unistd.h>

#include "agent/runtime/pages.h"
#include "agent/timer/raw.h"

/* The handler may interrupt anything, a sanitizer's runtime too, so it calls nothing. */
#define IN_HANDLER __attribute__((no_sanitize("address", "thread")))
/* A stack pointer further than this below the thread's top is taken for a coroutine's. */
#define DEEPEST_STACK (8 * PTA_MIB)

struct kernel_action {
    void (*handler)(int, siginfo_t *, void *);
    unsigned long flags;
    void (*restorer)(void);
    uint64_t mask;
};

extern void *__libc_stack_end;

static int install(void);

static struct pta_trap trap = { .install = install };
static struct kernel_action glibc_action;
static uintptr_t main_stack_top;
static _Atomic bool shun_signal_stacks;

/* How far down the thread's own stack is known to be readable, and whether it ends there. */
static _Thread_local __attribute__((tls_model("initial-exec"))) struct {
    uintptr_t top, lowest;
    bool ends;
} own_stack;

/* The top of the thread's own stack, if `pointer` is in it; else 0. glibc keeps a thread's control
 * block at the top of its stack and a guard page below, so what is readable without a break from
 * the one downwards can't be unmapped while the thread lives. */
IN_HANDLER static uintptr_t own_stack_top(uintptr_t pointer, bool is_main)
{
    uintptr_t top = is_main ? main_stack_top : (uintptr_t)__builtin_thread_pointer();
    if (pointer >= top || top - pointer > DEEPEST_STACK)
        return 0;
    if (own_stack.top != top) {
        own_stack.top = top;
        own_stack.lowest = top & -PTA_PAGE;
        own_stack.ends = false;
    }
    while (pointer < own_stack.lowest && !own_stack.ends) {
        own_stack.ends = !pta_raw_is_readable(own_stack.lowest - PTA_PAGE);
        own_stack.lowest -= own_stack.ends ? 0 : PTA_PAGE;
    }
    return pointer >= own_stack.lowest ? top : 0;
}

IN_HANDLER static size_t copy_bytes(void *to, uintptr_t from, size_t size)
{
    size_t left = size;
    __asm__ volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(left) : : "memory");
    return size;
}

IN_HANDLER static size_t copy_stack(const struct pta_slots *slots, struct pta_slot *slot)
{
    uintptr_t pointer = slot->snapshot.registers[PTA_RSP];
    uintptr_t top = own_stack_top(pointer, slot->tid == slots->pid);
    if (top)
        return copy_bytes(slot->stack, pointer,
                          top - pointer < sizeof slot->stack ? top - pointer : sizeof slot->stack);
    /* A stack of unknown size, whose neighbour may be unmapped at any moment. */
    if (slots->may_read_memory) {
        struct iovec to = { slot->stack, sizeof slot->stack };
        struct iovec from = { (void *)pointer, sizeof slot->stack };
        long size = pta_raw_call(SYS_process_vm_readv, slot->tid, (long)&to, 1, (long)&from, 1, 0);
        if (size > 0)
            return (size_t)size;
    }
    return pta_raw_is_readable(pointer) ? copy_bytes(slot->stack, pointer, -pointer % PTA_PAGE) : 0;
}

/* The lowest free slot, so that few pages are ever touched. */
IN_HANDLER static struct pta_slot *claim_slot(struct pta_slots *slots)
{
    for (size_t i = 0; i < slots->count; i++) {
        int state = PTA_SLOT_FREE;
        if (atomic_compare_exchange_strong(&slots->slot[i].state, &state, PTA_SLOT_FILLING))
            return &slots->slot[i];
    }
    return NULL;
}

IN_HANDLER static void take_sample(struct pta_slots *slots, const siginfo_t *signal,
                                   const ucontext_t *context)
{
    static const unsigned char places[PTA_REGISTER_COUNT] = {
        REG_RAX, REG_RDX, REG_RCX, REG_RBX, REG_RSI, REG_RDI, REG_RBP, REG_RSP, REG_R8,
        REG_R9,  REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15, REG_RIP,
    };
    struct pta_slot *slot = claim_slot(slots);
    if (!slot) {
        slots->lost++;
        return;
    }
    slot->tid = signal->si_value.sival_int;
    slot->cpu_ns = slots->period_ns * ((uint64_t)signal->si_overrun + 1);
    slots->sampled_ns += slot->cpu_ns;
    slot->snapshot.tsc = __builtin_ia32_rdtsc();
    for (size_t i = 0; i < PTA_REGISTER_COUNT; i++)
        slot->snapshot.registers[i] = (uint64_t)context->uc_mcontext.gregs[places[i]];
    slot->snapshot.stack = slot->stack;
    slot->snapshot.stack_size = copy_stack(slots, slot);
    slot->state = PTA_SLOT_FULL;
    if (slot == &slots->slot[slots->count / 2]) {
        ++*slots->bell;
        pta_raw_call(SYS_futex, (long)slots->bell, FUTEX_WAKE_PRIVATE, INT_MAX, 0, 0, 0);
    }
}

IN_HANDLER static void handle(int number, siginfo_t *signal, void *context)
{
    if (signal->si_code != SI_TIMER) {
        glibc_action.handler(number, signal, context);
        return;
    }
    trap.handlers_running++;
    struct pta_slots *slots = trap.slots;
    if (slots)
        take_sample(slots, signal, context);
    trap.handlers_running--;
}

/* glibc's sigaction refuses this signal. */
static int swap_action(const struct kernel_action *action, struct kernel_action *old)
{
    return (int)pta_raw_call(SYS_rt_sigaction, PTA_TRAP_SIGNAL, (long)action, (long)old,
                             sizeof(uint64_t), 0, 0);
}

static int set_action(void)
{
    struct kernel_action action = glibc_action;
    action.handler = handle;
    action.mask = UINT64_MAX; /* so no handler of the host's can jump out of ours */
    /* Runtimes with tiny stacks, as Go's, give each thread a signal stack. */
    action.flags =
        shun_signal_stacks ? action.flags & ~(unsigned long)SA_ONSTACK : action.flags | SA_ONSTACK;
    return swap_action(&action, NULL);
}

static int install(void)
{
    struct kernel_action current = { 0 };
    int result = swap_action(NULL, &current);
    if (result < 0 || current.handler == handle)
        return result;
    if (glibc_action.handler || !(current.flags & SA_SIGINFO))
        return -EBUSY;
    main_stack_top = (uintptr_t)__libc_stack_end + sizeof(long);
    glibc_action = current;
    return set_action();
}

struct pta_trap *pta_trap(void)
{
    return &trap;
}

void pta_trap_note_signal_stack(size_t size)
{
    /* The kernel accepts a stack too small for this CPU's registers, and kills on using it. */
    size_t needed = (size_t)sysconf(_SC_MINSIGSTKSZ) + PTA_KIB;
    if (size < needed && !atomic_exchange(&shun_signal_stacks, true) && glibc_action.handler)
        set_action();
}
