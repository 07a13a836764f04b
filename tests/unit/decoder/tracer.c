#include "tests/unit/decoder/tracer.h"

#include <string.h>

#define TICKS_PER_CRYSTAL 100
#define NOMINAL_RATIO 25

uint64_t draw(uint64_t *seed, uint64_t limit)
{
    *seed = *seed * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return (*seed >> 24) % limit;
}

struct habits usual_habits(void)
{
    return (struct habits){ .config = { .family = 6,
                                        .model = 0x55,
                                        .tsc_art_numerator = TICKS_PER_CRYSTAL * 2,
                                        .tsc_art_denominator = 2,
                                        .nominal_ratio = NOMINAL_RATIO,
                                        .mtc_period = 3,
                                        .tsc = true,
                                        .mtc = true,
                                        .reference_tsc = UINT64_C(0x123456000),
                                        .tsc_hz = NOMINAL_RATIO * UINT64_C(100000000) },
                            .psb_period = 2 * PTA_KIB };
}

struct habits random_habits(uint64_t *seed)
{
    static const uint8_t models[] = { 0x55, 0x5e, 0x8f, 0xad, 0x97 };
    struct habits habits = usual_habits();
    struct pta_pt_config *config = &habits.config;
    config->model = models[draw(seed, sizeof models)];
    config->tsc = draw(seed, 8);
    config->mtc = config->tsc && draw(seed, 6);
    config->cyc = config->tsc && draw(seed, 2);
    config->mtc_period = (uint8_t)(3 * draw(seed, config->cyc ? 2 : 4));
    config->nominal_ratio = draw(seed, 5) ? NOMINAL_RATIO : 0;
    config->tsc_art_numerator *= draw(seed, 8) != 0;
    config->reference_tsc |= draw(seed, 2) << 57;
    habits.psb_period = (size_t)128 << draw(seed, 8);
    bool *switches[] = { &habits.plain_returns, &habits.returns_across_gaps,
                         &habits.deferred_tips, &habits.long_tnt,
                         &habits.wide_ips,      &habits.padding,
                         &habits.bdm70,         &habits.time_steps,
                         &habits.odd_packets };
    for (size_t i = 0; i < PTA_COUNT(switches); i++)
        *switches[i] = !draw(seed, 4);
    return habits;
}

static bool rarely(struct tracer *tracer, bool habit, uint64_t odds)
{
    return habit && !draw(&tracer->seed, odds);
}

static void put(struct tracer *tracer, struct pt_packet packet)
{
    uint8_t bytes[32] = { 0 };
    struct pt_config config = { .size = sizeof config,
                                .begin = bytes,
                                .end = bytes + sizeof bytes };
    struct pt_encoder *encoder = pt_alloc_encoder(&config);
    int size = pt_enc_next(encoder, &packet);
    pt_free_encoder(encoder);
    size_t pads = rarely(tracer, tracer->habits.padding, 4) ? 1 + draw(&tracer->seed, 10) : 0;
    pta_buffer_add(&tracer->bytes, bytes, (size_t)size + pads);
}

static void put_cyc(struct tracer *tracer)
{
    if (tracer->habits.config.cyc && tracer->cycles)
        put(tracer, (struct pt_packet){ .type = ppt_cyc, .payload.cyc.value = tracer->cycles });
    tracer->cycles = 0;
}

static void put_ip(struct tracer *tracer, enum pt_packet_type type, uint64_t ip)
{
    static const enum pt_ip_compression forms[] = { pt_ipc_update_16, pt_ipc_update_32,
                                                    pt_ipc_sext_48, pt_ipc_update_48, pt_ipc_full };
    uint64_t changed = ip ^ tracer->last_ip;
    size_t form = changed >> 32 ? 2 : changed >> 16 != 0;
    if (tracer->habits.wide_ips)
        form += draw(&tracer->seed, PTA_COUNT(forms) - form);
    struct pt_packet packet = { .type = type };
    if (ip)
        packet.payload.ip = (struct pt_packet_ip){ forms[form], tracer->last_ip = ip };
    put(tracer, packet);
}

