#include <sys/prctl.h>

#include "agent/stub/stub.h"
#include "agent/timer/raw.h"

/* Written only while the agent has no other thread. A forked child inherits both, with the
 * filters that they describe. */
static struct pta_call_set deadly;
static bool filters_known;

static int find_obstacle(const struct pta_call_set *calls, struct pta_error *error)
{
    const char *name = pta_calls_obstacle(calls);
    if (!name)
        return 0;
    return pta_fail(error, EPERM, "allow the system calls that docs/host-safety.md lists",
                    "a seccomp filter might kill the process for calling %s", name);
}

int pta_sandbox_examine(struct pta_error *error)
{
    /* A process can't read the filters that it inherited. */
    if (!filters_known && pta_raw_call(SYS_prctl, PR_GET_SECCOMP, 0, 0, 0, 0, 0) > 0) {
        int result = pta_calls_try(&deadly);
        if (result < 0)
            return pta_fail(error, -result, "let the process fork once, or lift its filter",
                            "the seccomp filter could not be tried out: %s",
                            pta_errno_text(-result));
        filters_known = true;
    }
    return find_obstacle(&deadly, error);
}

bool pta_sandbox_may_call(long number)
{
    for (const struct pta_system_call *call = pta_system_calls; call->name; call++)
        if (call->number == number)
            return !pta_call_set_has(&deadly, number);
    return !filters_known;
}

void pta_sandbox_assume(const struct pta_call_set *calls)
{
    deadly = calls ? *calls : (struct pta_call_set){ 0 };
    filters_known = calls != NULL;
}

static bool is_readable(const void *start, size_t size)
{
    for (size_t offset = 0; offset < size; offset += 4096)
        if (!pta_raw_is_readable((uintptr_t)start + offset))
            return false;
    return size > 0 && pta_raw_is_readable((uintptr_t)start + size - 1);
}

long pta_sandbox_install(const struct sock_fprog *filter, long (*call)(const long *),
                         const long *arguments)
{
    if (filter && !(is_readable(filter, sizeof *filter) &&
                    is_readable(filter->filter, filter->len * sizeof *filter->filter)))
        return call(arguments); /* which fails */
    static const struct sock_filter strict = BPF_STMT(BPF_RET | BPF_K, 0);
    struct pta_call_set added = { 0 };
    pta_calls_judge(filter ? filter->filter : &strict, filter ? filter->len : 1, &added);
    struct pta_error why;
    if (find_obstacle(&added, &why) < 0) {
        pta_life_step_aside(&why);
        return call(arguments);
    }
    /* The new thread inherits the filter, so the agent is no way around it. */
    pta_life_pause(PTA_STOP_PAUSE_FILES);
    long result = call(arguments);
    if (result >= 0) {
        for (size_t i = 0; i < sizeof added.bits / sizeof *added.bits; i++)
            deadly.bits[i] |= added.bits[i];
        filters_known = true;
    }
    pta_life_resume();
    return result;
}
