/* Splits a stream's bytes at each PSB, joins the segments, and gives each to an engine. */
#include <errno.h>
#include <string.h>

#include "decode/pt/stream.h"

/* Bytes are copied in pieces that stay in the CPU's cache until they are decoded. */
#define PIECE_SIZE (32 * PTA_KIB)
#define MAX_HEADER_SIZE (4 * PTA_KIB)

/* The packets from a PSB to its PSBEND, or up to an overflow. */
struct header {
    struct pta_walk walk; /* as it is after them */
    uint64_t tsc;
    uint32_t mode;
    bool has_ip, overflowed, unusual;
};

static uint64_t held_end(const struct pta_stream *stream)
{
    return stream->held_offset + stream->held.size;
}

/* False at the packet that ends the header. */
static bool take_header_packet(const struct pta_pt_config *config, const struct pt_packet *packet,
                               struct header *header)
{
    header->unusual |= !pta_pt_clock_update(&header->walk.clock, config, packet, true);
    switch (packet->type) {
    case ppt_tsc:
        header->tsc = header->walk.clock.tsc;
        return true;
    case ppt_fup:
        header->has_ip = pta_update_ip(&header->walk.last_ip, &packet->payload.ip);
        header->unusual |= !header->has_ip;
        return true;
    case ppt_mode:
        if (packet->payload.mode.leaf == pt_mol_exec)
            header->mode = pt_get_exec_mode(&packet->payload.mode.bits.exec);
        return true;
    case ppt_pad:
    case ppt_tma:
    case ppt_cbr:
    case ppt_mtc:
    case ppt_cyc:
    case ppt_pip:
    case ppt_vmcs:
        return true;
    case ppt_mnt:
        header->unusual = true;
        return true;
    default:
        header->overflowed = packet->type == ppt_ovf;
        header->unusual |= packet->type != ppt_psbend && !header->overflowed;
        return false;
    }
}

/* Erratum BDM70: a header may give an address although tracing is off, as a TIP.PGE then shows.
 * Returns 1 if so, 0 if not, or libipt's error. */
static int enable_follows(struct pt_packet_decoder *packets)
{
    struct pt_packet packet;
    int status;
    while ((status = pt_pkt_next(packets, &packet, sizeof packet)) > 0) {
        struct header ignored = { 0 };
        if (packet.type == ppt_fup ||
            !take_header_packet(&(struct pta_pt_config){ 0 }, &packet, &ignored))
            return packet.type == ppt_tip_pge;
    }
    return status;
}

/* 1 when read, 0 if more bytes are needed, or -ENOMEM. */
static int read_header(const struct pta_stream *stream, uint64_t psb, struct header *header)
{
    const struct pta_pt_config *config = &stream->config;
    uint64_t end = pta_min(held_end(stream), psb + MAX_HEADER_SIZE);
    *header = (struct header){ .mode = stream->at.mode };
    header->walk.offset = psb + PTA_PSB_SIZE;
    header->walk.clock = pta_pt_clock_start(config);
    struct pt_packet_decoder *packets = pta_packets_open(
        config, pta_stream_bytes(stream, header->walk.offset), pta_stream_bytes(stream, end));
    if (!packets)
        return -ENOMEM;
    struct pt_packet packet;
    int status;
    while ((status = pt_pkt_next(packets, &packet, sizeof packet)) > 0) {
        bool more = take_header_packet(config, &packet, header);
        header->walk.offset += header->overflowed ? 0 : (uint64_t)status;
        if (!more)
            break;
    }
    header->unusual |=
        status < 0 || header->mode != ptem_64bit || header->walk.clock.has_tsc != config->tsc;
    if (status > 0 && packet.type == ppt_psbend && header->has_ip &&
        stream->at.flow != PTA_FLOW_RUNNING && (bool)pta_pt_errata(config).bdm70 &&
        (status = enable_follows(packets)) > 0) {
        header->has_ip = false;
        header->walk.last_ip = 0;
    }
    pt_pkt_free_decoder(packets);
    return status != -pte_eos || end == psb + MAX_HEADER_SIZE;
}

