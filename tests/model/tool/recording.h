/* --record: plays the part of `perf record --per-thread`, on the same modelled device. */
#pragma once

#include "tests/model/tool/thread.h"

/* The other functions do nothing unless this was called. `totals_path` may be NULL. */
void recording_open(const char *path, const char *totals_path);
void recording_add_thread(struct thread *thread);
void recording_remove_thread(struct thread *thread);
/* Makes the file complete as it stands. More may be recorded afterwards. */
void recording_complete(void);
/* Ends the program once --max-bytes is reached. */
void recording_stop_if_full(void);
void recording_after_fork(void);
