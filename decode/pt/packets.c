#include "decode/pt/packets.h"

#include <errno.h>
#include <string.h>
#include <wchar.h>

#include "decode/base/util.h"
#include "decode/pt/decoder.h"

#define TSC_BITS 56

/* As libipt 2.2 has them. */
static const struct {
    uint16_t family;
    uint8_t models[12]; /* ends with 0 */
    struct pt_errata errata;
} newer_cpus[] = {
    { 0x06,
      { 0xb7, 0xba, 0xaa, 0xac, 0xb5, 0xc5, 0xc6, 0xbd, 0xcc, 0xd5 },
      { .bdm70 = 1, .skd022 = 1, .apl11 = 1 } },
    { 0x12, { 0x01, 0x03 }, { .bdm70 = 1, .skd022 = 1, .apl11 = 1 } },
    { 0x06, { 0xcf, 0xad, 0xae }, { .bdm70 = 1, .skd022 = 1, .skz84 = 1 } },
    { 0x13, { 0x01 }, { .bdm70 = 1, .skd022 = 1, .skz84 = 1 } },
    { 0x06, { 0xaf, 0xb6, 0xdd }, { .apl11 = 1 } },
};

static struct pt_cpu cpu_of(const struct pta_pt_config *config)
{
    return (struct pt_cpu){ .vendor = config->family ? pcv_intel : pcv_unknown,
                            .family = config->family,
                            .model = config->model,
                            .stepping = config->stepping };
}

struct pt_errata pta_pt_errata(const struct pta_pt_config *config)
{
    struct pt_errata errata = { 0 };
    struct pt_cpu cpu = cpu_of(config);
    if (pt_cpu_errata(&errata, &cpu) == 0)
        return errata;
    for (size_t i = 0; i < PTA_COUNT(newer_cpus); i++)
        if (newer_cpus[i].family == config->family && config->model &&
            memchr(newer_cpus[i].models, config->model, sizeof newer_cpus[i].models))
            return newer_cpus[i].errata;
    /* Every big core so far has this one, and its workaround does no harm to a clean trace. */
    return (struct pt_errata){ .bdm70 = 1 };
}

struct pt_config pta_pt_libipt_config(const struct pta_pt_config *config, const uint8_t *begin,
                                      const uint8_t *end)
{
    struct pt_config result = { .size = sizeof(struct pt_config),
                                .begin = (uint8_t *)begin,
                                .end = (uint8_t *)end,
                                .cpu = cpu_of(config),
                                .errata = pta_pt_errata(config),
                                .cpuid_0x15_eax = config->tsc_art_denominator,
                                .cpuid_0x15_ebx = config->tsc_art_numerator,
                                .mtc_freq = config->mtc_period & 0xf,
                                .nom_freq = config->nominal_ratio };
    /* libipt works around erratum SKL014 only if it knows the filter. */
    struct pt_conf_addr_filter *to = &result.addr_filter;
    uint64_t *bounds[PTA_PT_FILTERS][2] = { { &to->addr0_a, &to->addr0_b },
                                            { &to->addr1_a, &to->addr1_b },
                                            { &to->addr2_a, &to->addr2_b },
                                            { &to->addr3_a, &to->addr3_b } };
    for (unsigned i = 0; i < PTA_PT_FILTERS && config->filters[i].end; i++) {
        to->config.addr_cfg |= UINT64_C(1) << 4 * i; /* filter, as in IA32_RTIT_CTL */
        *bounds[i][0] = config->filters[i].start;
        *bounds[i][1] = config->filters[i].end - 1;
    }
    return result;
}

bool pta_pt_exit_may_lack_address(const struct pta_pt_config *config, uint64_t to)
{
    for (unsigned i = 0; i < PTA_PT_FILTERS; i++)
        if (to >= config->filters[i].start && to < config->filters[i].end)
            return false;
    return config->filters[0].end && (bool)pta_pt_errata(config).skl014;
}

