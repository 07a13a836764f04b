#include "decode/files/progress.h"

#include <stdbool.h>

#include "decode/base/util.h"

#define STEP (64 * PTA_KIB)

void pta_progress_begin(struct pta_progress *progress, const char *activity, uint64_t total)
{
    if (!progress)
        return;
    progress->activity = activity;
    progress->total = total;
    progress->done = 0;
}

void pta_progress_advance(struct pta_progress *progress, uint64_t *told, uint64_t reached)
{
    if (!progress || !progress->show || reached < *told + STEP)
        return;
    progress->done += reached - *told;
    *told = reached;
    if (atomic_exchange(&progress->is_showing, true))
        return;
    progress->show(progress->context, progress->activity, pta_min(progress->done, progress->total),
                   progress->total);
    progress->is_showing = false;
}
