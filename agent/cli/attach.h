/* What `attach`, `detach` and `doctor` share. */
#pragma once

#include "agent/attach/session.h"
#include "agent/cli/client.h"
#include "agent/family/process.h"

int pta_parse_pid(const char *text, pid_t *pid, struct pta_error *error);
/* The refusals that need no more than /proc. Gives a live thread of the process. */
int pta_check_attachable(pid_t pid, struct pta_task *task, struct pta_error *error);
/* The agent in a process. Its memory says where that answers; only if that is closed to us are the
 * machine's agents asked. -ENOENT if none runs, -EAGAIN if it has no address yet. */
int pta_find_agent(pid_t pid, struct pta_client *agent, struct pta_error *error);
/* Lists the files of the agent that belongs to this command. Free the result. */
struct pta_cargo *pta_find_cargo(struct pta_error *error);

/* Each network namespace has its own addresses, and no family spans two. */
bool pta_answer_together(const struct pta_client *a, const struct pta_client *b);
/* Stops the agents in the process and in those of its descendants that answer with it. */
int pta_detach_family(pid_t pid, struct pta_error *error);

struct pta_recording {
    uint64_t duration_ns;
    const char *path; /* "" for no file */
    pid_t only_pid;   /* as the agent numbers it; 0 for its whole family */
    bool is_agent_new;
    PTA_ARRAY(struct pta_process_facts) attached; /* the processes whose agents end with it */
};

/* Checks the file's ending and folder. */
int pta_recording_check(const struct pta_recording *recording, struct pta_error *error);
/* Blocks the signals that end a recording early, so that none of them ends this command. */
void pta_recording_hold_signals(void);
/* Waits, fetches what was recorded meanwhile, detaches, and writes the file. */
int pta_record(const struct pta_recording *recording, const struct pta_client *agent, pid_t pid,
               struct pta_error *error);
