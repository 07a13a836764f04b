/* The fast engine's general case: ordinary packets, one at a time, and code block by block. It
 * takes only steps that libipt would take too, so libipt can go on wherever this gives up. */
#include "decode/pt/stream.h"

#define OVF_FIRST_BYTE 0x02

/* Runs a block whose branch goes to `to`, at `tsc` if that is later. It takes a copy, as a new era
 * may begin then. */
static void run_block(struct pta_stream *stream, struct pta_block block, uint64_t to, uint64_t tsc)
{
    uint64_t next = block.address + block.size;
    pta_flow_run(stream, next, block.instructions, block.branch);
    pta_flow_advance(stream, tsc);
    struct pta_move move;
    pta_code_move(&stream->decoder->code, block.branch, next - block.last_size, next, to, &move);
    if (move.kind == PTA_MOVE_CALL)
        pta_returns_push(&stream->walk.returns, next);
    pta_stack_move(&stream->stack, &move);
    stream->at.ip = to;
}

static const struct pta_block *run_direct_block(struct pta_stream *stream,
                                                const struct pta_block *block)
{
    run_block(stream, *block, pta_block_target(block, true), 0);
    return pta_block_at(&stream->decoder->code, stream->at.ip);
}

/* Gives the block after them; or NULL. */
static const struct pta_block *run_direct_blocks(struct pta_stream *stream,
                                                 const struct pta_block *block, uint32_t count)
{
    for (; count && block; count--)
        block = run_direct_block(stream, block);
    return block;
}

/* Runs up to the block that needs a packet, and gives that; or NULL. */
static const struct pta_block *reach(struct pta_stream *stream)
{
    struct pta_code *code = &stream->decoder->code;
    pta_code_trim(code);
    struct pta_block *first = pta_block_at(code, stream->at.ip);
    if (!first && !pta_code_exists(code, stream->at.ip))
        pta_flow_fail(stream, PTA_GAP_MISSING_CODE, stream->walk.offset, pt_errstr(pte_nomap));
    const struct pta_block *block = first && pta_block_find_packet(code, first) ? first : NULL;
    while (block && !pta_block_needs_packet(block))
        block = run_direct_block(stream, block);
    return block;
}

/* How many of the block's instructions come before `ip`; false if none of them starts there. */
static bool count_before(struct pta_code *code, const struct pta_block *block, uint64_t ip,
                         uint32_t *count)
{
    uint64_t address = block->address;
    if (ip - address >= block->size)
        return false;
    for (size_t size = 1; address < ip && size; ++*count)
        address += size = pta_disassemble(code, address, NULL, 0);
    return address == ip;
}

bool pta_walk_to(struct pta_stream *stream, uint64_t ip)
{
    struct pta_code *code = &stream->decoder->code;
    uint32_t blocks = 0, count = 0;
    for (uint64_t at = stream->at.ip; at != ip; count = 0) {
        const struct pta_block *block = pta_block_at(code, at);
        if (block && count_before(code, block, ip, &count))
            break;
        if (!block || pta_block_needs_packet(block) || ++blocks > PTA_MAX_DIRECT_BRANCHES)
            return false;
        at = pta_block_target(block, true);
    }
    const struct pta_block *block = blocks ? pta_block_at(code, stream->at.ip) : NULL;
    for (; blocks && block; blocks--)
        block = run_direct_block(stream, block);
    if (count && !blocks)
        pta_flow_run(stream, ip, count, PTA_BRANCH_NONE);
    return !blocks;
}

/* Uses the waiting branches, as far as the next one that needs a TIP. */
static bool use_bits(struct pta_stream *stream)
{
    struct pta_walk *walk = &stream->walk;
    for (; walk->bit_count; walk->bit_count--) {
        const struct pta_block *block = reach(stream);
        if (!block)
            return false;
        bool taken = walk->bits >> (walk->bit_count - 1) & 1;

        uint64_t to = pta_block_target(block, taken);
        if (block->branch == PTA_BRANCH_RETURN && taken && walk->returns.count) {
            to = pta_returns_pop(&walk->returns);
        } else if (block->branch != PTA_BRANCH_CONDITIONAL) {
            /* The later branches prove all but the one that waits for its TIP. */
            if (block->instructions > 1)
                pta_flow_run(stream, block->address + block->size - block->last_size,
                             block->instructions - 1U, PTA_BRANCH_NONE);
            return block->branch == PTA_BRANCH_INDIRECT_JUMP ||
                   block->branch == PTA_BRANCH_INDIRECT_CALL;
        }
        run_block(stream, *block, to, walk->clock.tsc);
    }
    return true;
}

