#include "decode/files/scanner.h"

#include <string.h>

#include "decode/base/util.h"

#define TSC_MASK ((UINT64_C(1) << 56) - 1)
#define RESUME_PACKETS 7
#define MAX_FAST_COUNTER 511
#define WINDOW_SIZE (sizeof((struct pta_scanner *)0)->window - PTA_PT_PADDING)
#define LONGEST_HEADER 128 /* packets in a PSB+, padding included */

enum {
    LONG_OPCODE = 0x02,
    CYC_OPCODE = 0x03, /* in the low 2 bits */
    TIP_OPCODE = 0x0d, /* in the low 5 bits */
    MTC_OPCODE = 0x59,
};

static const char psb[] = PTA_PSB;

struct pta_scanner *pta_scanner_new(const struct pta_tape *tape, const struct pta_pt_config *config,
                                    struct pta_pager pager)
{
    struct pta_scanner *scanner = malloc(sizeof *scanner);
    if (!scanner)
        return NULL;
    *scanner = (struct pta_scanner){ .tape = tape, .config = config, .pager = pager };
    if ((scanner->packets =
             pta_packets_open(config, scanner->window, scanner->window + WINDOW_SIZE)))
        return scanner;
    free(scanner);
    return NULL;
}

void pta_scanner_reset(struct pta_scanner *scanner)
{
    *scanner = (struct pta_scanner){ .tape = scanner->tape,
                                     .config = scanner->config,
                                     .pager = scanner->pager,
                                     .packets = scanner->packets };
}

void pta_scanner_free(struct pta_scanner *scanner)
{
    if (!scanner)
        return;
    pta_pager_release(&scanner->pager);
    pt_pkt_free_decoder(scanner->packets);
    free(scanner);
}

/* Packets may be split between extents, so they are read from a copy. */
static void fill_window(struct pta_scanner *scanner, uint64_t from, size_t wanted)
{
    uint64_t tape_end = scanner->tape->size;
    if (from >= scanner->window_from && pta_min(from + wanted, tape_end) <= scanner->window_to)
        return;
    scanner->window_from = from;
    scanner->window_to = pta_min(from + WINDOW_SIZE, tape_end);
    pta_tape_copy(scanner->tape, &scanner->pager, from, scanner->window_to, scanner->window);
}

bool pta_scanner_sync(struct pta_scanner *scanner, uint64_t from, uint64_t to)
{
    while (from + PTA_PSB_SIZE <= to) {
        fill_window(scanner, from, PTA_PSB_SIZE + 2);
        const uint8_t *start = scanner->window + (from - scanner->window_from);
        size_t size = pta_min(scanner->window_to, to) - from;
        const uint8_t *found = memmem(start, size, psb, PTA_PSB_SIZE);
        if (!found) {
            from += size - (PTA_PSB_SIZE - 1);
            continue;
        }
        from += (size_t)(found - start);
        fill_window(scanner, from, PTA_PSB_SIZE + 2);
        /* The packet before may end in the same pattern: the PSB is the run's last 16 bytes. */
        if (from + PTA_PSB_SIZE + 2 > to ||
            memcmp(scanner->window + (from - scanner->window_from) + PTA_PSB_SIZE, psb, 2) != 0) {
            scanner->at = from;
            scanner->in_user = false;
            return true;
        }
        from += 2;
    }
    return false;
}

static void apply(struct pta_scanner *scanner, const struct pt_packet *packet)
{
    scanner->after_psb &= !scanner->in_user;
    switch (packet->type) {
    case ppt_psb:
        scanner->clock = pta_pt_clock_start(scanner->config);
        scanner->after_psb = true;
        scanner->ip = 0;
        break;
    case ppt_ovf:
        scanner->ip = 0;
        break;
    case ppt_tip:
    case ppt_tip_pge:
    case ppt_tip_pgd:
    case ppt_fup:
        pta_update_ip(&scanner->ip, &packet->payload.ip);
        break;
    case ppt_mode:
        if (packet->payload.mode.leaf == pt_mol_exec)
            scanner->is_32_bit = !packet->payload.mode.bits.exec.csl;
        break;
    case ppt_cbr:
        scanner->core_ratio = packet->payload.cbr.ratio;
        __attribute__((fallthrough));
    case ppt_tsc:
    case ppt_tma:
    case ppt_mtc:
    case ppt_cyc:
        pta_pt_clock_update(&scanner->clock, scanner->config, packet, scanner->in_header);
        break;
    default:
        break;
    }
}

