/* The processor's trap flag stops a library's code at each instruction, and every one of those
 * stacks must lead back through the test to the thread's entry. */
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

#include "decode/base/util.h"
#include "decode/unwind/unwind.h"
#include "tests/unit/symbols/workshop.h"

enum {
    STACK_BYTES = 32768,
    MAX_SNAPSHOTS = 8000,
    MAX_DEPTH = 64,
    TRAP_FLAG = 0x100,
};

static struct pta_snapshot snapshots[MAX_SNAPSHOTS];
static char stacks[MAX_SNAPSHOTS][STACK_BYTES];
static size_t snapshot_count;
static uint64_t subject, return_address, subject_frame;

static void take_snapshot(int signal, siginfo_t *info, void *context)
{
    static const int order[] = { REG_RAX, REG_RDX, REG_RCX, REG_RBX, REG_RSI, REG_RDI,
                                 REG_RBP, REG_RSP, REG_R8,  REG_R9,  REG_R10, REG_R11,
                                 REG_R12, REG_R13, REG_R14, REG_R15, REG_RIP };
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    uint64_t ip = (uint64_t)registers[REG_RIP], top = (uint64_t)registers[REG_RSP];

    (void)signal, (void)info;
    if (ip == subject && !return_address) {
        return_address = *(uint64_t *)top;
        subject_frame = top + 8;
    }
    if (ip == return_address || snapshot_count == MAX_SNAPSHOTS) {
        registers[REG_EFL] &= ~TRAP_FLAG;
    } else if (return_address) {
        struct pta_snapshot *snapshot = &snapshots[snapshot_count];
        struct iovec to = { stacks[snapshot_count++], STACK_BYTES },
                     from = { (void *)top, STACK_BYTES };
        for (size_t i = 0; i < PTA_COUNT(order); i++)
            snapshot->registers[i] = (uint64_t)registers[order[i]];
        snapshot->stack = to.iov_base;
        snapshot->stack_size = (size_t)process_vm_readv(gettid(), &to, 1, &from, 1, 0);
    }
}

static void *record(void *argument)
{
    struct sigaction action = { .sa_sigaction = take_snapshot, .sa_flags = SA_SIGINFO };
    sigaction(SIGTRAP, &action, NULL);
    snapshot_count = return_address = 0;
    __builtin_ia32_writeeflags_u64(__builtin_ia32_readeflags_u64() | TRAP_FLAG);
    ((void (*)(void *))subject)(argument);
    assert_true(snapshot_count > 0);
    return NULL;
}

static void build(struct workshop *shop, const char *flags, const char *source)
{
    workshop_build(shop, "a.so", flags, source);
    workshop_map(shop, "a.so");
    subject = workshop_address(shop, "subject");
}

/* Checks each stack twice, the second time from the cache. Returns how many pass through `name`. */
static size_t check_stacks(struct workshop *shop, const char *name)
{
    struct pta_unwinder *unwinder = pta_unwinder_new(shop->space);
    size_t through = 0;

    for (size_t i = 0; i < 2 * snapshot_count; i++) {
        uint64_t addresses[MAX_DEPTH], frames[MAX_DEPTH];
        bool complete, seen = false;
        size_t count = pta_unwind_frames(unwinder, &snapshots[i % snapshot_count], addresses,
                                         frames, MAX_DEPTH, &complete);
        size_t caller = 0;
        for (; caller < count && addresses[caller] != return_address - 1; caller++)
            seen |= strstr(workshop_name(shop, addresses[caller]), name) != NULL;
        if (!complete || !caller || caller == count)
            fail_msg("stack %zu, in %s at %#lx, ends after %zu frames", i,
                     workshop_name(shop, addresses[0]), addresses[0], count);
        else
            assert_int_equal(frames[caller - 1], subject_frame);
        through += seen;
    }
    pta_unwinder_free(unwinder);
    return through;
}

static const char library_calls[] =
    "#include <stdlib.h>\n#include <time.h>\n#include <alloca.h>\n"
    "int order(const void *a, const void *b) { return *(int *)a - *(int *)b; }\n"
    "__attribute__((noinline)) int aligned(int n) { _Alignas(128) volatile char a[128];\n"
    "  volatile char *b = alloca(n); a[0] = b[0] = 1; return rand() + a[0]; }\n"
    "long subject(void) { int v[] = { 3, 1, 2 }; struct timespec t; long a = rand(), b = rand();\n"
    "  qsort(v, 3, sizeof *v, order); clock_gettime(CLOCK_MONOTONIC, &t);\n"
    "  return aligned(v[2] * 16) + a * b + rand(); }\n";

static void check_library_calls(struct workshop *shop, const char *flags)
{
    char all[128];
    snprintf(all, sizeof all, "-Wl,-z,lazy %s", flags);
    build(shop, all, library_calls);
    record(NULL);
    assert_true(check_stacks(shop, "@plt") > 0);
    assert_true(check_stacks(shop, "aligned") > 0);
}

static void each_instruction_unwinds_through_stubs_resolver_and_vdso(void **state)
{
    check_library_calls(*state, "-s");
}

static void each_instruction_unwinds_with_frame_pointers(void **state)
{
    check_library_calls(*state, "-O0");
}

static void stubs_without_unwind_entries_unwind(void **state)
{
    check_library_calls(*state, "-Wl,--no-ld-generated-unwind-info");
}

static void code_without_unwind_entries_unwinds(void **state)
{
    build(*state, "-fno-asynchronous-unwind-tables -fno-omit-frame-pointer",
          "__attribute__((noinline)) static int leaf(int x) { volatile int y = x; return y; }\n"
          "int subject(int x) { return leaf(x) + leaf(x + 1); }\n");
    record(NULL);
    assert_true(check_stacks(*state, "leaf") > 0);
}