static void flush(struct tracer *tracer)
{
    put_cyc(tracer);
    uint8_t count = (uint8_t)tracer->bit_count;
    if (count)
        put(tracer, (struct pt_packet){ .type = count > 6 ? ppt_tnt_64 : ppt_tnt_8,
                                        .payload.tnt = { count, tracer->bits } });
    for (unsigned i = 0; i < tracer->deferred_count; i++) {
        tracer->cycles += rarely(tracer, count || i, 3) ? 1 + draw(&tracer->seed, 50) : 0;
        put_cyc(tracer);
        put_ip(tracer, ppt_tip, tracer->deferred[i]);
    }
    tracer->bits = tracer->bit_count = tracer->deferred_count = 0;
}

static void put_time(struct tracer *tracer, uint8_t ratio)
{
    const struct pta_pt_config *config = &tracer->habits.config;
    uint64_t tsc = tracer->tsc - (rarely(tracer, tracer->habits.time_steps, 3) ? 3000 : 0);
    if (config->tsc)
        put(tracer, (struct pt_packet){ .type = ppt_tsc, .payload.tsc.tsc = tsc << 8 >> 8 });
    if (config->mtc)
        put(tracer, (struct pt_packet){ .type = ppt_tma,
                                        .payload.tma = { (uint16_t)(tsc / TICKS_PER_CRYSTAL),
                                                         (uint16_t)(tsc % TICKS_PER_CRYSTAL) } });
    put(tracer, (struct pt_packet){ .type = ppt_cbr, .payload.cbr.ratio = ratio });
}

static void put_mode(struct tracer *tracer)
{
    put(tracer, (struct pt_packet){ .type = ppt_mode, .payload.mode.bits.exec.csl = 1 });
}

static void begin_psb(struct tracer *tracer, uint64_t ip)
{
    flush(tracer);
    tracer->last_psb = tracer->bytes.size;
    tracer->last_ip = tracer->return_count = 0;
    put(tracer, (struct pt_packet){ .type = ppt_psb });
    put_time(tracer, NOMINAL_RATIO);
    if (ip) {
        put_mode(tracer);
        put_ip(tracer, ppt_fup, ip);
    }
}

static void put_psb(struct tracer *tracer, uint64_t ip)
{
    begin_psb(tracer, ip);
    put(tracer, (struct pt_packet){ .type = ppt_psbend });
}

static bool psb_is_due(const struct tracer *tracer)
{
    return tracer->bytes.size - tracer->last_psb >= tracer->habits.psb_period;
}

struct tracer tracer_start(struct habits habits, uint64_t seed)
{
    struct tracer tracer = { .habits = habits, .seed = seed, .tsc = habits.config.reference_tsc };
    put_psb(&tracer, 0);
    put_mode(&tracer);
    return tracer;
}

void tracer_pass(struct tracer *tracer, uint64_t ticks)
{
    const struct pta_pt_config *config = &tracer->habits.config;
    uint64_t period = (uint64_t)TICKS_PER_CRYSTAL << config->mtc_period, end = tracer->tsc + ticks;
    while (tracer->tsc < end) {
        uint64_t step = pta_min(end - tracer->tsc, period - tracer->tsc % period);
        tracer->tsc += step;
        tracer->cycles += step;
        if (!config->mtc || tracer->tsc % period || rarely(tracer, tracer->habits.time_steps, 5))
            continue;
        if (!rarely(tracer, tracer->habits.time_steps, 5))
            put_cyc(tracer);
        put(tracer, (struct pt_packet){ .type = ppt_mtc,
                                        .payload.mtc.ctc = (uint8_t)(tracer->tsc / period) });
    }
}

void tracer_sleep(struct tracer *tracer, uint64_t ticks)
{
    flush(tracer);
    tracer->tsc += ticks;
    put_time(tracer, NOMINAL_RATIO);
}

