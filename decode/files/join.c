/* Puts a lane's chunks on the tape: end to end where they continue each other, each byte once. */
#include <string.h>

#include "decode/base/util.h"
#include "decode/files/builder.h"

/* perf pads each chunk with zeroes to a multiple of 8 bytes. */
#define MAX_PADDING 7
/* Enough to hold a PSB+ with its TSC, which no other place in the trace shares. */
#define SHORTEST_MATCH 64
#define LONGEST_MATCH (256 * PTA_KIB)

struct joining {
    struct pta_builder *builder;
    struct pta_tape *tape;
    struct pta_lane *lane;
    uint64_t from;    /* where the open segment starts */
    uint8_t *scratch; /* LONGEST_MATCH bytes, for snapshots */
};

static void end_segment(struct joining *joining)
{
    if (joining->tape->size > joining->from)
        pta_builder_push(joining->builder, &joining->lane->segments,
                         (struct pta_segment){ joining->from, joining->tape->size });
    joining->from = joining->tape->size;
}

static void append(struct joining *joining, const uint8_t *bytes, size_t size)
{
    joining->builder->failed |=
        !pta_tape_append(joining->tape, &joining->builder->recording->spill, bytes, size);
}

/* Drops the padding before a chunk that starts where the last one stopped in the ring. */
static bool continues(struct joining *joining, const struct pta_chunk *last,
                      const struct pta_chunk *next)
{
    uint64_t padding = last->ring_offset + last->size - next->ring_offset;
    if (padding > pta_min(MAX_PADDING, last->size))
        return false;
    pta_tape_shorten(joining->tape, pta_min(padding, joining->tape->size - joining->from));
    return true;
}

/* The end of the open segment from its last whole PSB+ on, less what may be padding. */
static size_t read_tail(struct joining *joining, const uint8_t **tail, size_t *padding)
{
    static const char psb[] = PTA_PSB;
    uint64_t end = joining->tape->size;
    size_t size = pta_min(end - joining->from, LONGEST_MATCH);
    pta_tape_copy(joining->tape, &joining->builder->pager, end - size, end, joining->scratch);
    for (*padding = 0; *padding < MAX_PADDING && size && !joining->scratch[size - 1]; size--)
        ++*padding;
    size_t start = pta_since(size, SHORTEST_MATCH);
    while (start && memcmp(joining->scratch + start, psb, sizeof psb - 1) != 0)
        start--;
    *tail = joining->scratch + start;
    return size - start;
}

/* How much of a snapshot the tape already has; 0 if the two don't meet. A smaller overlap lies
 * before the snapshot's first PSB, where nothing is decoded. Without TSC a loop can repeat the
 * tail, and the last match is taken so that nothing counts twice. */
static size_t overlap(struct joining *joining, const struct pta_chunk *chunk)
{
    const uint8_t *tail;
    size_t padding, size = read_tail(joining, &tail, &padding), known = 0;
    if (size < SHORTEST_MATCH)
        return 0;
    for (size_t at = 0; at + size <= chunk->size;) {
        size_t span = pta_min(chunk->size - at, PTA_PAGER_GRANULE / 2);
        pta_pager_touch(&joining->builder->pager, chunk->bytes + at);
        const uint8_t *found = memmem(chunk->bytes + at, span, tail, size);
        at = found ? (known = (size_t)(found - chunk->bytes) + size) : at + span - size + 1;
    }
    if (known)
        pta_tape_shorten(joining->tape, padding);
    return known;
}

static void join_snapshots(struct joining *joining)
{
    const struct pta_lane *lane = joining->lane;
    if (!(joining->scratch = malloc(LONGEST_MATCH))) {
        joining->builder->failed = true;
        return;
    }
    pta_array_each (chunk, &lane->chunks) {
        bool is_first = chunk == lane->chunks.items;
        size_t known = is_first ? 0 : overlap(joining, chunk);
        if (!is_first && !known && !continues(joining, chunk - 1, chunk))
            end_segment(joining);
        append(joining, chunk->bytes + known, chunk->size - known);
    }
    free(joining->scratch);
}

static void join_whole(struct joining *joining)
{
    const struct pta_lane *lane = joining->lane;
    size_t stop = 0;
    pta_array_each (chunk, &lane->chunks) {
        if (chunk != lane->chunks.items && !continues(joining, chunk - 1, chunk))
            end_segment(joining);
        uint64_t done = 0, padding = pta_min(chunk->size, MAX_PADDING);
        for (; stop < lane->stops.count; stop++) {
            uint64_t at = pta_since(lane->stops.items[stop], chunk->ring_offset);
            if (at >= chunk->size - padding)
                break;
            at = pta_max(at, done);
            append(joining, chunk->bytes + done, at - done);
            end_segment(joining);
            done = at;
        }
        append(joining, chunk->bytes + done, chunk->size - done);
    }
}

void pta_lane_join(struct pta_builder *builder, struct pta_lane *lane)
{
    struct pta_tape *tape = &builder->recording->tape;
    struct joining joining = { builder, tape, lane, tape->size, NULL };
    if (builder->recording->is_snapshot)
        join_snapshots(&joining);
    else
        join_whole(&joining);
    end_segment(&joining);
}
