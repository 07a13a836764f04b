/* The system calls that the agent makes, and which of them a seccomp filter might answer by
 * killing. Needs only libc.
 *
 * Threads: any. */
#pragma once

#include <linux/filter.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define PTA_CALL_LIMIT 512

struct pta_call_set {
    uint64_t bits[PTA_CALL_LIMIT / 64];
};

struct pta_system_call {
    const char *name;
    int number;
    enum {
        PTA_CALL_BASIC,    /* made before any check is possible, or unsafe to try out */
        PTA_CALL_NEEDED,   /* the agent steps aside if it kills */
        PTA_CALL_OPTIONAL, /* made only after asking */
    } need;
};

/* Ends with a NULL name. */
extern const struct pta_system_call pta_system_calls[];

static inline bool pta_call_set_has(const struct pta_call_set *set, long number)
{
    return number >= 0 && number < PTA_CALL_LIMIT && (set->bits[number / 64] >> number % 64 & 1);
}

static inline void pta_call_set_add(struct pta_call_set *set, int number)
{
    set->bits[number / 64] |= UINT64_C(1) << number % 64;
}

/* Adds the calls that the filter kills or traps for any arguments at all. */
void pta_calls_judge(const struct sock_filter *filter, size_t length, struct pta_call_set *deadly);
/* Adds the calls that kill under the caller's own filters, by trying them in a forked child that
 * the host can't see. Negative if there could be no child. */
int pta_calls_try(struct pta_call_set *deadly);
/* The name of a deadly call that the agent can't do without, or NULL. */
const char *pta_calls_obstacle(const struct pta_call_set *deadly);