static bool take_tip(struct pta_stream *stream, const struct pt_packet_ip *packet)
{
    struct pta_walk *walk = &stream->walk;
    const struct pta_block *block = pta_update_ip(&walk->last_ip, packet) ? reach(stream) : NULL;
    if (!block || block->branch < PTA_BRANCH_INDIRECT_JUMP || block->branch > PTA_BRANCH_RETURN)
        return false;
    stream->batched |= walk->bit_count > 0;
    run_block(stream, *block, walk->last_ip, walk->clock.tsc);
    return use_bits(stream);
}

static bool take_interrupt(struct pta_stream *stream)
{
    struct pta_walk *walk = &stream->walk;
    /* By erratum SKD022, an instruction that enters a guest may seem interrupted. */
    const struct pta_block *next = pta_block_at(&stream->decoder->code, walk->fup_ip);
    if ((next && next->branch == PTA_BRANCH_ODD) || !pta_walk_to(stream, walk->fup_ip))
        return false;
    walk->has_fup = false;
    pta_flow_pause(stream, PTA_FLOW_INTERRUPTED, walk->fup_tsc);
    return true;
}

/* Whether the block's branch is the one that a TIP.PGD stands for. `to` is NULL if that has no
 * address. */
static bool disables(const struct pta_stream *stream, const struct pta_block *block,
                     const uint64_t *to)
{
    if (block->branch != PTA_BRANCH_JUMP && block->branch != PTA_BRANCH_CALL)
        return block->branch == PTA_BRANCH_SYSCALL ||
               (to && block->branch != PTA_BRANCH_NONE && block->branch != PTA_BRANCH_ODD);
    uint64_t target = pta_block_target(block, true);
    return to ? target == *to : pta_pt_exit_may_lack_address(&stream->config, target);
}

/* A system call, or a branch out of an address filter's range. Nothing runs before it is found,
 * since the code beyond a filter was not traced. */
static bool take_exit(struct pta_stream *stream, const uint64_t *to)
{
    struct pta_code *code = &stream->decoder->code;
    pta_code_trim(code);
    struct pta_block *first = pta_block_at(code, stream->at.ip), *last = first;
    uint32_t blocks = 0;
    for (; last && !disables(stream, last, to); last = pta_block_after(code, last, true))
        if (pta_block_needs_packet(last) || ++blocks > PTA_MAX_DIRECT_BRANCHES)
            return false;
    const struct pta_block *block = last ? run_direct_blocks(stream, first, blocks) : NULL;
    if (!block)
        return false;
    uint64_t next = block->address + block->size, tsc = stream->walk.clock.tsc;
    pta_flow_run(stream, next, block->instructions, block->branch);
    pta_flow_leave(stream, block->branch, next - block->last_size, pta_block_target(block, true),
                   tsc);
    pta_flow_pause(stream, PTA_FLOW_IN_SYSCALL, tsc);
    return true;
}

static bool take_disable(struct pta_stream *stream, const struct pt_packet_ip *packet)
{
    struct pta_walk *walk = &stream->walk;
    bool has_ip = pta_update_ip(&walk->last_ip, packet);
    return walk->has_fup ? !has_ip && take_interrupt(stream)
                         : take_exit(stream, has_ip ? &walk->last_ip : NULL);
}

static bool is_timing(enum pt_packet_type type)
{
    return type == ppt_pad || type == ppt_tsc || type == ppt_tma || type == ppt_cbr ||
           type == ppt_mtc || type == ppt_cyc;
}

/* Whether the overflow before these packets ends in a way that no erratum affects. */
static bool ends_plainly(const struct pta_stream *stream, struct pt_packet_decoder *packets)
{
    struct pt_packet packet;
    bool disabled = false;
    while (pt_pkt_next(packets, &packet, sizeof packet) > 0) {
        if (packet.type == ppt_fup)
            return !disabled && !(bool)pta_pt_errata(&stream->config).apl12;
        disabled |= packet.type == ppt_mode;
        if (packet.type != ppt_mode && !is_timing(packet.type))
            return packet.type == ppt_tip_pge;
    }
    return false;
}

