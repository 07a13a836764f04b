#include "agent/capture/pt_pmu.h"

#include <cpuid.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

/* perf's choice for both periods: a PSB every 16 KiB, an MTC every 8 crystal ticks. */
#define USUAL_PERIOD 3

static int explain_absence(struct pta_error *error)
{
    unsigned leaf, vendor, features = 0, unused;
    __cpuid(0, leaf, vendor, unused, unused);
    __get_cpuid(1, &leaf, &unused, &features, &unused);
    const char *why = "the kernel shows no intel_pt PMU";
    if (vendor != signature_INTEL_ebx)
        why = "its CPU is not Intel's";
    else if (features >> 31)
        why = "it is a virtual machine that hides it";
    return pta_fail(error, ENODEV,
                    "for calls and their durations, use an Intel CPU from 2015 or later, on bare "
                    "metal or in a virtual machine that passes PT through",
                    "this machine has no Intel PT: %s", why);
}

static void identify_cpu(struct pta_pt_config *cpu)
{
    unsigned signature = 0, unused;
    __get_cpuid(1, &signature, &unused, &unused, &unused);
    unsigned family = signature >> 8 & 0xf, model = signature >> 4 & 0xf;
    cpu->family = (uint16_t)(family == 0xf ? family + (signature >> 20 & 0xff) : family);
    cpu->model =
        (uint8_t)(family == 0x6 || family == 0xf ? model | (signature >> 12 & 0xf0) : model);
    cpu->stepping = signature & 0xf;
}

static uint32_t capability(const char *folder, const char *name)
{
    return (uint32_t)pta_sysfs_number(folder, name, 16, 0);
}

int pta_pt_pmu_read(struct pta_pt_pmu *pmu, const char *folder, struct pta_error *error)
{
    static const char *const term_names[PTA_TERM_COUNT] = {
        "pt", "branch", "tsc", "mtc", "mtc_period", "cyc", "cyc_thresh", "psb_period",
    };
    long type = pta_sysfs_number(folder, "type", 10, -1);
    if (type < 0)
        return explain_absence(error);
    *pmu = (struct pta_pt_pmu){ .type = (uint32_t)type };
    for (int i = 0; i < PTA_TERM_COUNT; i++)
        pmu->terms[i] = pta_pmu_term_read(folder, term_names[i]);

    /* The kernel takes 0 for these two whatever their masks say. */
    pmu->psb_periods = 1;
    if (capability(folder, "caps/psb_cyc")) {
        pmu->psb_periods |= capability(folder, "caps/psb_periods");
        pmu->cyc_thresholds = 1 | capability(folder, "caps/cycle_thresholds");
    }
    if (capability(folder, "caps/ip_filtering"))
        pmu->address_ranges = capability(folder, "caps/num_address_ranges");

    char ratio[32], *colon;
    pta_sysfs_text(folder, "tsc_art_ratio", ratio, sizeof ratio);
    pmu->cpu.tsc_art_numerator = (uint32_t)strtoul(ratio, &colon, 10);
    pmu->cpu.tsc_art_denominator = *colon == ':' ? (uint32_t)strtoul(colon + 1, NULL, 10) : 0;
    /* Without the ratio, MTC packets can't be turned into time. */
    if (capability(folder, "caps/mtc") && pmu->cpu.tsc_art_numerator &&
        pmu->cpu.tsc_art_denominator)
        pmu->mtc_periods = capability(folder, "caps/mtc_periods");
    pmu->cpu.nominal_ratio = (uint8_t)pta_sysfs_number(folder, "max_nonturbo_ratio", 10, 0);
    identify_cpu(&pmu->cpu);
    return 0;
}

/* The largest valid value up to `wanted`, else the smallest valid one. */
static uint8_t pick(uint32_t valid, unsigned wanted)
{
    uint32_t low = valid & ((2U << wanted) - 1);
    return (uint8_t)(low ? 31 - __builtin_clz(low) : __builtin_ctz(valid));
}

