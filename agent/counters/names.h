/* The events that perf knows without sysfs. Any thread. */
#pragma once

#include "agent/counters/spelling.h"

/* Sets the type and config for a software, hardware, cache or raw event's name. */
bool pta_generic_event(const char *name, struct pta_encoding *encoding);
