/* The core PMUs. Each event counts a fixed amount for each instruction that really runs. */
#pragma once

#include "tests/model/tool/event.h"

/* A counter starts this far below zero, so that rdpmc's readers must extend its sign. */
#define COUNTER_BIAS ((1ULL << (COUNTER_WIDTH - 1)) - 1)
enum {
    COUNTER_WIDTH = 48
};

/* Returns the error, if any, for opening the event in the group of `leader`. */
int counters_check(const struct perf_event_attr *attr, const struct event *leader);
void counters_describe(struct event *event);
/* Hands the counters of the thread's CPU to as many of its groups as fit. */
void counters_schedule(struct thread *thread);
void counters_rotate_if_due(struct thread *thread);
/* Returns false if the event holds no counter. */
bool counters_credit(struct event *event, uint64_t instructions);
uint64_t counters_rdpmc(struct thread *thread, uint32_t index);
