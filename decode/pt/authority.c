/* The libipt engine: decodes a segment from its PSB, an instruction at a time, and reports the
 * steps that the stream has not yet taken. It stops at the last branch that packets prove. */
#include <string.h>

#include "decode/pt/stream.h"

#define MODE_OPCODE 0x99
#define MODE_SIZE 2

struct pass {
    struct pta_stream *stream;
    struct pt_insn_decoder *decoder;
    int status;
    uint64_t steps;
    uint64_t tsc; /* of the latest event; a branch at another time brings an event of its own */
    bool peeking; /* reads fail, so that libipt shows its address without going on */
    bool stopped; /* the flow has ended the segment */
    /* Finds a loop of direct branches, by Brent's method. */
    uint64_t loop_mark, loop_age;
};

static int read_code(uint8_t *buffer, size_t size, const struct pt_asid *asid, uint64_t ip,
                     void *context)
{
    (void)asid;
    struct pass *pass = context;
    size = pass->peeking ? 0 : pta_code_read(&pass->stream->decoder->code, ip, buffer, size);
    return size ? (int)size : -pte_nomap;
}

static uint64_t peek_ip(struct pass *pass)
{
    struct pt_insn next = { 0 };
    pass->peeking = true;
    pt_insn_next(pass->decoder, &next, sizeof next);
    pass->peeking = false;
    return next.ip;
}

/* Counts a step; true if the stream has yet to take it. */
static bool is_new(struct pass *pass)
{
    return pass->steps++ >= pass->stream->at.steps;
}

static bool is_direct(const struct pt_insn *insn)
{
    static const uint8_t prefixes[] = {
        0x26, 0x2e, 0x36, 0x3e, 0x64, 0x65, 0x66, 0x67, 0xf2, 0xf3
    };
    const uint8_t *at = insn->raw, *last = insn->raw + insn->size - 1;
    while (at < last && (*at >> 4 == 0x4 || memchr(prefixes, *at, sizeof prefixes)))
        at++;
    return *at == 0xe8 || *at == 0xe9 || *at == 0xeb;
}

static enum pta_branch branch_of(const struct pt_insn *insn)
{
    switch (insn->iclass) {
    case ptic_other:
    case ptic_ptwrite:
        return PTA_BRANCH_NONE;
    case ptic_call:
        return is_direct(insn) ? PTA_BRANCH_CALL : PTA_BRANCH_INDIRECT_CALL;
    case ptic_jump:
        return is_direct(insn) ? PTA_BRANCH_JUMP : PTA_BRANCH_INDIRECT_JUMP;
    case ptic_cond_jump:
        return PTA_BRANCH_CONDITIONAL;
    case ptic_return:
        return PTA_BRANCH_RETURN;
    default:
        return PTA_BRANCH_ODD;
    }
}

static bool next_event(struct pass *pass, struct pt_event *event)
{
    /* An error may come after the event was given out, and then the event still holds. */
    event->type = ptev_stop;
    event->has_tsc = false;
    pass->status = pt_insn_event(pass->decoder, event, sizeof *event);
    if (event->has_tsc && pass->stream->config.tsc)
        pass->tsc = pta_full_tsc(&pass->stream->config, event->tsc);
    return event->type != ptev_stop;
}

static void start(struct pass *pass, uint64_t ip)
{
    pass->loop_age = 0;
    if (is_new(pass))
        pass->stopped = !pta_flow_start(pass->stream, ip, pass->tsc);
}

static void pause_at(struct pass *pass, enum pta_flow_state why)
{
    if (is_new(pass))
        pta_flow_pause(pass->stream, why, pass->tsc);
}

static uint64_t offset_of(const struct pass *pass)
{
    uint64_t offset = 0;
    pt_insn_get_offset(pass->decoder, &offset);
    return pass->stream->at.segment + pta_since(offset, MODE_SIZE);
}

static void take_event(struct pass *pass, const struct pt_event *event)
{
    switch (event->type) {
    case ptev_enabled:
        start(pass, event->variant.enabled.ip);
        break;
    case ptev_disabled:
        pause_at(pass, PTA_FLOW_IN_SYSCALL);
        break;
    case ptev_async_disabled:
        pause_at(pass, PTA_FLOW_INTERRUPTED);
        break;
    case ptev_async_branch:
        pause_at(pass, PTA_FLOW_INTERRUPTED);
        start(pass, event->variant.async_branch.to);
        break;
    case ptev_overflow:
        if (is_new(pass)) {
            pta_flow_fail(pass->stream, PTA_GAP_OVERFLOW, offset_of(pass), pt_errstr(pte_overflow));
            pass->stream->at.steps++;
        }
        if (!event->ip_suppressed)
            start(pass, event->variant.overflow.ip);
        break;
    case ptev_exec_mode:
        pass->stream->at.mode = event->variant.exec_mode.mode;
        break;
    default:
        break;
    }
}

static bool loops_for_ever(struct pass *pass, enum pta_branch branch, uint64_t to)
{
    if (branch >= PTA_BRANCH_CONDITIONAL)
        pass->loop_age = 0;
    if (branch != PTA_BRANCH_JUMP && branch != PTA_BRANCH_CALL)
        return false;
    if (pass->loop_age > 2 && to == pass->loop_mark)
        return true;
    if (!(pass->loop_age & (pass->loop_age - 1)))
        pass->loop_mark = to;
    pass->loop_age++;
    return false;
}

