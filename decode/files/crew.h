/* Runs one function on several threads at once. Any thread. */
#pragma once

/* Returns when all have. The caller is one of them, and the only one if no thread can be started,
 * so `work` must take jobs until none is left. */
void pta_crew_run(unsigned size, void *(*work)(void *context), void *context);
