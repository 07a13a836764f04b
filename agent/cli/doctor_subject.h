/* The self-test's workload, running in a child with or without the agent. */
#pragma once

#include <jansson.h>
#include <stdio.h>

#include "agent/cli/client.h"
#include "agent/settings/settings.h"

/* Zero is not started. */
struct pta_subject {
    pid_t pid;
    FILE *answers; /* a socket, which is also its input */
    char *answer;  /* the last, without its newline */
    size_t answer_capacity;
    struct pta_client agent;
};

/* Without the agent for PTA_SOURCE_NONE. `dense` samples as fast as the source can. Returns once
 * the source records; -ENODEV, with the agent's own reason, if it isn't available. Stop it in any
 * case. */
int pta_subject_start(struct pta_subject *subject, enum pta_source source, bool dense,
                      struct pta_error *error);
/* Sends one line of the workload's language, and waits for the answer. */
int pta_subject_tell(struct pta_subject *subject, const char *line, struct pta_error *error);
/* A request to its agent. NULL on failure. */
json_t *pta_subject_ask(const struct pta_subject *subject, const char *method, const char *target,
                        struct pta_error *error);
void pta_subject_stop(struct pta_subject *subject);
