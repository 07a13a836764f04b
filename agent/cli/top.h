/* What `ptagent top` shows, and how it gets it. */
#pragma once

#include "agent/cli/client.h"

struct pta_top {
    struct pta_client client;
    pid_t pid;        /* as the agent knows it; 0 if none was named */
    bool only_pid;    /* and not its whole family */
    const char *sort; /* one of pta_sort_names; NULL for the hottest */
    uint64_t span_ns; /* 0 for since the start */
    uint64_t interval_ns;
};

/* Replaces *table with at most `rows` functions under their headings. A width of 0 has no limit. */
int pta_top_fetch(const struct pta_top *top, uint64_t rows, unsigned columns,
                  struct pta_buffer *table, struct pta_error *error);
/* Takes over the terminal until the user quits or the agent is gone. Once a process. */
int pta_top_watch(struct pta_top *top, struct pta_error *error);