/* As in Go, whose frames start with words that are not yet written. */
static void stale_return_address_is_no_caller(void **state)
{
    static const char source[] =
        ".text\n"
        "early: ret\n"
        "bystander: call early\n"
        "stale: ret\n"
        "framed: push %rbp; mov %rsp,%rbp; lea stale(%rip),%rax; push %rax; nop; leave; ret\n"
        ".globl subject\n"
        "subject: push %rbp; mov %rsp,%rbp; call framed\n"
        "    lea framed(%rip),%rax; call *%rax; pop %rbp; ret\n"
        ".section .note.GNU-stack\n";
    struct workshop *shop = *state;
    build(shop, "-x assembler", source);
    record(NULL);
    assert_int_equal(check_stacks(shop, "bystander"), 0);
    assert_int_equal(check_stacks(shop, "subject"), 2 * snapshot_count);
}

static void other_threads_reach_their_entry(void **state)
{
    pthread_t thread;
    build(*state, "", "int subject(int x) { return x + 1; }");
    assert_int_equal(pthread_create(&thread, NULL, record, NULL), 0);
    pthread_join(thread, NULL);
    assert_true(check_stacks(*state, "subject") > 0);
}

static void signal_handler_unwinds_into_what_it_interrupted(void **state)
{
    /* A handler starts with the trap flag clear. */
    build(*state, "-Wl,-z,now",
          "#include <signal.h>\n#include <unistd.h>\n"
          "void handler(int n) { __builtin_ia32_writeeflags_u64(__builtin_ia32_readeflags_u64() | "
          "256); getpid(); getpid(); }\n"
          "int subject(void) { struct sigaction a = { .sa_handler = handler };\n"
          "  sigaction(SIGUSR1, &a, 0); return kill(getpid(), SIGUSR1) + 1; }\n");
    record(NULL);
    assert_true(check_stacks(*state, "handler") > 0);
}

static void generated_code_unwinds_by_its_frame_pointer(void **state)
{
    /* push %rbp; mov %rsp,%rbp; push %rax; push %rax; call *%rdi; leave; ret */
    static const char code[] = "\x55\x48\x89\xe5\x50\x50\xff\xd7\xc9\xc3";
    struct workshop *shop = *state;
    void *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    memcpy(page, code, sizeof code);
    assert_int_equal(mprotect(page, 4096, PROT_READ | PROT_EXEC), 0);
    build(shop, "",
          "static int callback(void) { return 1; }\n"
          "int subject(int (*code)(void *)) { return code(callback) + 1; }\n");
    record(page);
    assert_true(check_stacks(shop, "[jit]") >= 16);
    munmap(page, 4096);
}

static void short_copy_or_short_answer_is_incomplete(void **state)
{
    struct workshop *shop = *state;
    struct pta_unwinder *unwinder = pta_unwinder_new(shop->space);
    uint64_t whole[MAX_DEPTH], part[MAX_DEPTH];
    bool complete;

    build(shop, "", "int subject(int x) { return x + 1; }");
    record(NULL);
    struct pta_snapshot snapshot = snapshots[0];
    size_t depth = pta_unwind(unwinder, &snapshot, whole, MAX_DEPTH, &complete);
    assert_int_equal(pta_unwind(unwinder, &snapshot, part, 2, &complete), 2);
    assert_false(complete);
    for (snapshot.stack_size = 0; snapshot.stack_size < 200; snapshot.stack_size++) {
        size_t count = pta_unwind(unwinder, &snapshot, part, MAX_DEPTH, &complete);
        assert_in_range(count, 1, depth - 1);
        assert_memory_equal(part, whole, count * sizeof *part);
        assert_false(complete);
    }
    pta_unwinder_free(unwinder);
}

static void random_registers_and_stacks_do_no_harm(void **state)
{
    struct workshop *shop = *state;
    struct pta_unwinder *unwinder = pta_unwinder_new(shop->space);
    unsigned short seed[3] = { 7, 8, 9 };
    uint64_t words[256 + PTA_REGISTER_COUNT], addresses[MAX_DEPTH];
    const uint64_t bases[] = { (uint64_t)fdopen, (uint64_t)record, (uint64_t)words, 0 };
    bool complete;

    pta_space_map_self(shop->space, 0, NULL);
    for (int round = 0; round < 3000; round++) {
        struct pta_snapshot snapshot = { .stack = words, .stack_size = 256 * sizeof *words };
        for (size_t i = 0; i < PTA_COUNT(words); i++)
            words[i] = bases[nrand48(seed) % 4] + (uint64_t)nrand48(seed) % (i % 2 ? 2048 : 300000);
        memcpy(snapshot.registers, words + 256, sizeof snapshot.registers);
        assert_in_range(pta_unwind(unwinder, &snapshot, addresses, MAX_DEPTH, &complete), 1,
                        MAX_DEPTH);
        assert_int_equal(addresses[0], snapshot.registers[PTA_RIP]);
    }
    pta_unwinder_free(unwinder);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        workshop_test(each_instruction_unwinds_through_stubs_resolver_and_vdso),
        workshop_test(each_instruction_unwinds_with_frame_pointers),
        workshop_test(stubs_without_unwind_entries_unwind),
        workshop_test(code_without_unwind_entries_unwinds),
        workshop_test(stale_return_address_is_no_caller),
        workshop_test(other_threads_reach_their_entry),
        workshop_test(signal_handler_unwinds_into_what_it_interrupted),
        workshop_test(generated_code_unwinds_by_its_frame_pointer),
        workshop_test(short_copy_or_short_answer_is_incomplete),
        workshop_test(random_registers_and_stacks_do_no_harm),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
