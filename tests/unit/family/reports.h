/* Made-up reports, and their sums. */
#pragma once

#include "decode/model/report.h"

struct made_report {
    struct pta_catalog catalog;
    struct pta_report report;
};

/* Empty. It must not move afterwards. */
void made_report_init(struct made_report *made);
/* Adds `count` functions from number `first` on, each with calls and a stack of 1 ms under main. */
void made_report_fill(struct made_report *made, unsigned first, unsigned count);
void made_report_free(struct made_report *made);

/* The CPU time in the totals, after checking that functions and stacks add up to the same. */
uint64_t checked_cpu_ns(const struct pta_report *report);
