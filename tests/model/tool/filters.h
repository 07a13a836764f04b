/* PT address filters: PERF_EVENT_IOC_SET_FILTER, and finding where their files are mapped. */
#pragma once

#include "tests/model/tool/event.h"

/* Takes the text apart. */
long filters_apply(struct event *event, char *text);
/* The same for a text in the program's memory. */
long filters_set(struct event *event, uint64_t text_address);
/* As in the kernel, a new mapping is seen only by the events of the thread that made it. */
void filters_after_mmap(struct thread *thread, const NSegment *segment);
