/* The trace unit of a CPU: turns what a thread does into user-only Intel PT packets. */
#pragma once

#include "tests/model/tool/base.h"

enum branch {
    BRANCH_NOT_TAKEN,
    BRANCH_TAKEN,
    BRANCH_JUMP,
    BRANCH_CALL,
    BRANCH_INDIRECT_JUMP,
    BRANCH_INDIRECT_CALL,
    BRANCH_RETURN,
};

enum {
    RETURN_STACK_DEPTH = 64,
    MAX_DEFERRED_TIPS = 4,
    MAX_ADDRESS_RANGES = 2
};

struct address_range {
    uint64_t start, size;
};

struct tracer {
    /* The output. When `next` reaches `end`, `exhausted` must supply more room. */
    uint8_t *next, *end;
    void (*exhausted)(struct tracer *tracer);
    /* Called when an overflow begins and ends. */
    void (*losing)(struct tracer *tracer, bool losing);
    struct address_range ranges[MAX_ADDRESS_RANGES];
    uint32_t range_count;

    bool branches, with_tsc, with_mtc, with_cyc, compress_returns;
    uint32_t mtc_shift, tnt_capacity;
    uint64_t cyc_threshold, psb_bytes;

    bool packets_on; /* in user code, and inside the address ranges */
    bool mode_due;
    uint64_t written, next_psb, next_overflow;
    uint32_t branches_to_lose;
    uint64_t last_ip;
    uint8_t core_ratio;
    uint64_t mtc_index, mtc_tsc; /* of the next MTC */
    uint64_t cyc_tsc, cyc_remainder;
    uint64_t tnt_bits, tnt_tsc;
    uint32_t tnt_count, deferred_count;
    struct {
        uint64_t ip, tsc;
    } deferred[MAX_DEFERRED_TIPS];
    uint64_t returns[RETURN_STACK_DEPTH];
    uint32_t return_top, return_count;
};

static inline bool config_bit(uint64_t config, int bit)
{
    return config >> bit & 1;
}

static inline uint32_t config_field(uint64_t config, int first_bit)
{
    return config >> first_bit & 0xf;
}

void tracer_configure(struct tracer *tracer, uint64_t config);
/* The driver sets TraceEn, in the kernel. */
void tracer_start(struct tracer *tracer, uint64_t tsc, uint8_t core_ratio);
void tracer_enter_user(struct tracer *tracer, uint64_t tsc, uint64_t ip);
/* `ip` is the interrupted instruction, or 0 after a system call instruction. */
void tracer_leave_user(struct tracer *tracer, uint64_t tsc, uint64_t ip);
/* `after` is the address that follows the branch instruction. */
void tracer_branch(struct tracer *tracer, uint64_t tsc, enum branch kind, uint64_t after,
                   uint64_t to);