static bool take_overflow(struct pta_stream *stream, struct pt_packet_decoder *packets)
{
    struct pta_walk *walk = &stream->walk;
    if (walk->has_fup || walk->bit_count || !ends_plainly(stream, packets))
        return false;
    pta_flow_fail(stream, PTA_GAP_OVERFLOW, walk->offset, pt_errstr(pte_overflow));
    stream->at.steps++;
    pta_pt_clock_forget_rate(&walk->clock);
    walk->last_ip = walk->returns.count = 0;
    walk->overflowed = true;
    walk->fup_tsc = walk->clock.tsc;
    return true;
}

static bool take_enable(struct pta_stream *stream, const struct pt_packet_ip *packet, uint64_t tsc)
{
    struct pta_walk *walk = &stream->walk;
    walk->overflowed = false;
    return stream->at.flow != PTA_FLOW_RUNNING && pta_update_ip(&walk->last_ip, packet) &&
           pta_flow_start(stream, walk->last_ip, tsc);
}

static bool take_packet(struct pta_stream *stream, const struct pt_packet *packet)
{
    struct pta_walk *walk = &stream->walk;
    bool running = stream->at.flow == PTA_FLOW_RUNNING;
    bool at_ease = running && !walk->has_fup && !walk->bit_count;
    switch (packet->type) {
    case ppt_tnt_8:
    case ppt_tnt_64:
        walk->bits = packet->payload.tnt.payload;
        walk->bit_count = packet->payload.tnt.bit_size;
        stream->batched |= packet->type == ppt_tnt_64;
        return at_ease && walk->bit_count && use_bits(stream);
    case ppt_tip:
        return running && !walk->has_fup && take_tip(stream, &packet->payload.ip);
    case ppt_fup:
        if (walk->overflowed)
            return take_enable(stream, &packet->payload.ip, walk->fup_tsc);
        walk->has_fup = at_ease && pta_update_ip(&walk->last_ip, &packet->payload.ip);
        walk->fup_ip = walk->last_ip;
        walk->fup_tsc = walk->clock.tsc;
        return walk->has_fup;
    case ppt_tip_pgd:
        return running && !walk->bit_count && take_disable(stream, &packet->payload.ip);
    case ppt_tip_pge:
        return take_enable(stream, &packet->payload.ip, walk->clock.tsc);
    case ppt_mode:
        return !running && (packet->payload.mode.leaf == pt_mol_tsx ||
                            pt_get_exec_mode(&packet->payload.mode.bits.exec) == ptem_64bit);
    default:
        return is_timing(packet->type) && !(packet->type == ppt_cbr && walk->bit_count) &&
               pta_pt_clock_update(&walk->clock, &stream->config, packet, false);
    }
}

PTA_HOT bool hides_overflow(const struct pta_stream *stream)
{
    const uint8_t *next = pta_stream_bytes(stream, stream->walk.offset);
    return next[0] == PTA_OVF_AS_CYC &&
           (stream->walk.offset == stream->held_offset || next[-1] == OVF_FIRST_BYTE) &&
           (bool)pta_pt_errata(&stream->config).skd007;
}

bool pta_walk_packets(struct pta_stream *stream, uint64_t limit)
{
    struct pta_walk *walk = &stream->walk;
    uint64_t first = walk->offset;
    if (first >= limit)
        return true;
    struct pt_packet_decoder *packets = pta_packets_open(
        &stream->config, pta_stream_bytes(stream, first), pta_stream_bytes(stream, limit));
    bool usual = packets, by_graph = !stream->watcher || !stream->watcher->run;
    while (usual && walk->offset < limit) {
        if (by_graph && !walk->bit_count && !walk->has_fup && !hides_overflow(stream)) {
            pta_follow_graph(stream, limit);
            if (walk->bit_count && !(usual = use_bits(stream)))
                break;
        }
        struct pt_packet packet;
        pt_pkt_sync_set(packets, walk->offset - first);
        int size = pt_pkt_next(packets, &packet, sizeof packet);
        if (size == -pte_eos)
            break;
        usual = size > 0 && !hides_overflow(stream) &&
                (packet.type == ppt_ovf ? take_overflow(stream, packets)
                                        : take_packet(stream, &packet));
        if (usual)
            walk->offset += (uint64_t)size;
    }
    pt_pkt_free_decoder(packets);
    return usual;
}
