#include "agent/counters/tracks.h"

#include <string.h>

#include "decode/base/map.h"
#include "decode/base/util.h"

#define KEPT_POINTS 8192
#define MAX_NAMES 512
/* They share a trace's limit with its gaps, which matter more. */
#define MAX_MARKS 2048

static const char *keep_name(struct pta_counter_tracks *tracks, const char *name)
{
    pta_array_each (kept, &tracks->names)
        if (strcmp(*kept, name) == 0)
            return *kept;
    size_t count = tracks->names.count;
    char *copy = NULL;
    if (count < MAX_NAMES && pta_array_reserve(&tracks->names, count + 1) && (copy = strdup(name)))
        tracks->names.items[tracks->names.count++] = copy;
    return copy;
}

void pta_counter_tracks_add(struct pta_counter_tracks *tracks, struct pta_counter_point point)
{
    if (!tracks->points)
        tracks->points = malloc(KEPT_POINTS * sizeof point);
    if (tracks->points && (point.name = keep_name(tracks, point.name)))
        tracks->points[tracks->count++ % KEPT_POINTS] = point;
}

static int by_thread_and_time(const void *left, const void *right)
{
    const struct pta_event *a = left, *b = right;
    if (a->tid != b->tid)
        return a->tid - b->tid;
    return a->tsc != b->tsc ? pta_compare(a->tsc, b->tsc) : strcmp(a->text, b->text);
}

void pta_counter_tracks_mark(const struct pta_counter_tracks *tracks, const struct pta_query *query,
                             struct pta_excerpt *excerpt)
{
    if (query->instructions ||
        !pta_array_reserve(&excerpt->marks, pta_min(tracks->count, MAX_MARKS)))
        return;
    struct pta_map threads = { 0 };
    pta_array_each (sample, &excerpt->samples)
        pta_map_put(&threads, (uint64_t)(*sample)->tid, 1);
    pta_array_each (window, &excerpt->windows)
        pta_map_put(&threads, (uint64_t)(*window)->tid, 1);
    size_t oldest = pta_since(tracks->count, KEPT_POINTS);
    for (size_t i = tracks->count; i-- > oldest && excerpt->marks.count < MAX_MARKS;) {
        const struct pta_counter_point *point = &tracks->points[i % KEPT_POINTS];
        if (point->tsc >= query->from_tsc && (!query->to_tsc || point->tsc <= query->to_tsc) &&
            pta_map_get(&threads, (uint64_t)point->tid))
            excerpt->marks.items[excerpt->marks.count++] =
                (struct pta_event){ .kind = PTA_EVENT_COUNTER,
                                    .tid = point->tid,
                                    .tsc = point->tsc,
                                    .value = point->value,
                                    .text = point->name };
    }
    pta_map_free(&threads);
    if (excerpt->marks.count)
        qsort(excerpt->marks.items, excerpt->marks.count, sizeof *excerpt->marks.items,
              by_thread_and_time);
}

void pta_counter_tracks_free(struct pta_counter_tracks *tracks)
{
    pta_array_each (name, &tracks->names)
        free(*name);
    pta_array_free(&tracks->names);
    free(tracks->points);
}
