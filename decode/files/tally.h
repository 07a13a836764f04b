/* Adds one thread's trace to a report. */
#pragma once

#include "decode/files/stage.h"

/* With less for each core, learning the code again costs more than it saves. */
#define PTA_TRACE_PER_JOB (2 * PTA_MIB)

/* The trace of the stage's thread, on up to `jobs` cores. */
int pta_tally_trace(struct pta_stage *stage, unsigned jobs, struct pta_report *report);
/* Whether that can add the time for which the thread ran, traced or not. */
bool pta_running_time_is_known(const struct pta_recording *recording,
                               const struct pta_recorded_thread *thread);
