/* Hands each thread its parts of a lane. Threads change only inside the kernel, so a slice runs
 * from an entry into user code to the last exit of the same turn. Packets are read only near the
 * changes: a lane with a single turn is not read at all, and the others are read side by side. */
#include "decode/base/util.h"
#include "decode/files/builder.h"
#include "decode/files/crew.h"

#define SHORTEST_LEAP (4 * PTA_KIB)

struct crew {
    struct pta_builder *builder;
    atomic_size_t next_lane;
    pthread_mutex_t lock; /* for the builder and the threads */
};

struct slicing {
    struct crew *crew;
    uint64_t told; /* how far on the tape, for the progress */
    struct pta_scanner *scanner;
    const struct pta_turn *turn, *last_turn;
    struct pta_slice slice;
    bool is_open;
    bool may_leap;
    bool lost; /* packets are missing since user code was last entered */
};

static void add(struct slicing *slicing, struct pta_slice slice)
{
    struct pta_recorded_thread *thread = slicing->turn->thread;
    slice.turn_tsc = slicing->turn->tsc;
    pthread_mutex_lock(&slicing->crew->lock);
    thread->trace_size += slice.to - slice.from;
    thread->has_trace |= slice.kind != PTA_SLICE_LOST;
    pta_builder_push(slicing->crew->builder, &thread->slices, slice);
    pthread_mutex_unlock(&slicing->crew->lock);
}

static void mark_loss(struct slicing *slicing, uint64_t at)
{
    add(slicing, (struct pta_slice){ .from = at, .to = at, .kind = PTA_SLICE_LOST });
}

static void close_slice(struct slicing *slicing)
{
    if (slicing->is_open)
        add(slicing, slicing->slice);
    slicing->is_open = false;
}

static bool turn_is_over(const struct slicing *slicing, uint64_t tsc)
{
    return slicing->turn < slicing->last_turn && slicing->turn[1].boundary <= tsc;
}

/* If packets were lost, so may a part of each turn passed. */
static void advance_turns(struct slicing *slicing, uint64_t tsc, uint64_t at)
{
    while (turn_is_over(slicing, tsc)) {
        close_slice(slicing);
        if (slicing->lost)
            mark_loss(slicing, at);
        slicing->turn++;
    }
}

static void enter_user(struct slicing *slicing)
{
    struct pta_scanner *scanner = slicing->scanner;
    advance_turns(slicing, scanner->clock.tsc, scanner->at);
    /* Without MTC the clock may still show the wake-up from idle, which runs no user code. */
    if (slicing->turn->thread->tid == 0 && slicing->turn < slicing->last_turn)
        advance_turns(slicing, slicing->turn[1].boundary, scanner->at);
    if (!slicing->is_open) {
        if (slicing->lost)
            mark_loss(slicing, scanner->at);
        slicing->slice = (struct pta_slice){ .from = scanner->at,
                                             .state = pta_scanner_state(scanner),
                                             .kind = PTA_SLICE_RESUMED };
        slicing->is_open = slicing->may_leap = true;
        pta_progress_advance(slicing->crew->builder->recording->progress, &slicing->told,
                             scanner->at);
    }
    slicing->lost = false;
}

/* Moves on to about the last PSB of this turn. */
static void leap(struct slicing *slicing)
{
    struct pta_scanner *scanner = slicing->scanner;
    uint64_t start = scanner->at, landing = start;
    bool growing = true;
    for (uint64_t step = 8 * SHORTEST_LEAP; step >= SHORTEST_LEAP;
         step = growing ? step * 2 : step / 2) {
        uint64_t to = pta_min(landing + 2 * step, scanner->end);
        uint64_t tsc =
            pta_scanner_sync(scanner, landing + step, to) ? pta_scanner_peek_tsc(scanner) : 0;
        if (tsc > scanner->clock.tsc && !turn_is_over(slicing, tsc))
            landing = scanner->at;
        else
            growing = false;
    }
    scanner->at = slicing->slice.to = landing;
    scanner->in_user = landing == start;
    slicing->may_leap = false;
}

