/* Turns a recording into a report, events or a perf.data, in bounded memory.
 * One thread at a time; a report uses the recording's other cores within the call. */
#pragma once

#include "decode/base/buffer.h"
#include "decode/files/recording.h"
#include "decode/pt/decoder.h"

struct pta_playback {
    struct pta_recording *recording; /* what is found wrong joins its notes */
    struct pta_modules *modules;
    struct pta_modules_options symbols; /* those of `modules`, for other cores to have their own */
    struct pta_query query;             /* here only pid, tid and instructions count */
    enum pta_engine engine;
    bool saw_fault; /* a cursor gave a gap whose cause only a report's notes tell */
};

/* Adds totals, figures per function, and the profile of the stack samples. */
int pta_playback_report(struct pta_playback *playback, struct pta_report *report);
/* The playback must outlive the cursor. NULL if memory is short. */
struct pta_cursor *pta_playback_events(struct pta_playback *playback);
/* The longest unbroken stretch of the thread with the most trace. */
int pta_playback_perf_file(struct pta_playback *playback, struct pta_buffer *out,
                           struct pta_error *error);
