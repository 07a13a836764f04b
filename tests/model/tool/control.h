/* ioctl and read on an event's descriptor. Both return what the system call would. */
#pragma once

#include "tests/model/tool/event.h"

long control_ioctl(struct event *event, uint32_t request, uint64_t argument);
long control_read(struct event *event, uint64_t buffer, uint64_t size);

/* A forked child's ENABLE and DISABLE reach its parent's events through shared memory. */
void control_init(void);
void control_serve_children(void);
