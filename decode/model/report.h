/* What happened over a span of time, added up: totals, figures per function, and the CPU profile.
 * Reports add: the decoder fills one a second, and any longer span or larger family is a merge.
 *
 * Threads: one at a time, the same as its catalog. */
#pragma once

#include "decode/model/catalog.h"
#include "decode/model/histogram.h"
#include "decode/model/origin.h"
#include "decode/model/totals.h"

struct pta_function_stats {
    uint32_t function;
    uint32_t sample_mark; /* private */
    /* From Intel PT. Times cover all that was seen, cut calls too. */
    uint64_t calls;     /* entries seen, by tail call too */
    uint64_t cut_calls; /* calls whose entry or exit was not seen */
    uint64_t total_ns;  /* with callees; recursion counts once */
    uint64_t self_ns;   /* in its own user code */
    uint64_t kernel_ns; /* in the kernel or off the CPU while it was the innermost function */
    uint64_t whole_ns, max_ns;       /* the sum and the longest of the whole calls */
    struct pta_histogram whole, cut; /* durations; of cut calls, the part that was seen */
    /* From stack samples. */
    uint64_t cpu_self_ns, cpu_total_ns;
};

/* One line of the CPU profile. */
struct pta_stack {
    uint32_t thread_name; /* a text */
    uint32_t depth;
    const uint32_t *frames; /* outermost first */
    uint64_t samples, cpu_ns;
};

struct pta_stack_weight {
    uint64_t samples, cpu_ns;
};

/* Empty with only `catalog` set, which it borrows. */
struct pta_report {
    struct pta_catalog *catalog;
    struct pta_origin origin;
    uint64_t from_tsc, to_tsc; /* 0 while empty */
    uint64_t totals[PTA_TOTAL_COUNT];
    PTA_ARRAY(struct pta_function_stats) functions; /* in no order */
    struct pta_map function_index;
    struct pta_pool stacks;
    PTA_ARRAY(struct pta_stack_weight) stack_weights;
    uint32_t sample_mark; /* private */
};

enum pta_report_parts {
    PTA_REPORT_FUNCTIONS = 1,
    PTA_REPORT_STACKS = 2,
    PTA_REPORT_ALL = 3,
};

#define PTA_MAX_STACK_DEPTH 512

/* The function's row, added if new; NULL if memory is short. Valid until the next is added. */
struct pta_function_stats *pta_report_function(struct pta_report *report, uint32_t function);
/* Adds `from`, whatever its own `function`, to the row of `function`. */
int pta_report_add_stats(struct pta_report *report, uint32_t function,
                         const struct pta_function_stats *from);
/* Adds a line to the profile alone. */
int pta_report_add_line(struct pta_report *report, const struct pta_stack *stack);
/* Adds a line to the profile and its time to the functions on it. Totals are the caller's. */
int pta_report_add_sample(struct pta_report *report, const struct pta_stack *stack);

static inline size_t pta_report_stack_count(const struct pta_report *report)
{
    return report->stack_weights.count;
}

struct pta_stack pta_report_stack(const struct pta_report *report, size_t index);

/* Adds totals, origin, span and the named parts; catalogs may differ. After -ENOMEM `to` is
 * usable but lacks some rows. */
int pta_report_merge(struct pta_report *to, const struct pta_report *from,
                     enum pta_report_parts parts);
/* Halves the profile's lines by moving the lightest into "[other]"; its total stays. */
int pta_report_coarsen(struct pta_report *report);

/* The share of running time that Intel PT decoded, 0 to 1. */
double pta_report_coverage(const struct pta_report *report);
/* False where the running time, or the time of the trace, is unknown. */
bool pta_report_knows_coverage(const struct pta_report *report);
size_t pta_report_size(const struct pta_report *report);
/* Frees everything and leaves the report empty, with its catalog. */
void pta_report_clear(struct pta_report *report);
