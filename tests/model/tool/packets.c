#include "tests/model/tool/packets.h"

enum opcode {
    OP_PAD = 0x00,
    OP_TIP_PGD = 0x01,
    OP_TIP = 0x0d,
    OP_TIP_PGE = 0x11,
    OP_TSC = 0x19,
    OP_FUP = 0x1d,
    OP_MTC = 0x59,
    OP_MODE_64_BIT = 0x0199,
    OP_MODE_NO_TRANSACTION = 0x2099,
    OP_CBR = 0x0302,
    OP_PSBEND = 0x2302,
    OP_TMA = 0x7302,
    OP_LONG_TNT = 0xa302,
    OP_OVF = 0xf302,
};

enum ip_form {
    IP_LOW_16 = 1,
    IP_LOW_32,
    IP_SIGNED_48,
    IP_LOW_48,
    IP_FULL = 6
};
enum {
    SHORT_TNT_BITS = 6,
    LONG_TNT_BITS = 47,
    LONGEST_MTC_STEP = 100
};

#define PSB_HALF 0x8202820282028202ULL

static bool quirk(enum quirk which)
{
    return settings.quirks & which;
}

static inline void put(struct tracer *tracer, uint64_t bytes, uint32_t count)
{
    tracer->written += count;
    for (; count; count--, bytes >>= 8) {
        if (tracer->next == tracer->end)
            tracer->exhausted(tracer);
        *tracer->next++ = (uint8_t)bytes;
    }
}

static void put_cyc(struct tracer *tracer, uint64_t tsc)
{
    if (!tracer->with_cyc || tsc <= tracer->cyc_tsc)
        return;
    uint64_t scaled = (tsc - tracer->cyc_tsc) * tracer->core_ratio + tracer->cyc_remainder;
    uint64_t cycles = scaled / profile.nonturbo_ratio;
    if (cycles < tracer->cyc_threshold)
        return;
    tracer->cyc_tsc = tsc;
    tracer->cyc_remainder = scaled % profile.nonturbo_ratio;
    put(tracer, (cycles & 0x1f) << 3 | (cycles > 0x1f ? 4 : 0) | 3, 1);
    for (cycles >>= 5; cycles; cycles >>= 7)
        put(tracer, (cycles & 0x7f) << 1 | (cycles > 0x7f), 1);
}

static enum ip_form choose_ip_form(uint64_t last_ip, uint64_t ip)
{
    static const enum ip_form wide[] = { IP_SIGNED_48, IP_LOW_48, IP_FULL };
    /* perf misreads an address that is compressed against the zero left by a PSB. */
    if (!last_ip)
        return IP_SIGNED_48;
    if (quirk(QUIRK_WIDE_IPS) && random_below(4) == 0)
        return wide[random_below(COUNT_OF(wide))];
    uint64_t changed = last_ip ^ ip;
    return changed >> 32 ? IP_SIGNED_48 : changed >> 16 ? IP_LOW_32 : IP_LOW_16;
}

static void put_ip(struct tracer *tracer, enum opcode opcode, uint64_t ip)
{
    static const uint8_t sizes[] = {
        [IP_LOW_16] = 2, [IP_LOW_32] = 4, [IP_SIGNED_48] = 6, [IP_LOW_48] = 6, [IP_FULL] = 8
    };
    if (quirk(QUIRK_PADDING) && random_below(8) == 0)
        put(tracer, OP_PAD, 1 + random_below(7));
    enum ip_form form = choose_ip_form(tracer->last_ip, ip);
    put(tracer, opcode | form << 5, 1);
    put(tracer, ip, sizes[form]);
    tracer->last_ip = ip;
}

static void put_timed_ip(struct tracer *tracer, enum opcode opcode, uint64_t tsc, uint64_t ip)
{
    put_cyc(tracer, tsc);
    put_ip(tracer, opcode, ip);
}

