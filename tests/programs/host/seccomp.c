#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include "agent/stub/calls.h"
#include "tests/programs/host/cases.h"

#define ERROR_ACTION (SECCOMP_RET_ERRNO | EPERM)

/* What a hardened systemd unit forbids. */
static const int debugging_calls[] = { SYS_perf_event_open, SYS_process_vm_readv, SYS_pidfd_getfd,
                                       SYS_ptrace, -1 };

/* Answers the calls, which end with -1, in one way and all others in another. */
static void install(const int *calls, uint32_t listed, uint32_t others)
{
    struct sock_filter steps[PTA_CALL_LIMIT] = { BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0) };
    struct sock_fprog filter = { 1, steps };
    for (; *calls >= 0; calls++) {
        steps[filter.len++] =
            (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ, (unsigned)*calls, 0, 1);
        steps[filter.len++] = (struct sock_filter)BPF_STMT(BPF_RET, listed);
    }
    steps[filter.len++] = (struct sock_filter)BPF_STMT(BPF_RET, others);
    fflush(stdout);
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    CHECK(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &filter) == 0);
}

CASE(inherits_a_denying_filter)
{
    install(debugging_calls, ERROR_ACTION, SECCOMP_RET_ALLOW);
    become("runs_coroutines");
}

CASE(inherits_a_killing_filter)
{
    install(debugging_calls, SECCOMP_RET_KILL_PROCESS, SECCOMP_RET_ALLOW);
    become("runs_coroutines");
}

CASE(adds_a_killing_filter)
{
    work_before();
    install(debugging_calls, SECCOMP_RET_KILL_PROCESS, SECCOMP_RET_ALLOW);
    work_after();
}

CASE(waits_for_the_log)
{
    meet("wait_for_log");
}

CASE(inherits_a_filter_against_sockets)
{
    install((const int[]){ SYS_socket, -1 }, SECCOMP_RET_KILL_PROCESS, SECCOMP_RET_ALLOW);
    become("waits_for_the_log");
}

CASE(inherits_a_filter_against_netlink)
{
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_socket, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args)),
        BPF_JUMP(BPF_JMP | BPF_JEQ, AF_NETLINK, 0, 1),
        BPF_STMT(BPF_RET, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = { sizeof steps / sizeof *steps, steps };
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0);
    become("waits_for_the_log");
}

/* And those whose numbers are its arguments. */
CASE(allows_only_the_listed_calls)
{
    /* The program's own come first. */
    int calls[PTA_CALL_LIMIT / 2] = { SYS_mkdir, SYS_rt_sigpending, SYS_exit_group, SYS_brk };
    size_t count = 4;
    for (const struct pta_system_call *call = pta_system_calls; call->name; call++)
        calls[count++] = call->number;
    for (char **word = case_arguments; *word; word++)
        calls[count++] = (int)strtol(*word, NULL, 10);
    calls[count] = -1;
    install(calls, SECCOMP_RET_ALLOW, SECCOMP_RET_KILL_PROCESS);
    work_before();
    work_as("ask_everything");
    printf("child: %d\n", in_child(work_after));
}

static void work_without_system_calls(void)
{
    for (volatile int i = 0; i < 30000000; i++)
        continue;
}

CASE(allows_next_to_nothing)
{
    work_before();
    printf("buffered\n");
    install((const int[]){ SYS_write, SYS_exit_group, -1 }, SECCOMP_RET_ALLOW,
            SECCOMP_RET_KILL_PROCESS);
    work_without_system_calls();
    exit(3);
}

CASE(enters_strict_mode)
{
    work_before();
    if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT, 0, 0, 0) != 0)
        return; /* there is a filter already, as in a container */
    work_without_system_calls();
    syscall(SYS_exit, 3);
}
