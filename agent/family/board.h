/* The family's metrics. The server keeps them in a sealed memory file, which members and forked
 * children map but can't write, so whoever serves next carries on from the last value that any
 * client saw, even after SIGKILL.
 *
 * Threads: absorb, forget, show and is_withheld, any; the rest, whichever holds the process's
 * place. */
#pragma once

#include <pthread.h>

#include "agent/family/protocol.h"
#include "exporters/prometheus/metrics.h"

struct pta_board {
    struct pta_birth *birth;
    pthread_mutex_t lock;
    struct pta_sheet *own; /* NULL unless this process serves */
    int file;              /* of the followed metrics; -1 if only a mapping is left, or nothing */
};

void pta_board_init(struct pta_board *board, struct pta_birth *birth);
/* Whether there may be earlier metrics than the followed ones, which clients have seen. */
bool pta_board_is_in_doubt(const struct pta_board *board);
/* Starts keeping the metrics, from those last followed. Withheld ones are shown to no client until
 * they are released. */
int pta_board_open(struct pta_board *board, bool withhold);
void pta_board_release(struct pta_board *board);
bool pta_board_is_withheld(struct pta_board *board);
void pta_board_close(struct pta_board *board);

struct pta_board_mark pta_board_mark(const struct pta_board *board);
/* For a server: whether the family should carry on from those metrics in place of its own. */
bool pta_board_yields_to(const struct pta_board *board, struct pta_board_mark mark);

enum pta_board_source {
    PTA_FROM_SERVER,      /* always followed */
    PTA_FROM_PREDECESSOR, /* followed unless it yields to what this process has */
    PTA_FROM_SURVIVOR,    /* followed if this server yields to it */
};

/* Follows the metrics in *file from now on, and takes that over; or returns false. */
bool pta_board_follow(struct pta_board *board, int *file, enum pta_board_source source);
/* The user whose server wrote those metrics, by the kernel's word; -1 for any other file. */
uid_t pta_board_author(int file);
/* Whether a process has a server's metrics mapped; negative if /proc won't say. */
int pta_board_is_followed_by(pid_t pid);
/* For the end of a run: keeps only the mapping. */
void pta_board_close_file(struct pta_board *board);
/* Unmaps what was followed. */
void pta_board_unfollow(struct pta_board *board);

/* As the pta_metrics functions. False unless this process serves. */
bool pta_board_absorb(struct pta_board *board, const struct pta_report *report,
                      const struct pta_readings *readings, struct pta_gauge_share *share);
void pta_board_forget(struct pta_board *board, struct pta_gauge_share *share);
/* Calls `use`, unless the metrics are withheld. */
void pta_board_show(struct pta_board *board,
                    void (*use)(const struct pta_metrics *metrics, void *context), void *context);