/* A branch out of an address filter's range. Only a call is known to come back. */
static void leave_filter(struct pta_stream *stream, enum pta_branch branch, uint64_t tsc)
{
    if (branch == PTA_BRANCH_NONE || branch == PTA_BRANCH_CALL ||
        branch == PTA_BRANCH_INDIRECT_CALL || branch == PTA_BRANCH_ODD)
        return;
    pta_flow_advance(stream, tsc);
    pta_flow_cut(stream, PTA_GAP_UNTRACED);
}

static void take_instruction(struct pass *pass)
{
    struct pta_stream *stream = pass->stream;
    struct pt_insn insn;
    if ((pass->status = pt_insn_next(pass->decoder, &insn, sizeof insn)) < 0)
        return;
    enum pta_branch branch = branch_of(&insn);
    uint64_t next = insn.ip + insn.size, to = branch == PTA_BRANCH_NONE ? next : peek_ip(pass);
    uint64_t branch_tsc = pass->tsc;
    struct pt_event event;
    bool has_event = pass->status & pts_event_pending && next_event(pass, &event);
    bool disables = has_event && event.type == ptev_disabled;
    if (has_event && event.type == ptev_tick)
        branch_tsc = pass->tsc;
    if (!disables && pass->status >= 0 && loops_for_ever(pass, branch, to) && !has_event)
        pass->status = -pte_bad_query;

    if (is_new(pass)) {
        stream->at.ip = insn.ip;
        pta_flow_run(stream, next, 1, branch);
        if (disables) {
            leave_filter(stream, branch, pass->tsc);
        } else if (branch != PTA_BRANCH_NONE) {
            struct pta_move move;
            pta_flow_advance(stream, branch >= PTA_BRANCH_CONDITIONAL ? branch_tsc : 0);
            pta_code_move(&stream->decoder->code, branch, insn.ip, next, to, &move);
            pta_stack_move(&stream->stack, &move);
            stream->at.ip = to;
        }
    }
    if (has_event)
        take_event(pass, &event);
}

/* Returns libipt's error, with its offset; 0 if the bytes ran out or the flow ended the segment. */
static int decode(struct pta_stream *stream, uint8_t *bytes, size_t size, uint64_t *error_offset)
{
    struct pt_config config = pta_pt_libipt_config(&stream->config, bytes, bytes + size);
    config.flags.variant.insn.enable_tick_events = 1;
    struct pass pass = { .stream = stream, .decoder = pt_insn_alloc_decoder(&config) };
    if (!pass.decoder)
        return -pte_nomem;
    pt_image_set_callback(pt_insn_get_image(pass.decoder), read_code, &pass);
    pass.status = pt_insn_sync_set(pass.decoder, 0);
    while (pass.status >= 0 && !pass.stopped) {
        struct pt_event event;
        if (pass.status & pts_event_pending) {
            if (next_event(&pass, &event))
                take_event(&pass, &event);
        } else if (pass.status & pts_eos) {
            break;
        } else {
            take_instruction(&pass);
        }
    }
    *error_offset = offset_of(&pass);
    pt_insn_free_decoder(pass.decoder);
    return pass.status < 0 && pass.status != -pte_eos && !pass.stopped ? pass.status : 0;
}

/* The size without a packet that is cut off, on whose first byte libipt would act. */
static size_t whole_packets(const struct pta_pt_config *config, const uint8_t *bytes, size_t size)
{
    struct pt_packet_decoder *packets = pta_packets_open(config, bytes, bytes + size);
    struct pt_packet packet;
    size_t whole = 0;
    int status = -pte_nomem;
    while (packets && (status = pt_pkt_next(packets, &packet, sizeof packet)) > 0)
        whole += (size_t)status;
    pt_pkt_free_decoder(packets);
    return status == -pte_eos ? whole : size;
}

/* A PSB outside user code doesn't give the mode, which libipt would know from earlier segments. */
static uint8_t *copy_with_mode(const struct pta_stream *stream, size_t size)
{
    uint8_t *copy = calloc(1, size + MODE_SIZE + PTA_PT_PADDING);
    if (!copy)
        return NULL;
    const uint8_t *segment = pta_stream_bytes(stream, stream->at.segment);
    memcpy(copy, segment, PTA_PSB_SIZE);
    copy[PTA_PSB_SIZE] = MODE_OPCODE;
    copy[PTA_PSB_SIZE + 1] = (uint8_t)((stream->at.segment_mode == ptem_64bit) |
                                       (stream->at.segment_mode == ptem_32bit) << 1);
    memcpy(copy + PTA_PSB_SIZE + MODE_SIZE, segment + PTA_PSB_SIZE, size - PTA_PSB_SIZE);
    return copy;
}

void pta_libipt_decode(struct pta_stream *stream, uint64_t limit)
{
    size_t size = pta_max(limit - stream->at.segment, PTA_PSB_SIZE);
    uint8_t *bytes = copy_with_mode(stream, size);
    uint64_t offset = stream->at.segment, unused;
    int error = -pte_nomem;
    if (bytes)
        error =
            decode(stream, bytes, whole_packets(&stream->config, bytes, size + MODE_SIZE), &offset);
    /* libipt reads ahead, so a bad packet costs it the good one before. */
    if (error && error != -pte_nomem && error != -pte_nomap)
        decode(stream, bytes, offset - stream->at.segment + MODE_SIZE, &unused);
    free(bytes);
    if (!error || stream->at.engine == PTA_SEGMENT_NONE)
        return;
    enum pta_gap_reason reason = error == -pte_nomap ? PTA_GAP_MISSING_CODE : PTA_GAP_DECODE_ERROR;
    pta_flow_fail(stream, error == -pte_nomem ? PTA_GAP_LOST : reason, offset,
                  pt_errstr(pt_errcode(error)));
}
