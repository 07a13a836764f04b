#include "decode/pt/edges.h"

#include <string.h>

#include "decode/pt/blocks.h"

#define FIRST_SLOTS 1024
#ifndef MAX_TABLE_SIZE
#define MAX_TABLE_SIZE (2 * PTA_MIB)
#endif
/* An edge lies in its home slot or in another of the same aligned group. */
#define GROUP 4
#define CACHE_LINE 64
#define MAX_EDGE_INSTRUCTIONS 60000

/* An edge in the making. */
struct draft {
    struct pta_code *code;
    struct pta_edge edge;
    struct pta_block *block; /* the next to run; NULL after a return */
    uint64_t start, target;
    uint32_t symbol;
    bool hidden_call; /* the call has yet to reach its function */
    bool cut_short;   /* by code that may yet be mapped, or by lack of memory */
};

static bool fits_offset(uint64_t address, uint64_t start, int32_t *offset)
{
    *offset = (int32_t)(address - start);
    return start + (uint64_t)(int64_t)*offset == address;
}

/* False if the edge has no room for the move. */
static bool add_move(struct draft *draft, const struct pta_move *move, bool early)
{
    struct pta_edge *edge = &draft->edge;
    if (move->kind == PTA_MOVE_NONE)
        return true;
    bool first = !(edge->effects & (PTA_EDGE_CALL | PTA_EDGE_TAIL));
    if (move->place.saves_context)
        return false;
    if (move->kind == PTA_MOVE_TAIL && (first || draft->hidden_call)) {
        edge->effects |= first ? PTA_EDGE_TAIL : 0;
        draft->hidden_call = false;
    } else if (move->kind == PTA_MOVE_CALL && first && !(move->flags & PTA_CALL_LOCAL) &&
               fits_offset(move->return_address, draft->start, &edge->return_offset)) {
        edge->effects |= PTA_EDGE_CALL;
        draft->hidden_call = move->flags & PTA_CALL_HIDDEN;
    } else {
        return false;
    }
    edge->row = move->place.row;
    edge->effects = (uint8_t)((edge->effects & ~PTA_EDGE_EARLY) | (early ? PTA_EDGE_EARLY : 0));
    return true;
}

/* Takes the oldest branch off a TNT's symbol, where the highest bit marks the start. */
static bool take_bit(uint32_t *symbol)
{
    uint32_t oldest = 1U << (30 - __builtin_clz(*symbol));
    bool taken = *symbol & oldest;
    *symbol = oldest == 2 ? 0 : (*symbol & (oldest - 1)) | oldest;
    return taken;
}

/* Where the block leads, and what is then left of the packet; false if the packet can't say. */
static bool take_branch(struct draft *draft, struct pta_block **next, uint32_t *rest)
{
    struct pta_block *block = draft->block;
    bool tip = draft->symbol == PTA_TIP_SYMBOL;
    if (!pta_block_needs_packet(block)) {
        /* An edge counts call instructions by its calls, which one that reads the IP is not. */
        if (block->branch == PTA_BRANCH_CALL && !block->displacement)
            return false;
        if (block->leads_to_packet || pta_block_find_packet(draft->code, block))
            *next = block->successors[true];
    } else if (!tip && block->branch == PTA_BRANCH_CONDITIONAL) {
        *next = pta_block_after(draft->code, block, take_bit(rest));
    } else if (!tip) {
        return block->branch == PTA_BRANCH_RETURN && take_bit(rest);
    } else if (block->branch >= PTA_BRANCH_INDIRECT_JUMP && block->branch <= PTA_BRANCH_RETURN) {
        *next = pta_block_at(draft->code, draft->target);
        *rest = 0;
    } else {
        return false;
    }
    draft->cut_short = !*next;
    return *next;
}

/* False if the edge ends before its next block. */
static bool add_block(struct draft *draft)
{
    struct pta_block *block = draft->block, *next = NULL;
    uint32_t rest = draft->edge.rest;
    if (!take_branch(draft, &next, &rest))
        return false;
    bool calls = block->branch == PTA_BRANCH_CALL || block->branch == PTA_BRANCH_INDIRECT_CALL;
    if (block->branch == PTA_BRANCH_RETURN) {
        draft->edge.effects |= PTA_EDGE_RETURN;
        next = NULL;
    } else if (calls || next->place != block->place) {
        struct pta_move move;
        pta_move_between(block->place, next->place, block->branch, block->address + block->size,
                         next->address, &move);
        if (!add_move(draft, &move, rest == draft->symbol))
            return false;
    }
    draft->edge.instructions = (uint16_t)(draft->edge.instructions + block->instructions);
    draft->edge.rest = rest;
    draft->block = next;
    return true;
}

