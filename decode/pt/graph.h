/* Code as the inner loop sees it. A node is a run of instructions, direct jumps followed, up to a
 * call or a branch that needs a packet. Nodes are small and lie in the order in which they were
 * found, so that even a compiler's hot code fits the CPU's cache.
 *
 * Threads: as their code. */
#pragma once

#include "decode/pt/code.h"

enum pta_node_kind {
    PTA_NODE_BRANCH,
    PTA_NODE_RETURN,
    PTA_NODE_CALL,        /* direct; its successors are where it returns to, and the callee */
    PTA_NODE_TAIL,        /* a direct jump to a function */
    PTA_NODE_BRANCH_TAIL, /* a conditional one */
    PTA_NODE_OTHER,       /* for the general engine */
    PTA_NODE_NEW,         /* not decoded yet */
    /* These need a TIP. */
    PTA_NODE_INDIRECT_JUMP,
    PTA_NODE_INDIRECT_CALL,
    PTA_NODE_STUB_CALL, /* a direct call, and the jump of the PLT stub that it leads to */
};

/* Nodes are named by their offset in bytes, which is never 0. */
struct pta_node {
    union {
        uint32_t successors[2]; /* by whether the branch is taken */
        uint64_t owner;         /* INDIRECT_JUMP: as a target's; like none in a stub */
    };
    uint32_t row; /* of the function that it calls directly */
    uint16_t instructions, kind;
};

/* Where a TIP has led. */
struct pta_target {
    uint64_t address; /* a free slot is all 0, and no node goes to it in the plain way */
    uint64_t owner;   /* the same for all parts of one function */
    uint32_t node, row;
    uint16_t last_caller; /* kinds of node up to this one can call it in the plain way */
};

/* Zero is empty. Nodes and targets move when one is added. */
struct pta_graph {
    PTA_ARRAY(struct pta_node) nodes;
    PTA_ARRAY(uint64_t) addresses; /* where each node starts */
    struct pta_map node_at;
    struct pta_target *targets; /* a cache: one may give way to another */
    size_t target_slots, targets_added;
    size_t limit; /* bytes */
};

/* The node that starts at an address, added if new; 0 if memory is short. */
uint32_t pta_graph_node(struct pta_graph *graph, uint64_t address);
/* Both are false if code is missing or memory is short, and then remember nothing. */
bool pta_graph_decode_node(struct pta_graph *graph, struct pta_code *code, uint32_t node);
/* Puts a target in its home slot. */
bool pta_graph_fetch_target(struct pta_graph *graph, struct pta_code *code, uint64_t address);
/* Makes the first room for targets; false if memory is short. */
bool pta_graph_prepare(struct pta_graph *graph);
bool pta_graph_is_full(const struct pta_graph *graph);
void pta_graph_clear(struct pta_graph *graph);

static inline struct pta_node *pta_node_of(const struct pta_graph *graph, uint32_t node)
{
    return &graph->nodes.items[node / sizeof(struct pta_node)];
}

static inline uint64_t pta_node_address(const struct pta_graph *graph, uint32_t node)
{
    return graph->addresses.items[node / sizeof(struct pta_node)];
}

static inline uint32_t pta_target_home(uint64_t address, uint32_t mask)
{
    return (uint32_t)(address * UINT64_C(0x9e3779b97f4a7c15) >> 40) & mask;
}
