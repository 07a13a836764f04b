/* The running counts of a report. One row here reaches every exporter. Any thread. */
#pragma once

/* X(identifier, name, group, help). A name ending in _ns is in nanoseconds. */
#define PTA_TOTALS(X)                                                                             \
    X(TRACE_BYTES, "trace_bytes", WORK, "Intel PT bytes decoded")                                 \
    X(INSTRUCTIONS, "instructions", WORK, "Instructions decoded")                                 \
    X(CALL_INSTRUCTIONS, "call_instructions", WORK, "Call instructions decoded")                  \
    X(RETURN_INSTRUCTIONS, "return_instructions", WORK, "Return instructions decoded")            \
    X(WINDOWS, "windows", WORK, "Stretches of Intel PT trace decoded")                            \
    X(STACK_SAMPLES, "stack_samples", WORK, "Stack samples taken")                                \
    X(CPU_NS, "cpu_ns", WORK, "User and system CPU time of the profiled program")                 \
    X(COVERED_NS, "covered_ns", WORK, "Running time of the threads that Intel PT decoded")        \
    X(AGENT_CPU_NS, "agent_cpu_ns", WORK, "CPU time of the agent's own threads")                  \
    X(HOST_COST_NS, "host_cost_ns", WORK, "Estimated cost of recording on the host's threads")    \
    X(DECODE_ERRORS, "decode_errors", LOSS, "Places where the trace could not be followed")       \
    X(OVERFLOWS, "overflows", LOSS, "Times the CPU dropped trace packets")                        \
    X(MISSING_CODE, "missing_code", LOSS, "Trace that ran through code whose bytes are unknown")  \
    X(UNANCHORED_WINDOWS, "unanchored_windows", LOSS, "Windows whose outer callers are unknown")  \
    X(DROPPED_WINDOWS, "dropped_windows", LOSS, "Windows recorded but never decoded")             \
    X(LOST_RECORDS, "lost_records", LOSS, "Samples and other records that met a full ring")       \
    X(DROPPED_SAMPLES, "dropped_samples", LOSS, "Samples taken but never unwound")                \
    X(TRUNCATED_STACKS, "truncated_stacks", LOSS, "Samples that don't reach the thread's entry")  \
    X(UNNAMED_SAMPLES, "unnamed_samples", LOSS, "Samples in a function without a name")           \
    X(EVICTIONS, "evictions", LOSS, "Times old data was dropped to stay inside the memory limit") \
    X(FAILED_ALLOCATIONS, "failed_allocations", LOSS, "Allocations refused by the memory limit")

enum pta_total {
#define PTA_TOTAL_ID(identifier, name, group, help) PTA_TOTAL_##identifier,
    PTA_TOTALS(PTA_TOTAL_ID)
#undef PTA_TOTAL_ID
    PTA_TOTAL_COUNT
};

struct pta_total_info {
    const char *name;
    enum {
        PTA_GROUP_WORK,
        PTA_GROUP_LOSS
    } group;
    const char *help;
};

extern const struct pta_total_info pta_total_info[PTA_TOTAL_COUNT];
