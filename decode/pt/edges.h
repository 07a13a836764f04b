/* The remembered effect of one packet at one address: where it leads, how many instructions it
 * runs, and at most one call and one return. A packet that does more takes several edges.
 *
 * Threads: as their code. */
#pragma once

#include "decode/pt/code.h"

enum pta_edge_effect {
    PTA_EDGE_CALL = 1,
    PTA_EDGE_TAIL = 2,
    PTA_EDGE_RETURN = 4,   /* ends the edge */
    PTA_EDGE_EARLY = 8,    /* the call comes before the packet's first branch, so at the old time */
    PTA_EDGE_IDLE = 16,    /* no branch of the packet is used, so the time stays */
    PTA_EDGE_UNUSUAL = 32, /* none of this holds: go block by block */
};

/* In place of a short TNT's byte, which is even. */
#define PTA_TIP_SYMBOL 1

struct pta_edge {
    uint64_t key;          /* where it starts */
    uint64_t address;      /* TNT: where it leads; TIP: the packet's target */
    int32_t return_offset; /* of the call, from its start */
    uint32_t row;
    uint16_t instructions;
    uint8_t effects;
    uint8_t symbol; /* the TNT's byte, or PTA_TIP_SYMBOL */
    union {
        uint32_t rest;  /* TNT: the byte for the branches that are left, or 0 */
        int32_t detour; /* TIP, if IDLE: where it leads, from its start */
    };
};

/* A cache: an edge may give way to another, and is then built again. */
struct pta_edges {
    struct pta_edge *slots; /* they move when an edge is added */
    size_t count;
    size_t limit; /* bytes */
    size_t added; /* since it last grew */
    void *allocation;
};

bool pta_edges_init(struct pta_edges *edges);
void pta_edges_clear(struct pta_edges *edges);
void pta_edges_free(struct pta_edges *edges);
/* Puts an edge in its home slot; false if it can't be built for now. `target` is 0 for a TNT. */
bool pta_edges_fetch(struct pta_edges *edges, struct pta_code *code, uint64_t address,
                     uint32_t symbol, uint64_t target);

/* Homes are in words rather than slots, which x86 addressing scales at no cost. */
#define PTA_EDGE_WORDS (sizeof(struct pta_edge) / sizeof(uint64_t))

static inline uint32_t pta_edges_home_mask(const struct pta_edges *edges)
{
    return (uint32_t)((edges->count - 1) * PTA_EDGE_WORDS);
}

PTA_HOT bool pta_edge_is(const struct pta_edge *edge, uint64_t address, uint32_t symbol,
                         uint64_t target, bool tip)
{
    return PTA_LIKELY(edge->key == address) && PTA_LIKELY(edge->symbol == (uint8_t)symbol) &&
           (!tip || PTA_LIKELY(edge->address == target));
}

/* `input` is a TNT's byte or a TIP's target. */
static inline uint32_t pta_edge_home(uint64_t address, uint64_t input, uint32_t mask)
{
    return ((uint32_t)address + (uint32_t)input * UINT32_C(0x9e3779b4)) & mask;
}
