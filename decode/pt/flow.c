/* What both engines report: instructions run, kernel entries and exits, and faults. */
#include "decode/pt/stream.h"

/* Without word from the stream's owner, a stay in the kernel up to this long is taken for work,
 * and a longer one for a sleep with this much work around it. */
#define LONGEST_WORK_NS (100 * PTA_MICROSECOND)
#define WORK_AROUND_SLEEP_NS (5 * PTA_MICROSECOND)

void pta_flow_advance(struct pta_stream *stream, uint64_t tsc)
{
    stream->stack.now = pta_max(stream->stack.now, tsc);
    if (stream->stack.now >= stream->decoder->code.era_end)
        pta_decoder_seek(stream->decoder, &stream->config, stream->stack.now);
}

void pta_flow_run(struct pta_stream *stream, uint64_t end, uint32_t count, enum pta_branch branch)
{
    if (stream->watcher && stream->watcher->run)
        stream->watcher->run(stream->watcher, stream->at.ip, end, count, stream->stack.now);
    stream->at.ip = end;
    stream->at.steps += count;
    stream->totals[PTA_TOTAL_INSTRUCTIONS] += count;
    stream->totals[PTA_TOTAL_CALL_INSTRUCTIONS] +=
        branch == PTA_BRANCH_CALL || branch == PTA_BRANCH_INDIRECT_CALL;
    stream->totals[PTA_TOTAL_RETURN_INSTRUCTIONS] += branch == PTA_BRANCH_RETURN;
}

void pta_flow_pause(struct pta_stream *stream, enum pta_flow_state why, uint64_t tsc)
{
    pta_flow_advance(stream, tsc);
    if (stream->at.flow != PTA_FLOW_LOST)
        stream->at.flow = why;
    stream->at.steps++;
}

void pta_flow_leave(struct pta_stream *stream, enum pta_branch branch, uint64_t from, uint64_t to,
                    uint64_t tsc)
{
    if (branch == PTA_BRANCH_JUMP || branch == PTA_BRANCH_CONDITIONAL) {
        struct pta_move move = { 0 };
        pta_code_move(&stream->decoder->code, branch, from, stream->at.ip, to, &move);
        if (move.kind == PTA_MOVE_NONE && !move.place.hidden)
            return;
    } else if (branch != PTA_BRANCH_RETURN && branch != PTA_BRANCH_INDIRECT_JUMP) {
        return;
    }
    /* The code that it jumps to will return in its place. */
    bool hands_over = branch != PTA_BRANCH_RETURN && stream->stack.calls.count;
    uint64_t back = hands_over ? pta_stack_top(&stream->stack)->return_address : 0;
    pta_flow_advance(stream, tsc);
    if (stream->config.filtered)
        pta_stack_move(&stream->stack, &(struct pta_move){ .kind = PTA_MOVE_LEAVE });
    if (!stream->config.filtered || !stream->stack.calls.count)
        pta_flow_cut(stream, PTA_GAP_UNTRACED);
    else
        stream->at.ip = back;
}

static void leave_kernel(struct pta_stream *stream, uint64_t tsc)
{
    const struct pta_timebase timebase = { .tsc_hz = stream->config.tsc_hz };
    uint64_t ticks = pta_since(tsc, stream->stack.now), asleep = 0;
    if (ticks > timebase.tsc_hz / (PTA_SECOND / LONGEST_WORK_NS) && timebase.tsc_hz)
        asleep = ticks - pta_ns_to_ticks(&timebase, WORK_AROUND_SLEEP_NS);
    pta_anchors_join(stream, stream->stack.now + ticks);
    if (stream->watcher && stream->watcher->kernel)
        stream->watcher->kernel(stream->watcher, stream->stack.now, stream->stack.now + ticks);
    pta_stack_wait(&stream->stack, tsc, asleep);
}

bool pta_flow_start(struct pta_stream *stream, uint64_t ip, uint64_t tsc)
{
    struct pta_code *code = &stream->decoder->code;
    bool lost = stream->at.flow == PTA_FLOW_LOST;
    uint8_t unfiltered = lost ? PTA_MOVE_BEGIN : PTA_MOVE_DIVERT;
    struct pta_move move = { .kind = stream->config.filtered ? PTA_MOVE_ARRIVE : unfiltered,
                             .address = ip,
                             .return_address = stream->at.ip };
    if (stream->at.flow > PTA_FLOW_RUNNING)
        leave_kernel(stream, tsc);
    stream->stack.now = pta_max(stream->stack.now, tsc);
    if (lost)
        pta_decoder_seek(stream->decoder, &stream->config, stream->stack.now);
    pta_flow_advance(stream, tsc);
    stream->at.flow = PTA_FLOW_RUNNING;
    stream->at.ip = ip;
    stream->at.steps++;
    if (!lost && ip == move.return_address)
        return true;
    if (!pta_code_exists(code, ip)) {
        pta_flow_fail(stream, PTA_GAP_MISSING_CODE, stream->at.segment, pt_errstr(pte_nomap));
        return false;
    }
    move.place = pta_code_place(code, ip);
    pta_stack_move(&stream->stack, &move);
    stream->had_stack = true;
    return true;
}

void pta_flow_cut(struct pta_stream *stream, enum pta_gap_reason reason)
{
    if (stream->at.flow > PTA_FLOW_RUNNING)
        pta_anchors_join(stream, stream->stack.now);
    pta_stack_move(&stream->stack,
                   &(struct pta_move){ .kind = PTA_MOVE_CUT, .reason = (uint8_t)reason });
    stream->at.flow = PTA_FLOW_LOST;
    stream->at.ip = 0;
}

void pta_flow_fail(struct pta_stream *stream, enum pta_gap_reason reason, uint64_t offset,
                   const char *cause)
{
    static const uint8_t total_of[PTA_GAP_COUNT] = {
        [PTA_GAP_OVERFLOW] = PTA_TOTAL_OVERFLOWS,
        [PTA_GAP_DECODE_ERROR] = PTA_TOTAL_DECODE_ERRORS,
        [PTA_GAP_MISSING_CODE] = PTA_TOTAL_MISSING_CODE,
        [PTA_GAP_LOST] = PTA_TOTAL_FAILED_ALLOCATIONS,
    };
    stream->totals[total_of[reason]]++;
    if (reason != PTA_GAP_LOST)
        stream->fault = (struct pta_stream_fault){ .count = stream->fault.count + 1,
                                                   .offset = offset,
                                                   .address = stream->at.ip,
                                                   .reason = reason,
                                                   .cause = cause };
    pta_flow_cut(stream, reason);
    if (reason != PTA_GAP_OVERFLOW)
        stream->at.engine = PTA_SEGMENT_NONE;
}
