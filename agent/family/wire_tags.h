/* A piece is a sequence of entries: a tag, then numbers in LEB128 and texts that end with NUL. A
 * name is defined before its first use, and numbered from 1 within its kind; 0 is unknown. */
#pragma once

enum pta_wire_tag {
    PTA_WIRE_TEXT,     /* text */
    PTA_WIRE_IMAGE,    /* start, end, file offset, path, build ID, is main */
    PTA_WIRE_FUNCTION, /* module, unnamed, the name in place */
    PTA_WIRE_FRAME,    /* address, function, image, file, line, inlined */
    PTA_WIRE_HEAD,     /* from, to, the totals, origin */
    PTA_WIRE_STATS,    /* function, the figures, two histograms */
    PTA_WIRE_STACK,    /* thread name, samples, CPU time, depth, frames */
    PTA_WIRE_EVENT,    /* see put_event */
};

#define PTA_WIRE_FIGURES(stats)                                                               \
    {                                                                                         \
        &(stats)->calls, &(stats)->cut_calls, &(stats)->total_ns, &(stats)->self_ns,          \
            &(stats)->kernel_ns, &(stats)->whole_ns, &(stats)->max_ns, &(stats)->cpu_self_ns, \
            &(stats)->cpu_total_ns                                                            \
    }
