/* Starts a command, stops it now and then to copy its stack, and reports how many stacks reach the
 * thread's entry and what unwinding and naming them costs. With -v, prints the stacks.
 *
 *     bench_stacks [-v] SAMPLES COMMAND [ARGUMENT...] */
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/uio.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

#include "decode/base/now.h"
#include "decode/symbols/maps.h"
#include "decode/unwind/unwind.h"

enum {
    STACK_BYTES = 32768,
    MAX_DEPTH = 256
};

static PTA_ARRAY(struct pta_snapshot) snapshots;
static struct pta_catalog catalog;

static int map_code(void *space, const struct pta_maps_line *line)
{
    struct pta_mapping mapping = line->mapping;
    return line->executable && strcmp(mapping.path, "[vdso]") != 0 ? pta_space_map(space, &mapping)
                                                                   : 0;
}

/* The command's vDSO is the same as ours, which only its build ID can tell the space. */
static int map_vdso(void *space, const struct pta_maps_line *line)
{
    if (strcmp(line->mapping.path, "[vdso]") != 0)
        return 0;
    struct pta_mapping mapping = line->mapping;
    mapping.build_id_size = pta_own_vdso_build_id(mapping.build_id);
    return pta_space_map(space, &mapping);
}

static bool take_snapshot(pid_t pid)
{
    struct user_regs_struct r;
    int status;

    ptrace(PTRACE_INTERRUPT, pid, 0, 0);
    while (waitpid(pid, &status, 0) == pid && WIFSTOPPED(status) && !(status >> 16))
        ptrace(PTRACE_CONT, pid, 0, WSTOPSIG(status));
    if (ptrace(PTRACE_GETREGS, pid, 0, &r) != 0 ||
        !pta_array_reserve(&snapshots, snapshots.count + 1))
        return false;
    struct iovec local = { malloc(STACK_BYTES), STACK_BYTES },
                 remote = { (void *)r.rsp, STACK_BYTES };
    ssize_t size = process_vm_readv(pid, &local, 1, &remote, 1, 0);
    snapshots.items[snapshots.count++] = (struct pta_snapshot){
        .registers = { r.rax, r.rdx, r.rcx, r.rbx, r.rsi, r.rdi, r.rbp, r.rsp, r.r8, r.r9, r.r10,
                       r.r11, r.r12, r.r13, r.r14, r.r15, r.rip },
        .stack = local.iov_base,
        .stack_size = size > 0 ? (size_t)size : 0,
    };
    return ptrace(PTRACE_CONT, pid, 0, 0) == 0;
}

static void name_stack(struct pta_space *space, const uint64_t *addresses, size_t depth, bool print)
{
    while (depth--) {
        uint32_t frames[32];
        size_t count = pta_space_frames(space, addresses[depth], 0, frames, PTA_COUNT(frames));
        for (size_t i = 0; print && i < count; i++) {
            const struct pta_frame *frame = pta_catalog_frame(&catalog, frames[i]);
            printf("%s%s:%u%c", pta_catalog_function_name(&catalog, frame->function),
                   frame->inlined ? "[inlined]" : "", frame->line,
                   depth || i + 1 < count ? ';' : '\n');
        }
    }
}

static void pass(const char *label, struct pta_space *space, struct pta_unwinder *unwinder,
                 bool name, bool print)
{
    uint64_t began = pta_clock_ns(CLOCK_THREAD_CPUTIME_ID), addresses[MAX_DEPTH];
    size_t whole = 0, frames = 0;

    pta_array_each (snapshot, &snapshots) {
        bool complete;
        size_t depth = pta_unwind(unwinder, snapshot, addresses, MAX_DEPTH, &complete);
        whole += complete;
        frames += depth;
        if (print)
            fputs(complete ? "whole " : "cut ", stdout);
        if (name)
            name_stack(space, addresses, depth, print);
    }
    double count = (double)snapshots.count;
    if (!print)
        printf("%-26s %8.2f us a stack; %zu of %zu complete; %.1f frames each\n", label,
               (double)(pta_clock_ns(CLOCK_THREAD_CPUTIME_ID) - began) / 1e3 / count, whole,
               snapshots.count, (double)frames / count);
}

static size_t heap_size(void)
{
    struct mallinfo2 heap = mallinfo2();
    return heap.uordblks + heap.hblkhd;
}

int main(int argc, char **argv)
{
    bool verbose = argc > 1 && !strcmp(argv[1], "-v");
    if (argc < 3 + verbose) {
        fputs("usage: bench_stacks [-v] SAMPLES COMMAND [ARGUMENT...]\n", stderr);
        return 2;
    }
    size_t wanted = strtoul(argv[1 + verbose], NULL, 10);
    pid_t pid = fork();
    if (!pid) {
        execvp(argv[2 + verbose], argv + 2 + verbose);
        _exit(127);
    }
    struct pta_modules *modules =
        pta_modules_new(&catalog, &(struct pta_modules_options){ .cache_limit = 8 * PTA_MIB });
    struct pta_space *space = pta_space_new(modules, pid);

    usleep(100000);
    ptrace(PTRACE_SEIZE, pid, 0, 0);
    while (snapshots.count < wanted && take_snapshot(pid)) {
        if (snapshots.count % 64 == 1 || snapshots.count == wanted) {
            pta_maps_of(pid, map_code, space);
            pta_maps_of(pid, map_vdso, space);
        }
        usleep(500);
    }
    if (snapshots.count == wanted) {
        kill(pid, SIGKILL);
        waitpid(pid, NULL, 0);
    }

    size_t heap = heap_size();
    struct pta_unwinder *unwinder = pta_unwinder_new(space);
    pass("unwinding, cold", space, unwinder, false, false);
    pass("unwinding, warm", space, unwinder, false, false);
    pass("with names, cold", space, unwinder, true, false);
    pass("with names, warm", space, unwinder, true, false);
    printf("heap: %zu KiB\n", (heap_size() - heap) / 1024);
    if (verbose)
        pass("", space, unwinder, true, true);
    return snapshots.count ? 0 : 1;
}
