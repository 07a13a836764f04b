#include "tests/programs/model/judge.h"

#include "tests/programs/model/perf.h"

#include <cpuid.h>
#include <intel-pt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int read_own_code(uint8_t *buffer, size_t size, const struct pt_asid *asid, uint64_t ip,
                         void *context)
{
    (void)asid, (void)context;
    memcpy(buffer, (const void *)ip, size);
    return (int)size;
}

static struct pt_config configure(uint8_t *trace, size_t size, uint64_t event_config)
{
    unsigned signature, unused;
    __cpuid(1, signature, unused, unused, unused);
    struct pt_config config;
    pt_config_init(&config);
    config.begin = trace;
    config.end = trace + size;
    config.cpu =
        (struct pt_cpu){ pcv_intel, 6, (uint8_t)((signature >> 12 & 0xf0) | (signature >> 4 & 0xf)),
                         signature & 0xf };
    pt_cpu_errata(&config.errata, &config.cpu);
    config.errata.bdm70 = 1;
    config.mtc_freq = event_config >> 14 & 0xf;
    config.nom_freq = (uint8_t)pmu_number("intel_pt/max_nonturbo_ratio", 10);
    char *colon;
    config.cpuid_0x15_ebx = (uint32_t)strtoul(pmu_file("intel_pt/tsc_art_ratio"), &colon, 10);
    config.cpuid_0x15_eax = (uint32_t)strtoul(colon + 1, NULL, 10);
    return config;
}

static void add(struct steps *steps, struct truth_record step)
{
    assert_true(steps->count < MAX_STEPS);
    steps->at[steps->count++] = step;
}

static int take_events(struct pt_insn_decoder *decoder, int status, struct steps *steps)
{
    while (status >= 0 && status & pts_event_pending) {
        struct pt_event event;
        status = pt_insn_event(decoder, &event, sizeof event);
        if (status >= 0 && event.type == ptev_async_disabled)
            add(steps, (struct truth_record){ .tsc = event.tsc,
                                              .from = event.variant.async_disabled.at,
                                              .kind = TRUTH_SAMPLE });
        steps->overflows += status >= 0 && event.type == ptev_overflow;
    }
    return status;
}

const struct steps *decode(uint8_t *trace, size_t size, uint64_t event_config)
{
    static struct steps steps;
    steps.count = steps.overflows = 0;
    struct pt_config config = configure(trace, size, event_config);
    struct pt_insn_decoder *decoder = pt_insn_alloc_decoder(&config);
    pt_image_set_callback(pt_insn_get_image(decoder), read_own_code, NULL);
    int status = pt_insn_sync_forward(decoder);
    while ((status = take_events(decoder, status, &steps)) >= 0) {
        struct pt_insn instruction = { 0 };
        struct truth_record step = { 0 };
        pt_insn_time(decoder, &step.tsc, NULL, NULL);
        status = pt_insn_next(decoder, &instruction, sizeof instruction);
        step.from = instruction.ip;
        step.kind = instruction.iclass == ptic_call ? TRUTH_CALL : TRUTH_RETURN;
        if (instruction.iclass == ptic_call || instruction.iclass == ptic_return)
            add(&steps, step);
    }
    uint64_t offset = 0;
    pt_insn_get_offset(decoder, &offset);
    if (status != -pte_eos)
        fail_msg("libipt, at byte %lu of %zu: %s", offset, size, pt_errstr(pt_errcode(status)));
    pt_insn_free_decoder(decoder);
    return &steps;
}

const struct steps *read_truth(int tid)
{
    static struct steps steps;
    steps.count = 0;
    const char *path = getenv("TRUTH");
    FILE *file = fopen(path ? path : "", "rb");
    assert_non_null(file);
    for (struct truth_record step; fread(&step, sizeof step, 1, file) == 1;)
        if (step.tid == (uint32_t)tid && (step.kind <= TRUTH_RETURN || step.kind == TRUTH_SAMPLE))
            add(&steps, step);
    fclose(file);
    return &steps;
}
