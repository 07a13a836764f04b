/* Reads a seccomp filter for one system call with unknown arguments, following both ways out of
 * each test that depends on them. Whatever it can't work out counts as deadly. */
#include <linux/audit.h>
#include <linux/seccomp.h>

#include "agent/stub/calls.h"

#define MAX_STEPS 100000
#define MAX_BRANCHES 64

struct path {
    size_t at;
    uint32_t value; /* the accumulator */
    bool is_known;
};

static bool is_harmless(uint32_t action)
{
    action &= SECCOMP_RET_ACTION_FULL;
    return action == SECCOMP_RET_ALLOW || action == SECCOMP_RET_LOG ||
           action == SECCOMP_RET_ERRNO || action == SECCOMP_RET_TRACE ||
           action == SECCOMP_RET_USER_NOTIF;
}

static bool holds(struct sock_filter test, uint32_t value)
{
    switch (BPF_OP(test.code)) {
    case BPF_JEQ:
        return value == test.k;
    case BPF_JGT:
        return value > test.k;
    case BPF_JGE:
        return value >= test.k;
    default:
        return value & test.k;
    }
}

static void compute(struct path *path, struct sock_filter step, int number)
{
    if (step.code == (BPF_LD | BPF_W | BPF_ABS)) {
        bool is_number = step.k == offsetof(struct seccomp_data, nr);
        path->is_known = is_number || step.k == offsetof(struct seccomp_data, arch);
        path->value = is_number ? (uint32_t)number : AUDIT_ARCH_X86_64;
    } else if (step.code == (BPF_ALU | BPF_AND | BPF_K)) {
        path->value &= step.k;
    } else {
        path->is_known = false;
    }
}

static bool may_kill(const struct sock_filter *filter, size_t length, int number)
{
    struct path paths[MAX_BRANCHES] = { { 0, 0, true } };
    size_t count = 1;
    for (size_t steps = 0; count > 0; steps++) {
        struct path *path = &paths[count - 1];
        if (path->at >= length || steps == MAX_STEPS || count == MAX_BRANCHES)
            return true;
        struct sock_filter step = filter[path->at++];
        if (BPF_CLASS(step.code) == BPF_RET) {
            if (BPF_RVAL(step.code) != BPF_K || !is_harmless(step.k))
                return true;
            count--;
        } else if (BPF_CLASS(step.code) != BPF_JMP) {
            compute(path, step, number);
        } else if (BPF_OP(step.code) == BPF_JA) {
            path->at += step.k;
        } else if (path->is_known && BPF_SRC(step.code) == BPF_K) {
            path->at += holds(step, path->value) ? step.jt : step.jf;
        } else {
            /* The further jump goes first: it tends to end soon, which keeps the list short. */
            paths[count] = *path;
            paths[count++].at += step.jt > step.jf ? step.jt : step.jf;
            path->at += step.jt > step.jf ? step.jf : step.jt;
        }
    }
    return false;
}

void pta_calls_judge(const struct sock_filter *filter, size_t length, struct pta_call_set *deadly)
{
    for (const struct pta_system_call *call = pta_system_calls; call->name; call++)
        if (may_kill(filter, length, call->number))
            pta_call_set_add(deadly, call->number);
}