static void flush_tnt(struct tracer *tracer)
{
    if (!tracer->tnt_count)
        return;
    put_cyc(tracer, tracer->tnt_tsc);
    uint64_t payload = 1ULL << tracer->tnt_count | tracer->tnt_bits;
    if (tracer->tnt_count <= SHORT_TNT_BITS)
        put(tracer, payload << 1, 1);
    else
        put(tracer, payload << 16 | OP_LONG_TNT, 8);
    tracer->tnt_bits = tracer->tnt_count = 0;
    for (uint32_t i = 0; i < tracer->deferred_count; i++)
        put_timed_ip(tracer, OP_TIP, tracer->deferred[i].tsc, tracer->deferred[i].ip);
    tracer->deferred_count = 0;
}

static uint64_t crystal_at(uint64_t tsc)
{
    return tsc * profile.crystal_ticks / profile.tsc_ticks;
}

static uint64_t tsc_at(uint64_t crystal)
{
    return (crystal * profile.tsc_ticks + profile.crystal_ticks - 1) / profile.crystal_ticks;
}

static void schedule_mtc(struct tracer *tracer, uint64_t index)
{
    tracer->mtc_index = index;
    tracer->mtc_tsc = tsc_at(index << tracer->mtc_shift);
}

/* Valgrind stalls for long, to translate code. Such a stall drops most of its MTCs, which
 * would otherwise fill the ring, and keeps enough that the 8-bit payload is unambiguous. */
static void put_due_mtcs(struct tracer *tracer, uint64_t tsc)
{
    enum {
        UNTHINNED = 32
    };
    flush_tnt(tracer);
    uint64_t last = crystal_at(tsc) >> tracer->mtc_shift;
    for (uint32_t count = 0; tracer->mtc_index <= last; count++) {
        if (!quirk(QUIRK_MTC_DROPS) || count >= UNTHINNED || random_below(16)) {
            put_cyc(tracer, tracer->mtc_tsc);
            put(tracer, (tracer->mtc_index & 0xff) << 8 | OP_MTC, 2);
        }
        uint64_t step = count < UNTHINNED ? 1 : MIN(LONGEST_MTC_STEP, last - tracer->mtc_index);
        schedule_mtc(tracer, tracer->mtc_index + MAX(step, 1));
    }
}

static inline void advance(struct tracer *tracer, uint64_t tsc)
{
    if (tsc >= tracer->mtc_tsc)
        put_due_mtcs(tracer, tsc);
}

static void put_time(struct tracer *tracer, uint64_t tsc)
{
    if (tracer->with_tsc) {
        put_cyc(tracer, tsc);
        put(tracer, tsc << 8 | OP_TSC, 8);
    }
    if (tracer->with_tsc && tracer->with_mtc) {
        uint64_t crystal = crystal_at(tsc);
        put(tracer, (tsc - tsc_at(crystal)) << 40 | (crystal & 0xffff) << 16 | OP_TMA, 7);
    }
    put(tracer, (uint64_t)tracer->core_ratio << 16 | OP_CBR, 4);
}

static void forget_history(struct tracer *tracer)
{
    tracer->last_ip = 0;
    tracer->return_count = 0;
}

static void schedule_overflow(struct tracer *tracer)
{
    uint64_t every = settings.overflow_every;
    tracer->next_overflow =
        every ? tracer->written + every / 2 + every * random_below(256) / 256 : NO_LIMIT;
}

static void begin_overflow(struct tracer *tracer)
{
    flush_tnt(tracer);
    tracer->branches_to_lose = 1 + random_below(200);
    tracer->losing(tracer, true);
}

/* Timing packets are lost too, but not so many that the MTC payload becomes ambiguous. */
static void end_overflow(struct tracer *tracer, uint64_t tsc)
{
    put_cyc(tracer, tsc);
    put(tracer, OP_OVF, 2);
    forget_history(tracer);
    if (tracer->with_mtc)
        schedule_mtc(tracer, MIN((crystal_at(tsc) >> tracer->mtc_shift),
                                 tracer->mtc_index + LONGEST_MTC_STEP));
    tracer->branches_to_lose = 0;
    schedule_overflow(tracer);
    tracer->losing(tracer, false);
}

