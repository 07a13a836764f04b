/* The layout of perf.data, which perf documents but ships no header for. Plain data. */
#pragma once

#include <linux/perf_event.h>
#include <stdint.h>

#define PTA_PERF_MAGIC "PERFILE2"

struct pta_perf_section {
    uint64_t offset, size;
};

/* In pipe format only `magic` and `size` exist, and records follow at once. Otherwise a section
 * for each bit in `features` follows the data. */
struct pta_perf_header {
    char magic[8];
    uint64_t size;
    uint64_t attr_size; /* of a perf_event_attr and the section of its ids */
    struct pta_perf_section attrs, data, unused;
    uint64_t features[4];
};

#define PTA_PERF_PIPE_HEADER_SIZE 16

enum pta_perf_feature {
    PTA_FEATURE_BUILD_ID = 2,
    PTA_FEATURE_ARCH = 6,
    PTA_FEATURE_CPUID = 9,
    PTA_FEATURE_AUXTRACE = 18,
    PTA_FEATURE_DIR_FORMAT = 24,
    PTA_FEATURE_CLOCK_DATA = 29,
};

/* Records that perf adds to the kernel's. They carry no sample_id. */
enum pta_perf_tool_record {
    PTA_RECORD_ATTR = 64,
    PTA_RECORD_TRACING_DATA = 66,
    PTA_RECORD_BUILD_ID = 67,
    PTA_RECORD_FINISHED_ROUND = 68,
    PTA_RECORD_AUXTRACE_INFO = 70,
    PTA_RECORD_AUXTRACE = 71,
    PTA_RECORD_TIME_CONV = 79,
    PTA_RECORD_FEATURE = 80,
    PTA_RECORD_COMPRESSED = 81,
    PTA_RECORD_COMPRESSED2 = 83,
    PTA_RECORD_LIMIT = 128, /* leaves room for later versions */
};

/* `size` bytes of trace follow the record. */
struct pta_perf_auxtrace {
    uint64_t size, ring_offset, reference_tsc;
    uint32_t index;
    int32_t tid;
    uint32_t cpu, unused;
};

#define PTA_AUXTRACE_INTEL_PT 1

/* The `_bit` fields are masks for the event's config. Older files stop short of the end. */
struct pta_perf_pt_info {
    uint32_t type, unused;
    uint64_t pmu_type;
    uint64_t time_shift, time_mult, time_zero, has_time_zero;
    uint64_t tsc_bit, noretcomp_bit;
    uint64_t switch_records, is_snapshot, is_per_cpu;
    uint64_t mtc_bit, mtc_period_bits, tsc_art_numerator, tsc_art_denominator;
    uint64_t cyc_bit, nominal_ratio, filter_size;
};

#define PTA_CONFIG_MTC_PERIOD_SHIFT 14
#define PTA_CONFIG_CYC_THRESHOLD_SHIFT 19

struct pta_perf_time_conv {
    uint64_t shift, mult, zero;
};

struct pta_perf_clock_data {
    uint32_t version, clock;
    uint64_t wall_ns, perf_time;
};
