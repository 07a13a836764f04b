/* Writes what really ran, for tests to compare with what was decoded. */
#pragma once

#include "tests/model/tool/thread.h"
#include "tests/model/truth_format.h"

extern int truth_fd; /* negative without --truth */

void truth_open(const char *path);
bool truth_covers(const struct thread *thread);
void truth_add(const struct thread *thread, enum truth_kind kind, uint64_t tsc, uint64_t from,
               uint64_t to, uint64_t sp);
void truth_add_branch(const struct thread *thread, enum branch kind, uint64_t tsc, uint64_t from,
                      uint64_t to, uint64_t sp);
void truth_add_totals(const struct thread *thread);
void truth_set_traced(struct thread *thread, bool traced);
void truth_flush(void);
