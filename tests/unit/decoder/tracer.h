/* Writes the packets that a CPU with given habits would, for branches that a test names. */
#pragma once

#include <intel-pt.h>

#include "decode/base/buffer.h"
#include "decode/base/util.h"
#include "decode/pt/config.h"

struct habits {
    struct pta_pt_config config;
    size_t psb_period;        /* bytes */
    uint64_t interrupt_sleep; /* ticks */
    bool plain_returns, returns_across_gaps, deferred_tips, long_tnt, wide_ips, padding, bdm70;
    bool skl014;      /* a direct branch out of an address filter gives no address */
    bool time_steps;  /* MTCs get lost, the frequency changes, and TSC packets step back */
    bool odd_packets; /* TSX, PIP and maintenance packets, which only libipt takes */
};

struct tracer {
    struct habits habits;
    struct pta_buffer bytes;
    uint64_t seed;
    uint64_t tsc, cycles;
    uint64_t last_ip, bits;
    unsigned bit_count, deferred_count, return_count;
    uint64_t deferred[8], returns[64];
    size_t last_psb;
};

uint64_t draw(uint64_t *seed, uint64_t limit);
/* TSC, MTC period 3 and a PSB every 2 KiB. */
struct habits usual_habits(void);
struct habits random_habits(uint64_t *seed);

/* Starts with a PSB, outside user code. */
struct tracer tracer_start(struct habits habits, uint64_t seed);
void tracer_pass(struct tracer *tracer, uint64_t ticks);
/* Off the CPU, where no timing packets are written. */
void tracer_sleep(struct tracer *tracer, uint64_t ticks);
/* Between two instructions: a PSB or an odd packet may come here. */
void tracer_at(struct tracer *tracer, uint64_t ip);
void tracer_branch(struct tracer *tracer, bool taken);
void tracer_jump(struct tracer *tracer, uint64_t to);
void tracer_call(struct tracer *tracer, uint64_t return_address);
void tracer_return(struct tracer *tracer, uint64_t to);
/* Into the kernel: by an interrupt at `ip`, or by a system call if that is 0. */
void tracer_leave(struct tracer *tracer, uint64_t ip);
/* Out of an address filter's range; `to` may be 0. */
void tracer_filter_out(struct tracer *tracer, uint64_t to);
void tracer_enter(struct tracer *tracer, uint64_t ip);
/* Packets were lost, and tracing goes on at `ip`. */
void tracer_overflow(struct tracer *tracer, uint64_t ip);