static bool read_packet(struct pta_scanner *scanner, uint64_t *at, struct pt_packet *packet)
{
    if (*at >= scanner->end)
        return false;
    fill_window(scanner, *at, PTA_LONGEST_PACKET);
    pt_pkt_sync_set(scanner->packets, *at - scanner->window_from);
    int size = pt_pkt_next(scanner->packets, packet, sizeof *packet);
    if (size <= 0 || *at + (unsigned)size > scanner->end)
        return false;
    *at += (unsigned)size;
    return true;
}

/* Erratum BDM70: a PSB+ just before tracing is enabled may claim that it already is. */
static bool is_about_to_enable(struct pta_scanner *scanner)
{
    struct pt_packet packet;
    uint64_t at = scanner->at;
    for (int i = 0; i < LONGEST_HEADER && read_packet(scanner, &at, &packet); i++)
        if (packet.type != ppt_pad && packet.type != ppt_mode && packet.type != ppt_cyc &&
            packet.type != ppt_mtc && packet.type != ppt_cbr)
            return packet.type == ppt_tip_pge;
    return false;
}

static bool is_user_ip(const struct pta_scanner *scanner, const struct pt_packet *packet)
{
    return packet->payload.ip.ipc != pt_ipc_suppressed && (int64_t)scanner->ip >= 0;
}

static void follow_privilege(struct pta_scanner *scanner, const struct pt_packet *packet)
{
    switch (packet->type) {
    case ppt_psb:
        scanner->in_header = true;
        scanner->header_in_user = scanner->after_overflow = false;
        break;
    case ppt_psbend:
        if (scanner->in_header && scanner->header_in_user && !scanner->in_user)
            scanner->in_user = !is_about_to_enable(scanner);
        scanner->in_header = false;
        break;
    case ppt_ovf:
        scanner->in_header = scanner->in_user = false;
        scanner->after_overflow = true;
        break;
    case ppt_tip_pgd:
        scanner->in_user = false;
        break;
    case ppt_fup:
        /* Other FUPs tell where an event happened, not where execution goes on. */
        if (scanner->in_header)
            scanner->header_in_user = is_user_ip(scanner, packet);
        else if (scanner->after_overflow)
            scanner->in_user = is_user_ip(scanner, packet);
        scanner->after_overflow = false;
        break;
    case ppt_tip:
    case ppt_tip_pge:
        scanner->in_user = is_user_ip(scanner, packet);
        scanner->after_overflow = false;
        break;
    default:
        break;
    }
}

bool pta_scanner_next(struct pta_scanner *scanner, struct pt_packet *packet)
{
    if (!read_packet(scanner, &scanner->at, packet))
        return false;
    apply(scanner, packet);
    follow_privilege(scanner, packet);
    return true;
}

/* These return the packet's size, or 0 to leave it to libipt. */

static size_t skim_target(struct pta_scanner *scanner, const uint8_t *bytes)
{
    uint64_t payload, ip = scanner->ip;
    memcpy(&payload, bytes + 1, sizeof payload);
    unsigned form = bytes[0] >> 5, bits = 16 * form;
    if (form == pt_ipc_update_16 || form == pt_ipc_update_32)
        ip = ip >> bits << bits | (payload & ((UINT64_C(1) << bits) - 1));
    else if (form == pt_ipc_sext_48)
        ip = (uint64_t)((int64_t)(payload << 16) >> 16);
    else
        return 0;
    if (((int64_t)ip >= 0) != scanner->in_user)
        return 0;
    scanner->ip = ip;
    return 1 + bits / 8;
}

static size_t skim_time(struct pta_scanner *scanner, const uint8_t *bytes)
{
    bool is_longer = bytes[0] & 4;
    struct pt_packet packet = { .type = ppt_mtc, .size = 2, .payload.mtc.ctc = bytes[1] };
    if (bytes[0] != MTC_OPCODE) {
        if ((bytes[0] & CYC_OPCODE) != CYC_OPCODE || (is_longer && bytes[1] & 1))
            return 0;
        packet.type = ppt_cyc;
        packet.size = 1 + is_longer;
        packet.payload.cyc.value = (uint64_t)(bytes[0] >> 3 | (is_longer ? bytes[1] >> 1 << 5 : 0));
    }
    pta_pt_clock_update(&scanner->clock, scanner->config, &packet, false);
    return packet.size;
}

size_t pta_scanner_skim(struct pta_scanner *scanner, size_t most)
{
    uint64_t start = scanner->at;
    uint64_t end = pta_min(pta_min(scanner->window_to, scanner->end), start + most);
    if (scanner->in_header || scanner->after_overflow || start < scanner->window_from ||
        start + PTA_LONGEST_PACKET > end)
        return 0;
    const uint8_t *first = scanner->window + (start - scanner->window_from), *at = first;
    for (size_t size = 1; size && at + PTA_LONGEST_PACKET <= first + (end - start); at += size) {
        if (*at % 2 == 0) /* padding, a short TNT, or the start of a long opcode */
            size = *at != LONG_OPCODE;
        else
            size = (*at & 0x1f) == TIP_OPCODE ? skim_target(scanner, at) : skim_time(scanner, at);
    }
    scanner->after_psb &= !scanner->in_user || at == first;
    scanner->at += (size_t)(at - first);
    return (size_t)(at - first);
}