void tracer_at(struct tracer *tracer, uint64_t ip)
{
    if (psb_is_due(tracer))
        put_psb(tracer, ip);
    if (rarely(tracer, tracer->habits.time_steps, 500)) {
        flush(tracer);
        put_time(tracer, (uint8_t)(20 + draw(&tracer->seed, 20)));
    }
    if (!rarely(tracer, tracer->habits.odd_packets, 3000))
        return;
    flush(tracer);
    if (draw(&tracer->seed, 2)) {
        put(tracer, (struct pt_packet){ .type = ppt_mode, .payload.mode.leaf = pt_mol_tsx });
        put_ip(tracer, ppt_fup, ip);
    } else {
        put(tracer, (struct pt_packet){ .type = ppt_mnt });
    }
}

void tracer_branch(struct tracer *tracer, bool taken)
{
    tracer->bits = tracer->bits << 1 | taken;
    if (++tracer->bit_count == (tracer->habits.long_tnt ? 47 : 6) || rarely(tracer, true, 16))
        flush(tracer);
}

static void jump_now(struct tracer *tracer, uint64_t to)
{
    flush(tracer);
    put_ip(tracer, ppt_tip, to);
}

void tracer_jump(struct tracer *tracer, uint64_t to)
{
    if (tracer->habits.deferred_tips && tracer->deferred_count < PTA_COUNT(tracer->deferred))
        tracer->deferred[tracer->deferred_count++] = to;
    else
        jump_now(tracer, to);
}

void tracer_call(struct tracer *tracer, uint64_t return_address)
{
    memmove(tracer->returns + 1, tracer->returns, sizeof tracer->returns - sizeof(uint64_t));
    tracer->returns[0] = return_address;
    tracer->return_count += tracer->return_count < PTA_COUNT(tracer->returns);
}

void tracer_return(struct tracer *tracer, uint64_t to)
{
    if (tracer->habits.plain_returns || !tracer->return_count || tracer->returns[0] != to) {
        tracer->return_count = 0;
        jump_now(tracer, to);
        return;
    }
    memmove(tracer->returns, tracer->returns + 1, sizeof tracer->returns - sizeof(uint64_t));
    tracer->return_count--;
    tracer_branch(tracer, true);
}

void tracer_leave(struct tracer *tracer, uint64_t ip)
{
    flush(tracer);
    if (ip)
        put_ip(tracer, ppt_fup, ip);
    put_ip(tracer, ppt_tip_pgd, 0);
    tracer->return_count *= tracer->habits.returns_across_gaps;
}

void tracer_filter_out(struct tracer *tracer, uint64_t to)
{
    flush(tracer);
    put_ip(tracer, ppt_tip_pgd, to);
    tracer->return_count = 0;
}

void tracer_enter(struct tracer *tracer, uint64_t ip)
{
    if (psb_is_due(tracer)) {
        put_psb(tracer, tracer->habits.bdm70 ? ip : 0);
        tracer->last_ip = 0;
    }
    if (rarely(tracer, tracer->habits.odd_packets, 20))
        put(tracer, (struct pt_packet){ .type = ppt_pip });
    if (rarely(tracer, true, 4))
        put_mode(tracer);
    put_cyc(tracer);
    put_ip(tracer, ppt_tip_pge, ip);
}

void tracer_overflow(struct tracer *tracer, uint64_t ip)
{
    flush(tracer);
    if (rarely(tracer, true, 4))
        begin_psb(tracer, draw(&tracer->seed, 2) ? ip : 0);
    put(tracer, (struct pt_packet){ .type = ppt_ovf });
    tracer->last_ip = tracer->return_count = 0;
    if (rarely(tracer, true, 3))
        tracer_pass(tracer, draw(&tracer->seed, 2000));
    if (rarely(tracer, true, 4))
        tracer_sleep(tracer, draw(&tracer->seed, 2000));
    bool in_kernel = rarely(tracer, true, 4);
    if (in_kernel && draw(&tracer->seed, 2))
        put_mode(tracer);
    put_ip(tracer, in_kernel ? ppt_tip_pge : ppt_fup, ip);
}
