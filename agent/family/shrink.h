/* Makes a report smaller without changing its sums. Threads: the report's. */
#pragma once

#include "decode/model/report.h"

/* Moves the lightest functions and stacks into "[other]" until it takes about `size` bytes on the
 * wire. */
int pta_report_shrink(struct pta_report *report, size_t size);
