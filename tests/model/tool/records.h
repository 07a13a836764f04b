/* The records of the data ring. Sideband goes to the active events of the thread that acts. */
#pragma once

#include "tests/model/tool/event.h"

#define SAMPLED_FIELDS                                                                        \
    (uint64_t)(PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | \
               PERF_SAMPLE_ADDR | PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_CPU |  \
               PERF_SAMPLE_PERIOD | PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER)
/* All but DS, ES, FS and GS, which x86-64 refuses. */
#define SAMPLED_REGISTERS 0xff0fffULL

void records_mmap(struct thread *thread, const NSegment *segment, uint64_t address, uint64_t size);
void records_comm(struct thread *thread, bool exec);
/* A FORK or EXIT record about thread `tid` of process `pid`. */
void records_task(struct thread *thread, uint32_t type, uint32_t pid, uint32_t tid);
void records_switch(struct thread *thread, uint64_t tsc, uint16_t misc);
void records_itrace_start(struct event *event);
void records_aux(struct event *event, uint64_t offset, uint64_t size, uint64_t flags);
void records_sample(struct event *event, uint64_t ip, bool in_kernel);