/* False once the rest of the segment belongs to the open slice. */
static bool follow_packets(struct slicing *slicing)
{
    struct pta_scanner *scanner = slicing->scanner;
    struct pt_packet packet;
    for (bool was_in_user = false; pta_scanner_next(scanner, &packet);
         was_in_user = scanner->in_user) {
        /* No turn ends in user code, so packets are missing or the clock was behind. */
        bool overran =
            packet.type == ppt_psbend && was_in_user && turn_is_over(slicing, scanner->clock.tsc);
        slicing->lost |= packet.type == ppt_ovf || overran;
        if (scanner->in_user && (!was_in_user || overran))
            enter_user(slicing);
        if (scanner->in_user || was_in_user)
            slicing->slice.to = scanner->at;
        if (slicing->is_open && slicing->turn == slicing->last_turn) {
            slicing->slice.to = scanner->end;
            return false;
        }
        if (packet.type == ppt_psbend && scanner->in_user && slicing->may_leap)
            leap(slicing);
        if (pta_scanner_skim(scanner, UINT32_MAX) && scanner->in_user)
            slicing->slice.to = scanner->at;
    }
    return true;
}

static void slice_segment(struct slicing *slicing, const struct pta_segment *segment)
{
    struct pta_scanner *scanner = slicing->scanner;
    scanner->end = segment->to;
    scanner->clock.tsc = 0;
    for (uint64_t from = segment->from; pta_scanner_sync(scanner, from, segment->to);
         from = scanner->at + 1) {
        slicing->lost |= scanner->at != segment->from;
        if (!follow_packets(slicing))
            return;
        if (scanner->at + PTA_LONGEST_PACKET <= segment->to)
            pta_recording_bad_trace(slicing->crew->builder->recording, scanner->at, PTA_BAD_PACKET);
    }
}

static void slice_turns(struct slicing *slicing, const struct pta_lane *lane)
{
    pta_array_each (segment, &lane->segments) {
        slice_segment(slicing, segment);
        close_slice(slicing);
        /* Turns that the trace's clock has passed spent their time in the kernel. */
        advance_turns(slicing, slicing->scanner->clock.tsc, segment->to);
        slicing->lost = true;
    }
    /* What a thread did in turns after the trace's end is unknown. */
    for (uint64_t end = slicing->scanner->end; slicing->turn < slicing->last_turn;) {
        slicing->turn++;
        mark_loss(slicing, end);
    }
}

static void slice_single_turn(struct slicing *slicing, const struct pta_lane *lane)
{
    pta_array_each (segment, &lane->segments) {
        if (segment != lane->segments.items)
            mark_loss(slicing, segment->from);
        add(slicing, (struct pta_slice){ .from = segment->from, .to = segment->to });
    }
}

static void slice_lane(struct crew *crew, const struct pta_lane *lane, struct pta_scanner *scanner)
{
    if (!lane->segments.count || !lane->turns.count)
        return;
    struct slicing slicing = { .crew = crew,
                               .told = lane->segments.items->from,
                               .scanner = scanner,
                               .turn = lane->turns.items,
                               .last_turn = &lane->turns.items[lane->turns.count - 1] };
    if (lane->turns.count == 1) {
        slice_single_turn(&slicing, lane);
    } else {
        pta_scanner_reset(scanner);
        slice_turns(&slicing, lane);
    }
    if (lane->is_cut)
        mark_loss(&slicing, lane->segments.items[lane->segments.count - 1].to);
}

static void *slice_lanes(void *context)
{
    struct crew *crew = context;
    const struct pta_builder *builder = crew->builder;
    const struct pta_recording *recording = builder->recording;
    struct pta_scanner *scanner =
        pta_scanner_new(&recording->tape, &recording->config, pta_recording_pager(recording, 1));
    for (size_t next; scanner && (next = crew->next_lane++) < builder->lanes.count;)
        slice_lane(crew, builder->lanes.items[next], scanner);
    pta_scanner_free(scanner);
    return NULL;
}

void pta_builder_slice(struct pta_builder *builder)
{
    const struct pta_recording *recording = builder->recording;
    struct crew crew = { .builder = builder, .lock = PTHREAD_MUTEX_INITIALIZER };
    size_t shared_lanes = 0;
    pta_array_each (lane, &builder->lanes)
        shared_lanes += (*lane)->turns.count > 1;
    pta_progress_begin(recording->progress, "indexing", recording->tape.size);
    pta_crew_run((unsigned)pta_min(recording->jobs, shared_lanes), slice_lanes, &crew);
    builder->failed |= crew.next_lane < builder->lanes.count;
}