static void decode_segment(struct pta_stream *stream, uint64_t limit)
{
    struct pta_position *at = &stream->at;
    uint64_t reach = at->segment + PTA_MAX_SEGMENT;
    if (at->engine == PTA_SEGMENT_FAST && !pta_walk_packets(stream, limit) &&
        at->engine != PTA_SEGMENT_NONE)
        at->engine = PTA_SEGMENT_LIBIPT;
    if (at->engine == PTA_SEGMENT_LIBIPT && stream->walk.offset < reach &&
        at->segment >= stream->held_offset)
        pta_libipt_decode(stream, pta_min(limit, reach));
    if (at->engine == PTA_SEGMENT_LIBIPT && limit > reach)
        pta_flow_fail(stream, PTA_GAP_DECODE_ERROR, reach, "no PSB for too long");
}

static void start_segment(struct pta_stream *stream, uint64_t psb, const struct header *header)
{
    struct pta_position *at = &stream->at;
    uint64_t ip = header->walk.last_ip;
    bool readable = at->mode == ptem_64bit;
    /* Branches that still wait for a TIP are an error, which libipt words. */
    if (at->engine == PTA_SEGMENT_FAST && stream->walk.bit_count) {
        at->engine = PTA_SEGMENT_LIBIPT;
        decode_segment(stream, psb);
    }
    if (at->flow == PTA_FLOW_RUNNING &&
        !(header->has_ip && (!readable || pta_walk_to(stream, ip)))) {
        if (!pta_code_exists(&stream->decoder->code, at->ip))
            pta_flow_fail(stream, PTA_GAP_MISSING_CODE, psb, pt_errstr(pte_nomap));
        else if (header->has_ip || !(header->unusual || header->overflowed))
            pta_flow_fail(stream, PTA_GAP_DECODE_ERROR, psb, "the code doesn't lead to the PSB");
    }
    stream->totals[PTA_TOTAL_WINDOWS] += !stream->synced;
    stream->synced = true;
    stream->walk = header->walk;
    stream->searched = psb + PTA_PSB_SIZE;
    at->segment = psb;
    at->mode = at->segment_mode = header->mode;
    bool fast = stream->decoder->engine == PTA_ENGINE_FAST && !header->unusual;
    at->engine = fast ? PTA_SEGMENT_FAST : PTA_SEGMENT_LIBIPT;
    if (at->flow == PTA_FLOW_RUNNING)
        pta_flow_advance(stream, header->tsc);
    else if (header->has_ip)
        pta_flow_start(stream, ip, header->tsc);
    at->steps = 0;
}

/* Decodes all that the held bytes allow. */
static int decode_held(struct pta_stream *stream)
{
    for (;;) {
        const uint8_t *from = pta_stream_bytes(stream, stream->searched), *found;
        uint64_t end = held_end(stream);
        int result = pta_find_psb(&stream->config, from, pta_stream_bytes(stream, end), &found);
        if (result < 0)
            return result;
        if (!result) {
            stream->searched = pta_max(stream->searched, pta_since(end, PTA_PSB_SIZE));
            decode_segment(stream, end);
            return 0;
        }
        struct header header;
        stream->searched += (uint64_t)(found - from);
        decode_segment(stream, stream->searched);
        if ((result = read_header(stream, stream->searched, &header)) <= 0)
            return result;
        start_segment(stream, stream->searched, &header);
    }
}

static void release(struct pta_stream *stream)
{
    uint64_t needed = stream->searched;
    if (stream->at.engine == PTA_SEGMENT_FAST)
        needed = pta_min(needed, stream->walk.offset);
    if (stream->at.engine != PTA_SEGMENT_NONE && needed - stream->at.segment <= PTA_MAX_SEGMENT)
        needed = stream->at.segment;
    pta_buffer_drop(&stream->held, needed - stream->held_offset);
    stream->held_offset = needed;
}

int pta_stream_consume(struct pta_stream *stream, const uint8_t *bytes, size_t size)
{
    int result = 0;
    stream->totals[PTA_TOTAL_TRACE_BYTES] += size;
    for (size_t done = 0, part; done < size; done += part) {
        part = pta_min(size - done, PIECE_SIZE);
        uint64_t end = held_end(stream) + part;
        char *room = pta_buffer_room(&stream->held, part + PTA_PT_PADDING);
        if (room) {
            memcpy(room, bytes + done, part);
            memset(room + part, 0, PTA_PT_PADDING);
            stream->held.size += part;
        }
        if (room && decode_held(stream) == 0) {
            release(stream);
            continue;
        }
        pta_flow_fail(stream, PTA_GAP_LOST, end, NULL);
        pta_buffer_free(&stream->held);
        stream->held_offset = stream->searched = end;
        result = -ENOMEM;
    }
    return result;
}
