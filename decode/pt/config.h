/* How a stream of Intel PT was recorded. Plain data. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* As many as a CPU can have. */
#define PTA_PT_FILTERS 4

struct pta_pt_filter {
    uint64_t start, end; /* addresses in the process; both 0 for none */
};

struct pta_pt_config {
    uint16_t family; /* 0 if the CPU is unknown */
    uint8_t model, stepping;
    uint32_t tsc_art_numerator, tsc_art_denominator; /* CPUID 0x15 EBX and EAX; 0 if unknown */
    uint8_t nominal_ratio;                           /* max_nonturbo_ratio; 0 if unknown */
    uint8_t mtc_period, cyc_threshold;
    bool tsc, mtc, cyc;
    bool filtered; /* an address filter turns tracing off outside some code */
    struct pta_pt_filter filters[PTA_PT_FILTERS]; /* that code, from the first on, if it is known */
    bool kernel;            /* kernel code was traced and a slicer cut it out: list it as gaps */
    uint64_t reference_tsc; /* any TSC value near the trace: packets carry only 56 bits */
    uint64_t tsc_hz;        /* 0 if unknown */
};