/* `ip` is 0 outside user code. */
static void put_psb(struct tracer *tracer, uint64_t tsc, uint64_t ip)
{
    flush_tnt(tracer);
    tracer->next_psb = tracer->written + tracer->psb_bytes;
    put(tracer, PSB_HALF, 8);
    put(tracer, PSB_HALF, 8);
    forget_history(tracer);
    /* A TSC packet may read a little earlier than the time that CYC packets had reached. */
    put_time(tracer, quirk(QUIRK_TIME_STEPS) && tracer->with_mtc && tracer->packets_on
                         ? MAX(tsc - random_below(64), tsc_at(crystal_at(tsc)))
                         : tsc);
    if (tracer->packets_on && settings.overflow_every && random_below(8) == 0) {
        begin_overflow(tracer);
        return;
    }
    if (ip) {
        put(tracer, OP_MODE_NO_TRANSACTION, 2);
        put(tracer, OP_MODE_64_BIT, 2);
        put_ip(tracer, OP_FUP, ip);
    }
    put(tracer, OP_PSBEND, 2);
    tracer->mode_due = !tracer->packets_on;
    /* libipt skips erratum BDM70's stray FUP whole, so nothing is compressed against it. */
    if (!tracer->packets_on)
        tracer->last_ip = 0;
}

void tracer_configure(struct tracer *tracer, uint64_t config)
{
    uint32_t threshold = config_field(config, PT_CYC_THRESH);
    tracer->branches = config_bit(config, PT_BRANCH) || !config_bit(config, PT_PT);
    tracer->with_tsc = config_bit(config, PT_TSC);
    tracer->with_mtc = config_bit(config, PT_MTC);
    tracer->with_cyc = config_bit(config, PT_CYC);
    tracer->compress_returns = !config_bit(config, PT_NORETCOMP);
    tracer->mtc_shift = config_field(config, PT_MTC_PERIOD);
    tracer->cyc_threshold = threshold ? 1ULL << (threshold - 1) : 1;
    tracer->psb_bytes = 2048ULL << config_field(config, PT_PSB_PERIOD);
    tracer->tnt_capacity = quirk(QUIRK_LONG_TNT) ? LONG_TNT_BITS : SHORT_TNT_BITS;
    tracer->mtc_tsc = NO_LIMIT;
    schedule_overflow(tracer);
}

void tracer_start(struct tracer *tracer, uint64_t tsc, uint8_t core_ratio)
{
    bool first = !tracer->written;
    /* The PSB byte counter belongs to the CPU, so a thread that moves finds another count. */
    if (!first && core_ratio != tracer->core_ratio)
        tracer->next_psb = tracer->written + random_below((uint32_t)tracer->psb_bytes);
    tracer->core_ratio = core_ratio;
    tracer->cyc_tsc = tsc;
    tracer->mode_due = true;
    forget_history(tracer);
    if (tracer->with_mtc)
        schedule_mtc(tracer, (crystal_at(tsc) >> tracer->mtc_shift) + 1);
    if (first)
        put_psb(tracer, tsc, 0);
    else
        put_time(tracer, tsc);
}

static bool is_traced(const struct tracer *tracer, uint64_t ip)
{
    for (uint32_t i = 0; i < tracer->range_count; i++)
        if (ip - tracer->ranges[i].start < tracer->ranges[i].size)
            return tracer->branches;
    return tracer->branches && !tracer->range_count;
}

void tracer_enter_user(struct tracer *tracer, uint64_t tsc, uint64_t ip)
{
    bool traced = is_traced(tracer, ip);
    advance(tracer, tsc);
    if (tracer->written >= tracer->next_psb)
        put_psb(tracer, tsc, traced && quirk(QUIRK_BDM70) ? ip : 0);
    if (!traced)
        return;
    put_cyc(tracer, tsc);
    if (tracer->mode_due)
        put(tracer, OP_MODE_64_BIT, 2);
    put_ip(tracer, OP_TIP_PGE, ip);
    tracer->mode_due = false;
    tracer->packets_on = true;
}

void tracer_leave_user(struct tracer *tracer, uint64_t tsc, uint64_t ip)
{
    if (tracer->branches_to_lose) {
        end_overflow(tracer, tsc);
    } else if (tracer->packets_on) {
        advance(tracer, tsc);
        flush_tnt(tracer);
        if (ip)
            put_ip(tracer, OP_FUP, ip);
        put_cyc(tracer, tsc);
        put(tracer, OP_TIP_PGD, 1);
    }
    tracer->packets_on = false;
    if (!quirk(QUIRK_RETURNS_ACROSS_GAPS))
        tracer->return_count = 0;
}

