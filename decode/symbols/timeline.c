#include "decode/symbols/timeline.h"

#include <errno.h>
#include <string.h>

#include "decode/symbols/module.h"

enum {
    MAX_GENERATED = 1024 /* past this many, neighbours are joined across the gap between them */
};

static size_t count_starting_before(const struct pta_timeline *timeline, uint64_t address)
{
    size_t low = 0, high = timeline->placements.count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (timeline->placements.items[middle].start < address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* The next placement that overlaps [start, end), going down from `after`, or the first for NULL. */
static struct pta_placement *overlap(const struct pta_timeline *timeline, uint64_t start,
                                     uint64_t end, const struct pta_placement *after)
{
    struct pta_placement *items = timeline->placements.items;
    size_t i = after ? (size_t)(after - items) : count_starting_before(timeline, end);
    while (i-- && items[i].reach > start)
        if (items[i].end > start)
            return &items[i];
    return NULL;
}

static bool is_newer(const struct pta_placement *a, const struct pta_placement *b)
{
    return a->tsc != b->tsc ? a->tsc > b->tsc : a->order > b->order;
}

static bool is_same_code(const struct pta_placement *a, const struct pta_placement *b)
{
    return a->module == b->module &&
           (!a->module || a->start - a->file_offset == b->start - b->file_offset);
}

struct pta_placement *pta_timeline_find(const struct pta_timeline *timeline, uint64_t address,
                                        uint64_t tsc, struct pta_region *region)
{
    struct pta_placement *best = NULL, *other = NULL;

    while ((other = overlap(timeline, address, address + 1, other)))
        if (other->tsc <= tsc && (!best || is_newer(other, best)))
            best = other;
    if (!best)
        return NULL;
    *region = (struct pta_region){
        .start = best->start, .end = best->end, .from_tsc = best->tsc, .to_tsc = UINT64_MAX
    };
    while ((other = overlap(timeline, best->start, best->end, other))) {
        if (!is_newer(other, best))
            continue;
        if (other->tsc > tsc)
            region->to_tsc = pta_min(region->to_tsc, other->tsc);
        else if (other->start > address)
            region->end = pta_min(region->end, other->start);
        else
            region->start = pta_max(region->start, other->end);
    }
    return best;
}

static void update_reach(struct pta_timeline *timeline, size_t from, bool to_the_end)
{
    struct pta_placement *items = timeline->placements.items;
    for (size_t i = from; i < timeline->placements.count; i++) {
        uint64_t reach = pta_max(items[i].end, i ? items[i - 1].reach : 0);
        if (!to_the_end && i > from && reach == items[i].reach)
            break;
        items[i].reach = reach;
    }
}

static size_t count_eras_until(const struct pta_timeline *timeline, uint64_t tsc)
{
    size_t count = timeline->eras.count;
    while (count && timeline->eras.items[count - 1].tsc > tsc)
        count--;
    return count;
}

/* What was learnt about any later time may be wrong too, so those eras get new numbers. */
static bool start_era(struct pta_timeline *timeline, uint64_t tsc)
{
    size_t at = count_eras_until(timeline, tsc);

    if (at && timeline->eras.items[at - 1].tsc == tsc) {
        at--;
    } else {
        if (!pta_array_reserve(&timeline->eras, timeline->eras.count + 1))
            return false;
        struct pta_era *era = &timeline->eras.items[at];
        memmove(era + 1, era, (timeline->eras.count++ - at) * sizeof *era);
        era->tsc = tsc;
    }
    for (; at < timeline->eras.count; at++)
        timeline->eras.items[at].number = ++timeline->last_era;
    return true;
}

uint64_t pta_timeline_era(const struct pta_timeline *timeline, uint64_t tsc, uint64_t *end_tsc)
{
    size_t count = count_eras_until(timeline, tsc);
    if (end_tsc)
        *end_tsc = count < timeline->eras.count ? timeline->eras.items[count].tsc : UINT64_MAX;
    return count ? timeline->eras.items[count - 1].number : 0;
}

static int insert(struct pta_timeline *timeline, struct pta_placement placement)
{
    bool replaces = false;

    for (const struct pta_placement *other = NULL;
         (other = overlap(timeline, placement.start, placement.end, other));) {
        if (is_same_code(other, &placement))
            continue;
        if (other->tsc <= placement.tsc)
            replaces = true;
        else if (!start_era(timeline, other->tsc))
            return -ENOMEM;
    }
    size_t at = count_starting_before(timeline, placement.start + 1);
    if ((replaces && !start_era(timeline, placement.tsc)) ||
        !pta_array_reserve(&timeline->placements, timeline->placements.count + 1))
        return -ENOMEM;
    struct pta_placement *place = &timeline->placements.items[at];
    memmove(place + 1, place, (timeline->placements.count++ - at) * sizeof *place);
    *place = placement;
    place->order = ++timeline->arrivals;
    update_reach(timeline, at, false);
    if (placement.module)
        placement.module->users++;
    else
        timeline->generated_count++;
    return 0;
}

static void remove_empty(struct pta_timeline *timeline)
{
    size_t kept = 0;
    pta_array_each (placement, &timeline->placements) {
        if (placement->end)
            timeline->placements.items[kept++] = *placement;
        else if (placement->module)
            pta_module_put(placement->module);
        else
            timeline->generated_count--;
    }
    timeline->placements.count = kept;
    update_reach(timeline, 0, true);
}

/* Generated code has no bytes or names of its own, so only its relation to files matters. */
static void join_generated(struct pta_timeline *timeline)
{
    struct pta_placement *run = NULL;
    uint64_t files_reach = 0;

    pta_array_each (placement, &timeline->placements) {
        if (placement->module) {
            files_reach = pta_max(files_reach, placement->end);
            run = NULL;
            continue;
        }
        bool touches_file = placement->start < files_reach;
        for (size_t i = (size_t)(placement - timeline->placements.items) + 1;
             !touches_file && i < timeline->placements.count &&
             timeline->placements.items[i].start < placement->end;
             i++)
            touches_file = timeline->placements.items[i].module;
        if (touches_file || !run) {
            run = touches_file ? NULL : placement;
            continue;
        }
        run->end = pta_max(run->end, placement->end);
        run->tsc = pta_min(run->tsc, placement->tsc);
        run->is_joined = true;
        placement->end = 0;
    }
    remove_empty(timeline);
}

static size_t count_repeats_after(const struct pta_placement *placement, uint64_t tsc)
{
    size_t count = 0;
    while (count < PTA_COUNT(placement->repeats) && placement->repeats[count] > tsc)
        count++;
    return count;
}

static void note_repeat(struct pta_placement *placement, uint64_t tsc)
{
    size_t place = count_repeats_after(placement, tsc),
           room = PTA_COUNT(placement->repeats) - place;
    if (!room || placement->repeats[place] == tsc)
        return;
    memmove(placement->repeats + place + 1, placement->repeats + place, (room - 1) * sizeof tsc);
    placement->repeats[place] = tsc;
}

/* A report that arrives late may fall between two reports of other code, the second of which
 * looked like a repeat. That code came back. */
static int restore_repeats(struct pta_timeline *timeline, const struct pta_placement *late)
{
    for (struct pta_placement *other = NULL;
         (other = overlap(timeline, late->start, late->end, other));) {
        size_t later = count_repeats_after(other, late->tsc);
        if (!later || other->tsc > late->tsc || is_same_code(other, late))
            continue;
        struct pta_placement again = *other;
        again.tsc = other->repeats[later - 1];
        for (size_t i = 0; i < PTA_COUNT(again.repeats); i++) {
            again.repeats[i] = i + 1 < later ? again.repeats[i] : 0;
            other->repeats[i] =
                i + later < PTA_COUNT(again.repeats) ? other->repeats[i + later] : 0;
        }
        if (insert(timeline, again))
            return -ENOMEM;
        other = NULL;
    }
    return 0;
}

int pta_timeline_add(struct pta_timeline *timeline, const struct pta_placement *placement)
{
    struct pta_region region;
    struct pta_placement *known =
        pta_timeline_find(timeline, placement->start, placement->tsc, &region);

    if (known && is_same_code(known, placement) && region.end >= placement->end) {
        if (known->is_joined)
            return 0;
        if (known->start == placement->start && known->end == placement->end) {
            note_repeat(known, placement->tsc);
            known->is_main |= placement->is_main;
            return 0;
        }
    }
    int result = restore_repeats(timeline, placement);
    if (!result)
        result = insert(timeline, *placement);
    if (!placement->module && timeline->generated_count % MAX_GENERATED == 0)
        join_generated(timeline);
    return result;
}

bool pta_timeline_hides(const struct pta_timeline *timeline, const struct pta_placement *placement,
                        uint64_t tsc)
{
    struct pta_region region;
    if (placement->tsc > tsc)
        return false;
    for (uint64_t at = placement->start; at < placement->end; at = region.end) {
        const struct pta_placement *shown = pta_timeline_find(timeline, at, tsc, &region);
        if (!shown || shown == placement)
            return false;
    }
    return true;
}

void pta_timeline_forget(struct pta_timeline *timeline, uint64_t tsc)
{
    if (!tsc)
        return;
    pta_array_each (placement, &timeline->placements)
        if (pta_timeline_hides(timeline, placement, tsc - 1))
            placement->end = 0;
    remove_empty(timeline);

    size_t past = pta_since(count_eras_until(timeline, tsc - 1), 1);
    if (past) {
        timeline->eras.count -= past;
        memmove(timeline->eras.items, timeline->eras.items + past,
                timeline->eras.count * sizeof *timeline->eras.items);
    }
}

void pta_timeline_free(struct pta_timeline *timeline)
{
    pta_array_each (placement, &timeline->placements)
        pta_module_put(placement->module);
    pta_array_free(&timeline->placements);
    pta_array_free(&timeline->eras);
}