/* False if the edge must not be kept. */
static bool build(struct pta_code *code, uint64_t address, uint32_t symbol, uint64_t target,
                  struct pta_edge *edge)
{
    bool tip = symbol == PTA_TIP_SYMBOL;
    pta_code_trim(code);
    struct draft draft = {
        .code = code,
        .edge = { .key = address, .symbol = (uint8_t)symbol, .rest = symbol },
        /* The inner loop doesn't sign-extend a target. */
        .block = target >> 47 ? NULL : pta_block_at(code, address),
        .start = address,
        .target = target,
        .symbol = symbol,
    };
    draft.cut_short = !draft.block;
    while (draft.block && draft.edge.rest && draft.edge.instructions < MAX_EDGE_INSTRUCTIONS &&
           add_block(&draft))
        continue;
    uint64_t end = draft.block ? draft.block->address : 0;
    *edge = draft.edge;
    edge->address = tip ? target : end;
    edge->effects |= edge->rest == symbol ? PTA_EDGE_IDLE : 0;
    if (!(edge->effects & ~PTA_EDGE_IDLE) && edge->rest)
        edge->effects = PTA_EDGE_UNUSUAL;
    if (draft.hidden_call || (tip && edge->rest && !fits_offset(end, address, &edge->detour)))
        edge->effects = PTA_EDGE_UNUSUAL;
    return !draft.cut_short;
}

static size_t home_at(const struct pta_edges *edges, uint64_t address, uint32_t symbol,
                      uint64_t target)
{
    uint64_t input = symbol == PTA_TIP_SYMBOL ? target : symbol;
    return pta_edge_home(address, input, pta_edges_home_mask(edges)) / PTA_EDGE_WORDS;
}

static size_t home_of(const struct pta_edges *edges, const struct pta_edge *edge)
{
    return home_at(edges, edge->key, edge->symbol, edge->address);
}

/* A free slot of the group, or else one to give up. */
static struct pta_edge *vacancy(struct pta_edges *edges, size_t home)
{
    for (size_t i = 0; i < GROUP; i++)
        if (!edges->slots[home ^ i].symbol)
            return &edges->slots[home ^ i];
    return &edges->slots[home ^ (1 + edges->added % (GROUP - 1))];
}

static bool resize(struct pta_edges *edges, size_t slots)
{
    struct pta_edges old = *edges;
    char *allocation = calloc(1, slots * sizeof *edges->slots + CACHE_LINE);
    edges->added = 0;
    if (!allocation)
        return false;
    edges->allocation = allocation;
    edges->slots = (void *)(allocation + -(uintptr_t)allocation % CACHE_LINE);
    edges->count = slots;
    /* Those at home are the ones in use: they go first, so that they stay at home. */
    for (int pass = 0; pass < 2 && old.slots && slots > old.count; pass++)
        for (size_t i = 0; i < old.count; i++)
            if (old.slots[i].symbol && (home_of(&old, &old.slots[i]) != i) == pass)
                *vacancy(edges, home_of(edges, &old.slots[i])) = old.slots[i];
    free(old.allocation);
    return true;
}

bool pta_edges_init(struct pta_edges *edges)
{
    *edges = (struct pta_edges){ 0 };
    return resize(edges, FIRST_SLOTS);
}

void pta_edges_clear(struct pta_edges *edges)
{
    if (edges->count == FIRST_SLOTS || !resize(edges, FIRST_SLOTS))
        memset(edges->slots, 0, edges->count * sizeof *edges->slots);
    edges->added = 0;
}

void pta_edges_free(struct pta_edges *edges)
{
    free(edges->allocation);
}

static bool bring_home(struct pta_edges *edges, size_t home, struct pta_edge *slot,
                       struct pta_edge edge)
{
    *slot = edges->slots[home];
    edges->slots[home] = edge;
    return true;
}

bool pta_edges_fetch(struct pta_edges *edges, struct pta_code *code, uint64_t address,
                     uint32_t symbol, uint64_t target)
{
    size_t home = home_at(edges, address, symbol, target);
    for (size_t i = 0; i < GROUP; i++) {
        struct pta_edge *slot = &edges->slots[home ^ i];
        if (pta_edge_is(slot, address, symbol, target, symbol == PTA_TIP_SYMBOL))
            return bring_home(edges, home, slot, *slot);
    }
    struct pta_edge edge;
    if (!build(code, address, symbol, target, &edge))
        return false;
    size_t slots = edges->count;
    if (++edges->added > slots / 4 &&
        2 * slots * sizeof *edges->slots <= pta_min(edges->limit, MAX_TABLE_SIZE))
        resize(edges, 2 * slots);
    home = home_of(edges, &edge);
    return bring_home(edges, home, vacancy(edges, home), edge);
}