static inline void add_tnt(struct tracer *tracer, uint64_t tsc, bool taken)
{
    if (!tracer->tnt_count)
        tracer->tnt_tsc = tsc;
    tracer->tnt_bits = tracer->tnt_bits << 1 | taken;
    if (++tracer->tnt_count == tracer->tnt_capacity)
        flush_tnt(tracer);
}

static void add_tip(struct tracer *tracer, uint64_t tsc, uint64_t to, bool may_defer)
{
    if (may_defer && tracer->tnt_count && tracer->deferred_count < MAX_DEFERRED_TIPS) {
        tracer->deferred[tracer->deferred_count].ip = to;
        tracer->deferred[tracer->deferred_count++].tsc = tsc;
        return;
    }
    flush_tnt(tracer);
    put_timed_ip(tracer, OP_TIP, tsc, to);
}

static void push_return(struct tracer *tracer, uint64_t address)
{
    tracer->returns[++tracer->return_top % RETURN_STACK_DEPTH] = address;
    tracer->return_count = MIN(tracer->return_count + 1, RETURN_STACK_DEPTH);
}

static void add_return(struct tracer *tracer, uint64_t tsc, uint64_t to)
{
    if (tracer->compress_returns && tracer->return_count &&
        tracer->returns[tracer->return_top % RETURN_STACK_DEPTH] == to) {
        tracer->return_top--;
        tracer->return_count--;
        add_tnt(tracer, tsc, true);
        return;
    }
    /* libipt does not pop at a plain return, so no older call may be relied on. */
    tracer->return_count = 0;
    add_tip(tracer, tsc, to, false);
}

/* Handles a branch during an overflow, or one that starts or ends outside the address ranges. */
static void add_unseen_branch(struct tracer *tracer, uint64_t tsc, enum branch kind, uint64_t to)
{
    bool traced = is_traced(tracer, to);
    if (tracer->branches_to_lose) {
        if (--tracer->branches_to_lose)
            return;
        end_overflow(tracer, tsc);
        tracer->packets_on = traced;
        if (traced)
            put_ip(tracer, OP_FUP, to);
    } else if (!tracer->packets_on) {
        tracer_enter_user(tracer, tsc, to);
    } else {
        advance(tracer, tsc);
        flush_tnt(tracer);
        put_cyc(tracer, tsc);
        if (quirk(QUIRK_SKL014) && (kind == BRANCH_JUMP || kind == BRANCH_CALL))
            put(tracer, OP_TIP_PGD, 1);
        else
            put_ip(tracer, OP_TIP_PGD, to);
        tracer->packets_on = false;
        tracer->return_count = 0;
    }
}

void tracer_branch(struct tracer *tracer, uint64_t tsc, enum branch kind, uint64_t after,
                   uint64_t to)
{
    if (!tracer->packets_on || tracer->branches_to_lose ||
        (tracer->range_count && !is_traced(tracer, to))) {
        add_unseen_branch(tracer, tsc, kind, to);
        return;
    }
    advance(tracer, tsc);
    switch (kind) {
    case BRANCH_NOT_TAKEN:
    case BRANCH_TAKEN:
        add_tnt(tracer, tsc, kind == BRANCH_TAKEN);
        break;
    case BRANCH_JUMP:
        return;
    case BRANCH_CALL:
        if (to != after)
            push_return(tracer, after);
        return;
    case BRANCH_INDIRECT_CALL:
        push_return(tracer, after);
        __attribute__((fallthrough));
    case BRANCH_INDIRECT_JUMP:
        add_tip(tracer, tsc, to, quirk(QUIRK_DEFERRED_TIPS));
        break;
    case BRANCH_RETURN:
        add_return(tracer, tsc, to);
        break;
    }
    if (tracer->written >= tracer->next_psb)
        put_psb(tracer, tsc, to);
    else if (tracer->written >= tracer->next_overflow)
        begin_overflow(tracer);
}
