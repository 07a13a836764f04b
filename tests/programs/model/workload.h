/* Code with every kind of control flow that a trace must survive. */
#pragma once

/* Indirect calls, deep recursion, longjmp, string instructions, system calls and signals. */
void run_workload(unsigned rounds);
/* A loop of calls to `leaf`, without system calls. */
void spin(unsigned calls);
unsigned leaf(unsigned value);
