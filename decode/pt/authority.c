/* The libipt engine: decodes a segment from its PSB, an instruction at a time, and reports the
 * steps that the stream has not yet taken. It stops at the last branch that packets prove. */
#include <string.h>

#include "decode/pt/stream.h"

#define MODE_OPCODE 0x99
#define MODE_SIZE 2
/* A CYC of two bytes, and the longest TIP. */
#define LONGEST_STEP 11

struct pass {
    struct pta_stream *stream;
    struct pt_insn_decoder *decoder;
    /* The instruction decoder tells where a branch went only with the next instruction, which may
     * never come, and by then its time has moved on. So this one answers the same queries again. */
    struct pt_query_decoder *shadow;
    int status, shadow_status;
    struct pta_returns returns;
    uint64_t steps;
    uint64_t tsc; /* of the latest event or branch */
    bool stopped; /* the flow has ended the segment */
    /* Finds a loop of direct branches, by Brent's method. */
    uint64_t loop_mark, loop_age;
};

static int read_code(uint8_t *buffer, size_t size, const struct pt_asid *asid, uint64_t ip,
                     void *context)
{
    (void)asid;
    struct pass *pass = context;
    size = pta_code_read(&pass->stream->decoder->code, ip, buffer, size);
    return size ? (int)size : -pte_nomap;
}

/* Counts a step; true if the stream has yet to take it. */
static bool is_new(struct pass *pass)
{
    return pass->steps++ >= pass->stream->at.steps;
}

static const uint8_t *opcode_of(const struct pt_insn *insn)
{
    static const uint8_t prefixes[] = {
        0x26, 0x2e, 0x36, 0x3e, 0x64, 0x65, 0x66, 0x67, 0xf2, 0xf3
    };
    const uint8_t *at = insn->raw, *last = insn->raw + insn->size - 1;
    while (at < last && (*at >> 4 == 0x4 || memchr(prefixes, *at, sizeof prefixes)))
        at++;
    return at;
}

static bool is_direct(const struct pt_insn *insn)
{
    uint8_t opcode = *opcode_of(insn);
    return opcode == 0xe8 || opcode == 0xe9 || opcode == 0xeb;
}

