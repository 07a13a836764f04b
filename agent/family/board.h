/* The family's metrics. The server keeps them in a sealed memory file, which members and forked
 * children map but can't write, so whoever serves next carries on from the last value that any
 * client saw, even after SIGKILL.
 *
 * Threads: absorb, forget and use, any; the rest, whichever holds the process's place. */
#pragma once

#include <pthread.h>

#include "agent/family/birth.h"
#include "exporters/prometheus/metrics.h"

struct pta_board {
    struct pta_birth *birth;
    pthread_mutex_t lock;
    struct pta_metrics *metrics; /* NULL unless this process serves */
    bool began_empty;
    int file; /* -1 likewise, or if the system gives no such file */
};

void pta_board_init(struct pta_board *board, struct pta_birth *birth);
/* Starts keeping the metrics, from those last followed. */
int pta_board_open(struct pta_board *board);
void pta_board_close(struct pta_board *board);

/* Follows a server's file from now on. With `only_forward`, false and no change if it has counted
 * less. */
bool pta_board_follow(struct pta_board *board, int file, bool only_forward);
/* Follows a copy of `metrics` if they have counted more; they are checked when they are opened. */
bool pta_board_follow_copy(struct pta_board *board, struct pta_reader metrics);
/* How far the followed metrics have counted; it only grows. */
uint64_t pta_board_counted(const struct pta_board *board);
/* Unmaps what was followed. */
void pta_board_unfollow(struct pta_board *board);

/* As the pta_metrics functions. False unless this process serves. */
bool pta_board_absorb(struct pta_board *board, const struct pta_report *report,
                      const struct pta_readings *readings, struct pta_gauge_share *share);
void pta_board_forget(struct pta_board *board, struct pta_gauge_share *share);
void pta_board_use(struct pta_board *board,
                   void (*use)(const struct pta_metrics *metrics, void *context), void *context);