static int refuse_psb_period(const struct pta_pt_pmu *pmu, int period, struct pta_error *error)
{
    char remedy[128] = "valid values:";
    size_t used = sizeof "valid values:" - 1;
    for (unsigned value = 0; value < 16; value++)
        if (pmu->psb_periods >> value & 1)
            used += (size_t)snprintf(remedy + used, sizeof remedy - used, "%s %u", value ? "," : "",
                                     value);
    return pta_fail(error, EINVAL, remedy, "this CPU doesn't allow a psb_period of %d", period);
}

static int choose_timing(const struct pta_pt_pmu *pmu, const struct pta_trace_settings *settings,
                         struct pta_pt_setup *setup, struct pta_error *error)
{
    bool has_coarse = settings->tsc && pmu->mtc_periods;
    bool has_fine = has_coarse && pmu->cyc_thresholds;
    enum pta_timing timing = settings->timing;
    if (timing == PTA_TIMING_AUTO)
        timing = has_coarse ? PTA_TIMING_COARSE : PTA_TIMING_OFF;
    if ((timing == PTA_TIMING_COARSE && !has_coarse) || (timing == PTA_TIMING_FINE && !has_fine))
        return pta_fail(error, EINVAL,
                        has_coarse ? "valid values: auto, off, coarse" : "valid values: auto, off",
                        "a timing of %s isn't possible %s", pta_timing_names[timing],
                        settings->tsc ? "on this CPU" : "with TSC off");

    struct pta_pt_config *decoding = &setup->decoding;
    setup->timing = timing;
    decoding->tsc = settings->tsc;
    decoding->mtc = timing != PTA_TIMING_OFF;
    decoding->cyc = timing == PTA_TIMING_FINE;
    if (decoding->mtc)
        decoding->mtc_period = pick(pmu->mtc_periods, decoding->cyc ? 0 : USUAL_PERIOD);
    if (decoding->cyc)
        decoding->cyc_threshold = pick(pmu->cyc_thresholds, 1);
    return 0;
}

int pta_pt_pmu_configure(const struct pta_pt_pmu *pmu, const struct pta_trace_settings *settings,
                         struct pta_pt_setup *setup, struct pta_error *error)
{
    *setup = (struct pta_pt_setup){ .type = pmu->type, .decoding = pmu->cpu };
    if (settings->psb_period >= 0 && !(pmu->psb_periods >> settings->psb_period & 1))
        return refuse_psb_period(pmu, settings->psb_period, error);
    if (choose_timing(pmu, settings, setup, error) < 0)
        return -EINVAL;

    /* A ring must hold several PSBs, since decoding can start nowhere else. */
    unsigned fitted = USUAL_PERIOD;
    while (fitted && settings->buffer_bytes && settings->buffer_bytes < UINT64_C(8192) << fitted)
        fitted--;
    setup->psb_period =
        settings->psb_period >= 0 ? (unsigned)settings->psb_period : pick(pmu->psb_periods, fitted);

    /* Either both of pt and branch or neither: each alone turns branches off or is refused. */
    bool explicit_branch = pmu->terms[PTA_TERM_PT].mask && pmu->terms[PTA_TERM_BRANCH].mask;
    const uint64_t values[PTA_TERM_COUNT] = {
        [PTA_TERM_PT] = explicit_branch,
        [PTA_TERM_BRANCH] = explicit_branch,
        [PTA_TERM_TSC] = setup->decoding.tsc,
        [PTA_TERM_MTC] = setup->decoding.mtc,
        [PTA_TERM_MTC_PERIOD] = setup->decoding.mtc_period,
        [PTA_TERM_CYC] = setup->decoding.cyc,
        [PTA_TERM_CYC_THRESHOLD] = setup->decoding.cyc_threshold,
        [PTA_TERM_PSB_PERIOD] = setup->psb_period,
    };
    for (int i = 0; i < PTA_TERM_COUNT; i++) {
        uint64_t bits;
        if (!pta_pmu_term_place(pmu->terms[i], values[i], &bits))
            return pta_fail(
                error, ENODEV, "use a newer kernel",
                "the kernel's intel_pt PMU lacks a format term that these settings need");
        setup->config |= bits;
    }
    return 0;
}
