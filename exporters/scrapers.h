/* What continuous profilers accept. Threads: as the report. */
#pragma once

#include "decode/model/report.h"

/* Moves the lightest stacks into "[other]" until the profile, as pprof, is within Pyroscope's
 * default limits. Its total stays. */
int pta_fit_for_scrapers(struct pta_report *report);
