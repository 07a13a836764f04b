/* An event's descriptor is a datagram socket with an abstract name. So the real kernel does
 * dup, fork, close and waiting; any thread can wake it, whatever its descriptor table; and
 * the name goes when the last copy is closed. */
#pragma once

#include "tests/model/tool/event.h"

long descriptor_open(struct event *event, bool close_on_exec);
/* NULL if it isn't a modelled event's. */
struct event *descriptor_event(int fd);
void descriptor_check_closed(struct event *event);
void descriptors_find_closed(void);
/* Wakes whoever waits for the event, if there is anything to report. */
void descriptor_notify(struct event *event);

void descriptors_before_poll(uint64_t array, uint64_t count);
void descriptors_after_epoll_ctl(const struct thread *thread, const uint64_t *arguments);
/* These turn the sockets' readiness into the events'. The first returns how many are ready. */
long descriptors_after_poll(uint64_t array, uint64_t count);
void descriptors_after_epoll_wait(const struct thread *thread, int epoll_fd, uint64_t array,
                                  long count);
