/* What `ptagent decode` tells on standard error. */
#pragma once

#include "decode/files/recording.h"
#include "decode/model/report.h"

/* A short run shows none, and neither does one whose standard error is not a terminal. */
struct pta_progress_bar {
    struct pta_progress progress;
    uint64_t due_ns;
    const char *shown; /* its activity; NULL if it is not on the screen */
};

void pta_progress_bar_start(struct pta_progress_bar *bar);
/* Wipes it for good. */
void pta_progress_bar_stop(struct pta_progress_bar *bar);

/* Drops the notes on stripped files whose nameless functions are a negligible part of a report. */
void pta_decode_drop_minor_notes(struct pta_recording *recording, const struct pta_report *report);
/* Each remedy is given once. */
void pta_decode_print_notes(const struct pta_recording *recording);
