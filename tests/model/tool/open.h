/* perf_event_open and its checks. */
#pragma once

#include "tests/model/tool/thread.h"

/* The result when the real kernel should answer instead, as for software counters. */
#define FOR_THE_KERNEL INT64_MIN

long open_event(struct thread *caller, const uint64_t *arguments);
