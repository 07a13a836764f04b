/* Starts and stops the agent in a running process. For the command only. */
#pragma once

#include "agent/attach/cargo.h"
#include "agent/stub/attach.h"

struct pta_attach_options {
    const struct pta_cargo *cargo;
    struct pta_settings settings;
    pid_t family_root; /* as its own namespace numbers it; 0 for the target itself */
    bool follow_forks;
    bool trust_seccomp;      /* where the filters can't be read */
    bool output_is_optional; /* so it is dropped if the target can't write there */
};

struct pta_attach_outcome {
    bool was_running; /* an agent was there already */
    uint64_t pause_ns;
};

/* Both return when the agent has started or ended. -EAGAIN means that the process changed under
 * us; it is unharmed, and another try may work. `task` has passed the checks for permission. */
int pta_attach(const struct pta_task *task, const struct pta_attach_options *options,
               struct pta_attach_outcome *outcome, struct pta_error *error);
/* -ENOENT if no agent runs there. */
int pta_detach(const struct pta_task *task, struct pta_error *error);

/* Where its agent answers, as the agent sees it. -ENOENT if none runs, -EAGAIN if it has no
 * address yet. */
int pta_read_agent_address(const struct pta_task *task, struct pta_listen_address *address,
                           struct pta_error *error);

int pta_fail_without_agent(pid_t pid, struct pta_error *error);

/* False if the process is seen not to have loaded the stub. */
bool pta_may_have_agent(pid_t id);
/* The process has our mounts and our root folder. */
bool pta_sees_our_files(pid_t id);