/* Of a direct or conditional branch: its displacement fills the bytes after the opcode. */
static uint64_t target_of(const struct pt_insn *insn)
{
    const uint8_t *opcode = opcode_of(insn), *first = opcode + 1 + (*opcode == 0x0f);
    const uint8_t *at = insn->raw + insn->size - 1;
    uint64_t displacement = *at & 0x80 ? UINT64_MAX : 0;
    for (; at >= first; at--)
        displacement = displacement << 8 | *at;
    return insn->ip + insn->size + displacement;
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

static void set_time(struct pass *pass, uint64_t tsc)
{
    if (pass->stream->config.tsc)
        pass->tsc = pta_full_tsc(&pass->stream->config, tsc);
}

static bool next_event(struct pass *pass, struct pt_event *event)
{
    /* An error may come after the event was given out, and then the event still holds. */
    *event = (struct pt_event){ .type = ptev_stop };
    pass->status = pt_insn_event(pass->decoder, event, sizeof *event);
    return event->type != ptev_stop;
}

/* Where a branch went. For one that needs a packet, this sets the time. */
static uint64_t follow_branch(struct pass *pass, const struct pt_insn *insn, enum pta_branch branch)
{
    uint64_t next = insn->ip + insn->size, to = next, tsc;
    if (branch == PTA_BRANCH_INDIRECT_CALL ||
        (branch == PTA_BRANCH_CALL && target_of(insn) != next))
        pta_returns_push(&pass->returns, next);
    if (branch < PTA_BRANCH_CONDITIONAL)
        return target_of(insn);
    struct pt_event event;
    while (pass->shadow_status > 0 && pass->shadow_status & pts_event_pending)
        pass->shadow_status = pt_qry_event(pass->shadow, &event, sizeof event);
    int taken = 0, status = -pte_bad_query;
    if (branch == PTA_BRANCH_CONDITIONAL || branch == PTA_BRANCH_RETURN)
        status = pt_qry_cond_branch(pass->shadow, &taken);
    if (status < 0 && branch != PTA_BRANCH_CONDITIONAL)
        status = pt_qry_indirect_branch(pass->shadow, &to);
    else if (taken && branch == PTA_BRANCH_CONDITIONAL)
        to = target_of(insn);
    else if (taken && pass->returns.count)
        to = pta_returns_pop(&pass->returns);
    pass->shadow_status = status;
    if (pt_qry_time(pass->shadow, &tsc, NULL, NULL) >= 0)
        set_time(pass, tsc);
    return to;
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
    if (event->has_tsc)
        set_time(pass, event->tsc);
    switch (event->type) {
    case ptev_enabled:
        if (!event->status_update)
            start(pass, event->variant.enabled.ip);
        break;
    case ptev_disabled:
        if (!event->status_update)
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

static void take_instruction(struct pass *pass, const struct pt_insn *insn)
{
    struct pta_stream *stream = pass->stream;
    enum pta_branch branch = branch_of(insn);
    uint64_t next = insn->ip + insn->size;
    struct pt_event event;
    bool has_event = pass->status & pts_event_pending && next_event(pass, &event);
    bool disables = has_event && event.type == ptev_disabled && !event.status_update;
    uint64_t to = branch == PTA_BRANCH_NONE || disables ? next : follow_branch(pass, insn, branch);
    if (loops_for_ever(pass, branch, to) && !has_event)
        pass->status = -pte_bad_query;

    if (is_new(pass)) {
        stream->at.ip = insn->ip;
        pta_flow_run(stream, next, 1, branch);
        if (disables) {
            if (event.has_tsc)
                set_time(pass, event.tsc);
            pta_flow_leave(stream, branch, insn->ip, target_of(insn), pass->tsc);
        } else if (branch != PTA_BRANCH_NONE) {
            struct pta_move move;
            pta_flow_advance(stream, branch >= PTA_BRANCH_CONDITIONAL ? pass->tsc : 0);
            pta_code_move(&stream->decoder->code, branch, insn->ip, next, to, &move);
            pta_stack_move(&stream->stack, &move);
            stream->at.ip = to;
        }
    }
    if (has_event)
        take_event(pass, &event);
}

static void next_instruction(struct pass *pass)
{
    struct pt_insn insn;
    pass->status = pt_insn_next(pass->decoder, &insn, sizeof insn);
    if (pass->status == -pte_event_ignored) /* since libipt 2.2, where no instruction comes first */
        pass->status = pts_event_pending;
    else if (pass->status >= 0)
        take_instruction(pass, &insn);
}

/* Returns libipt's error, with its offset; 0 if the bytes ran out or the flow ended the segment. */
static int decode(struct pta_stream *stream, uint8_t *bytes, size_t size, uint64_t *error_offset)
{
    struct pt_config config = pta_pt_libipt_config(&stream->config, bytes, bytes + size);
    struct pass pass = { .stream = stream,
                         .decoder = pt_insn_alloc_decoder(&config),
                         .shadow = pt_qry_alloc_decoder(&config) };
    if (!pass.decoder || !pass.shadow) {
        pt_insn_free_decoder(pass.decoder);
        pt_qry_free_decoder(pass.shadow);
        return -pte_nomem;
    }
    uint64_t ip;
    pass.shadow_status = pt_qry_sync_set(pass.shadow, &ip, 0);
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
            next_instruction(&pass);
        }
    }
    *error_offset = offset_of(&pass);
    pt_insn_free_decoder(pass.decoder);
    pt_qry_free_decoder(pass.shadow);
    if (pass.status == -pte_nomem) /* damage has filled its queue of events */
        pass.status = -pte_bad_context;
    return pass.status < 0 && pass.status != -pte_eos && !pass.stopped ? pass.status : 0;
}

/* The size without a packet that is cut off, on whose first byte libipt would act, and without a
 * MODE that waits for its address, which would cost the instruction before it. */
static size_t whole_packets(const struct pta_pt_config *config, const uint8_t *bytes, size_t size)
{
    struct pt_packet_decoder *packets = pta_packets_open(config, bytes, bytes + size);
    struct pt_packet packet;
    size_t read = 0, whole = 0;
    int status = -pte_nomem;
    while (packets && (status = pt_pkt_next(packets, &packet, sizeof packet)) > 0) {
        read += (size_t)status;
        whole = packet.type == ppt_mode || packet.type == ppt_pad ? whole : read;
    }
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
    size_t whole = bytes ? whole_packets(&stream->config, bytes, size + MODE_SIZE) : 0;
    int error = bytes ? decode(stream, bytes, whole, &offset) : -pte_nomem;
    /* libipt 2.2 takes a deferred TIP that has yet to arrive for a mismatch. */
    if (error == -pte_bad_query &&
        offset + MODE_SIZE + LONGEST_STEP >= stream->at.segment + whole &&
        limit == stream->held_offset + stream->held.size)
        error = 0;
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
