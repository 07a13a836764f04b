#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <errno.h>
#include <linux/audit.h>
#include <linux/seccomp.h>
#include <sys/syscall.h>

#include "agent/stub/calls.h"
#include "decode/base/util.h"

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define UNLESS(value, skip) BPF_JUMP(BPF_JMP | BPF_JEQ, value, 0, skip)
#define RETURN(action) BPF_STMT(BPF_RET, SECCOMP_RET_##action)

static struct pta_call_set judge(const struct sock_filter *filter, size_t length)
{
    struct pta_call_set deadly = { 0 };
    pta_calls_judge(filter, length, &deadly);
    return deadly;
}

static void only_killing_and_trapping_are_deadly(void **state)
{
    (void)state;
    const struct sock_filter filter[] = {
        LOAD(arch),
        BPF_JUMP(BPF_JMP | BPF_JEQ, AUDIT_ARCH_X86_64, 1, 0),
        RETURN(KILL_PROCESS),
        LOAD(nr),
        BPF_JUMP(BPF_JMP | BPF_JGE, __X32_SYSCALL_BIT, 0, 1),
        RETURN(KILL_PROCESS),
        UNLESS(SYS_perf_event_open, 1),
        RETURN(KILL_THREAD),
        UNLESS(SYS_timer_create, 1),
        RETURN(TRAP),
        UNLESS(SYS_socket, 1),
        RETURN(ERRNO | EPERM),
        RETURN(ALLOW),
    };
    struct pta_call_set deadly = judge(filter, PTA_COUNT(filter)), expected = { 0 };
    pta_call_set_add(&expected, SYS_perf_event_open);
    pta_call_set_add(&expected, SYS_timer_create);
    assert_memory_equal(&deadly, &expected, sizeof deadly);
    assert_null(pta_calls_obstacle(&deadly));
}

static void a_call_that_some_arguments_make_deadly_is_deadly(void **state)
{
    (void)state;
    const struct sock_filter filter[] = {
        LOAD(nr), UNLESS(SYS_socket, 3), LOAD(args), UNLESS(2, 1), RETURN(KILL), RETURN(ALLOW),
    };
    struct pta_call_set deadly = judge(filter, PTA_COUNT(filter));
    assert_string_equal(pta_calls_obstacle(&deadly), "socket");
}

static void a_filter_that_cannot_be_followed_is_deadly(void **state)
{
    (void)state;
    const struct sock_filter endless[] = { LOAD(nr), BPF_STMT(BPF_JMP | BPF_JA, 100) };
    const struct sock_filter computed[] = { LOAD(args), BPF_STMT(BPF_RET | BPF_A, 0) };
    struct sock_filter branching[200] = { LOAD(args) };
    for (size_t i = 1; i < PTA_COUNT(branching); i++)
        branching[i] = (struct sock_filter)UNLESS(1, 0);
    branching[PTA_COUNT(branching) - 1] = (struct sock_filter)RETURN(ALLOW);
    const struct pta_call_set verdicts[] = { judge(endless, 2), judge(computed, 2),
                                             judge(branching, PTA_COUNT(branching)) };
    for (size_t i = 0; i < PTA_COUNT(verdicts); i++)
        assert_non_null(pta_calls_obstacle(&verdicts[i]));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_killing_and_trapping_are_deadly),
        cmocka_unit_test(a_call_that_some_arguments_make_deadly_is_deadly),
        cmocka_unit_test(a_filter_that_cannot_be_followed_is_deadly),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
