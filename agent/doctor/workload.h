/* The program that the self-test profiles: this command, run again as `ptagent doctor --workload`.
 * Its functions are exported, so that they keep their names in a stripped binary. */
#pragma once

#define PTA_WORKLOAD_FLAG "workload"
#define PTA_KNOWN_PREFIX "pta_known_"
#define PTA_KNOWN_HEAVY_SHARE 0.75

/* Answers each line of its input with one line:
 *   spin NS  runs pta_known_heavy and pta_known_light, from pta_known_spin, for that much CPU time,
 *            and answers with the steps made and the CPU time taken;
 *   agent    answers with nothing while its agent starts or runs; else with cause, tab and remedy;
 *   calls    makes an irregular sequence of calls, and answers with what they noted themselves:
 *            for each, its name after the prefix, its depth and a space. */
int pta_workload_run(void);