const uint8_t *pta_scanner_bytes(const struct pta_scanner *scanner, size_t size)
{
    return scanner->window + (scanner->at - size - scanner->window_from);
}

uint64_t pta_scanner_peek_tsc(struct pta_scanner *scanner)
{
    struct pt_packet packet;
    uint64_t at = scanner->at;
    for (int i = 0; i < LONGEST_HEADER && read_packet(scanner, &at, &packet); i++) {
        if (packet.type == ppt_tsc)
            return pta_full_tsc(scanner->config, packet.payload.tsc.tsc);
        if (packet.type == ppt_psbend)
            break;
    }
    return 0;
}

struct pta_packet_state pta_scanner_state(const struct pta_scanner *scanner)
{
    const struct pta_pt_clock *clock = &scanner->clock;
    struct pta_packet_state state = { .ip = scanner->ip,
                                      .tsc = clock->tsc,
                                      .core_ratio = scanner->core_ratio,
                                      .has_crystal = clock->has_tma && clock->numerator,
                                      .is_32_bit = scanner->is_32_bit,
                                      .after_psb = scanner->after_psb };
    if (!state.has_crystal)
        return state;
    /* Counted cycles may overshoot, but the crystal must stay short of the next MTC. */
    uint64_t crystal =
        pta_min(pta_scale(pta_pt_clock_fine(clock), clock->denominator, clock->numerator),
                ~clock->ctc & ((1U << clock->period) - 1));
    uint64_t ticks = pta_scale(crystal, clock->numerator, clock->denominator);
    state.crystal = (uint16_t)(clock->ctc + crystal);
    state.fast_counter = (uint16_t)pta_min(pta_pt_clock_fine(clock) - ticks, MAX_FAST_COUNTER);
    state.tsc = clock->base + ticks + state.fast_counter;
    return state;
}

/* Returns how many. */
static size_t list_packets(const struct pta_packet_state *state,
                           struct pt_packet packets[RESUME_PACKETS])
{
    struct pt_packet *at = packets;
    if (state->after_psb)
        *at++ = (struct pt_packet){ .type = ppt_psb };
    if (state->tsc)
        *at++ = (struct pt_packet){ .type = ppt_tsc, .payload.tsc = { state->tsc & TSC_MASK } };
    if (state->tsc && state->has_crystal)
        *at++ = (struct pt_packet){ .type = ppt_tma,
                                    .payload.tma = { state->crystal, state->fast_counter } };
    if (state->core_ratio)
        *at++ = (struct pt_packet){ .type = ppt_cbr, .payload.cbr = { state->core_ratio } };
    if (state->after_psb)
        *at++ = (struct pt_packet){ .type = ppt_psbend };
    struct pt_packet_mode_exec mode = { .csl = !state->is_32_bit, .csd = state->is_32_bit };
    *at++ =
        (struct pt_packet){ .type = ppt_mode, .payload.mode = { pt_mol_exec, .bits.exec = mode } };
    *at++ = (struct pt_packet){ .type = ppt_tip_pge, .payload.ip = { pt_ipc_full, state->ip } };
    return (size_t)(at - packets);
}

void pta_scanner_resume(struct pta_scanner *scanner, uint64_t at,
                        const struct pta_packet_state *state)
{
    struct pt_packet packets[RESUME_PACKETS];
    scanner->at = at;
    scanner->clock = pta_pt_clock_start(scanner->config);
    scanner->in_header = scanner->after_overflow = false;
    scanner->in_user = true;
    for (size_t i = 0, count = list_packets(state, packets); i < count; i++)
        apply(scanner, &packets[i]);
}

size_t pta_packets_resume(const struct pta_packet_state *state, uint8_t out[PTA_RESUME_SIZE])
{
    struct pt_packet packets[RESUME_PACKETS];
    struct pt_config config = { .size = sizeof config, .begin = out, .end = out + PTA_RESUME_SIZE };
    struct pt_encoder *encoder = pt_alloc_encoder(&config);
    uint64_t size = 0;
    if (!encoder)
        return 0;
    for (size_t i = 0, count = list_packets(state, packets); i < count; i++)
        pt_enc_next(encoder, &packets[i]);
    pt_enc_get_offset(encoder, &size);
    pt_free_encoder(encoder);
    return size;
}
