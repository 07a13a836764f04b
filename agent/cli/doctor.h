/* The parts of `ptagent doctor`. Each prints its own section. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "agent/settings/settings.h"

enum pta_mark {
    PTA_MARK_OK,
    PTA_MARK_NOTE, /* something is missing or limited, and the agent works without it */
    PTA_MARK_FAIL,
};

/* One line, and a second for the remedy unless that is NULL or empty. */
void pta_doctor_say(enum pta_mark mark, const char *subject, const char *remedy, const char *format,
                    ...) __attribute__((format(printf, 4, 5)));
/* Returns false, for the caller to pass on. */
bool pta_doctor_say_error(enum pta_mark mark, const char *subject, const struct pta_error *error);

void pta_doctor_machine(void);
/* There is an intel_pt PMU, but not the kernel's own on a CPU that has PT. */
bool pta_doctor_pt_is_model(void);
void pta_doctor_limits(pid_t pid);
/* False if no agent runs in the process and none can be attached. */
bool pta_doctor_process(pid_t pid);
/* False if a source fails, or none of those asked for is available. */
bool pta_doctor_self_test(const struct pta_settings *settings);