struct pt_packet_decoder *pta_packets_open(const struct pta_pt_config *config, const uint8_t *begin,
                                           const uint8_t *end)
{
    struct pt_config libipt = pta_pt_libipt_config(config, begin, end);
    struct pt_packet_decoder *packets = pt_pkt_alloc_decoder(&libipt);
    if (packets)
        pt_pkt_sync_set(packets, 0);
    return packets;
}

/* Where libipt's search, which is far slower, may as well begin. Wherever a PSB lies, it holds
 * one of two aligned words. */
static const uint8_t *skip_to_psb(const uint8_t *begin, const uint8_t *end)
{
    static const uint32_t words[] = { 0x82028202, 0x02820282 };
    const uint8_t *aligned = begin + -(uintptr_t)begin % sizeof(wchar_t), *first = end;
    for (size_t i = 0; i < PTA_COUNT(words); i++) {
        const void *found = wmemchr((const void *)aligned, (wchar_t)words[i],
                                    (size_t)(first - aligned) / sizeof(wchar_t));
        first = found ? found : first;
    }
    return first - pta_min((size_t)(first - begin), PTA_PSB_SIZE);
}

int pta_find_psb(const struct pta_pt_config *config, const uint8_t *begin, const uint8_t *end,
                 const uint8_t **found)
{
    if (end - begin < PTA_PSB_SIZE)
        return 0;
    begin = skip_to_psb(begin, end);
    struct pt_config libipt = pta_pt_libipt_config(config, begin, end);
    struct pt_packet_decoder *packets = pt_pkt_alloc_decoder(&libipt);
    if (!packets)
        return -ENOMEM;
    uint64_t offset = 0;
    bool synced = pt_pkt_sync_forward(packets) >= 0 && pt_pkt_get_offset(packets, &offset) >= 0;
    pt_pkt_free_decoder(packets);
    *found = begin + offset;
    return synced;
}

bool pta_update_ip(uint64_t *last_ip, const struct pt_packet_ip *packet)
{
    uint64_t kept;
    switch (packet->ipc) {
    case pt_ipc_update_16:
        kept = UINT64_MAX << 16;
        break;
    case pt_ipc_update_32:
        kept = UINT64_MAX << 32;
        break;
    case pt_ipc_update_48:
        kept = UINT64_MAX << 48;
        break;
    case pt_ipc_sext_48:
        *last_ip = (uint64_t)((int64_t)(packet->ip << 16) >> 16);
        return true;
    case pt_ipc_full:
        kept = 0;
        break;
    default:
        return false;
    }
    *last_ip = (*last_ip & kept) | (packet->ip & ~kept);
    return true;
}

uint64_t pta_full_tsc(const struct pta_pt_config *config, uint64_t low_bits)
{
    const unsigned spare = 64 - TSC_BITS;
    int64_t distance = (int64_t)((low_bits - config->reference_tsc) << spare) >> spare;
    uint64_t nearest = config->reference_tsc + (uint64_t)distance;
    return distance < 0 && nearest > config->reference_tsc ? low_bits : nearest;
}

uint64_t pta_pt_resolution_ns(const struct pta_pt_config *config)
{
    /* With TSC packets alone, a busy thread's clock moves at each PSB, about this often. */
    const uint64_t psb_interval_ns = 50 * PTA_MICROSECOND;
    /* A CYC dates the first of up to six branches, which take about this many cycles. */
    const uint64_t packet_cycles = 32;
    if (!config->tsc || !config->tsc_hz)
        return 0;
    bool has_mtc = config->mtc && config->tsc_art_numerator && config->tsc_art_denominator;
    uint64_t ticks = UINT64_MAX;
    if (has_mtc)
        ticks = pta_scale(UINT64_C(1) << (config->mtc_period & 0xf), config->tsc_art_numerator,
                          config->tsc_art_denominator);
    if (config->cyc && (has_mtc || config->nominal_ratio))
        ticks = pta_min(ticks,
                        pta_max(packet_cycles, (UINT64_C(1) << (config->cyc_threshold & 0xf)) / 2));
    return ticks == UINT64_MAX ? psb_interval_ns
                               : pta_max(1, pta_scale(ticks, PTA_SECOND, config->tsc_hz));
}
