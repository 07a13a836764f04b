/* Code as the inner loop sees it. A node is a run of instructions, direct jumps followed, up to a
 * call or a branch that needs a packet. Nodes are small and lie in the order in which they first
 * ran, so that even a compiler's hot code fits the CPU's cache.
 *
 * A node is named by a link: its offset in bytes plus its kind, and never 0. The loop thus knows
 * what to do with a node while that is still on its way from memory.
 *
 * Threads: as their code. */
#pragma once

#include "decode/pt/code.h"

enum pta_node_kind {
    PTA_NODE_BRANCH,
    PTA_NODE_RETURN,
    PTA_NODE_CALL,        /* direct; its successors are where it returns to, and the callee */
    PTA_NODE_TAIL,        /* a direct jump to a function */
    PTA_NODE_BRANCH_TAIL, /* a conditional one; or, with row 0, a branch after a long run */
    PTA_NODE_OTHER,       /* for the general engine */
    /* Not the node at that offset, but its first or second successor, which has yet to run. */
    PTA_NODE_UNSEEN,
    PTA_NODE_UNSEEN_TAKEN,
    /* These need a TIP. */
    PTA_NODE_INDIRECT_JUMP,
    PTA_NODE_INDIRECT_CALL,
    PTA_NODE_STUB_CALL, /* a direct call, and the jump of the PLT stub that it leads to */
};

/* A path is one branch or two, the older higher, behind a leading 1. It indexes a BRANCH node's
 * bytes for its instructions, and the node's words for the link at its end. */
#define PTA_PATH_OF_ONE 2U
#define PTA_PATH_OF_TWO 4U
#define PTA_PATHS 8
/* Added to the end of a path of two that stops after its first branch. */
#define PTA_STOPS_EARLY 16U

struct pta_node {
    union {
        struct {
            uint32_t instructions;
            uint32_t row; /* of the function that it calls directly */
        };
        uint8_t path_instructions[PTA_PATHS]; /* BRANCH */
    };
    union {
        uint32_t successors[2]; /* by whether the branch is taken */
        uint64_t owner;         /* INDIRECT_JUMP: as a target's; like none in a stub */
    };
    uint32_t pairs[4]; /* BRANCH: the ends of the paths of two; else 0 */
};

struct pta_node_addresses {
    uint64_t start, successors[2];
};

/* Where a TIP has led. */
struct pta_target {
    uint64_t address; /* a free slot is all 0, and no node goes to it in the plain way */
    uint64_t owner;   /* the same for all parts of one function */
    uint32_t node, row;
    uint32_t last_caller; /* kinds of node up to this one can call it in the plain way */
};

/* Zero is empty. Nodes and targets move when one is added. */
struct pta_graph {
    PTA_ARRAY(struct pta_node) nodes;
    PTA_ARRAY(struct pta_node_addresses) addresses;
    struct pta_map node_at;
    struct pta_target *targets; /* a cache: one may give way to another */
    size_t target_slots, targets_added;
    size_t limit; /* bytes */
};

/* The node that starts at an address. This and the next two give 0 if code is missing or memory is
 * short, and then remember nothing. */
uint32_t pta_graph_node(struct pta_graph *graph, struct pta_code *code, uint64_t address);
/* The node that an unseen link stands for; none that would close a loop which needs no packet. */
uint32_t pta_graph_link(struct pta_graph *graph, struct pta_code *code, uint32_t unseen);
/* After that, lets the loop take the same way and then `taken` in one step. */
void pta_graph_pair(struct pta_graph *graph, struct pta_code *code, uint32_t unseen, bool taken);
/* Puts a target in its home slot. */
bool pta_graph_fetch_target(struct pta_graph *graph, struct pta_code *code, uint64_t address);
/* Makes the first room for targets; false if memory is short. */
bool pta_graph_prepare(struct pta_graph *graph);
bool pta_graph_is_full(const struct pta_graph *graph);
void pta_graph_clear(struct pta_graph *graph);

static inline enum pta_node_kind pta_node_kind(uint64_t link)
{
    return link % PTA_STOPS_EARLY;
}

static inline bool pta_node_is_unseen(uint64_t link)
{
    return (pta_node_kind(link) | 1) == PTA_NODE_UNSEEN_TAKEN;
}

static inline uint64_t pta_node_address(const struct pta_graph *graph, uint32_t link)
{
    const struct pta_node_addresses *of = &graph->addresses.items[link / sizeof(struct pta_node)];
    return pta_node_is_unseen(link) ? of->successors[link & 1] : of->start;
}

static inline uint32_t pta_target_mask(const struct pta_graph *graph)
{
    return (uint32_t)((graph->target_slots - 1) * sizeof(struct pta_target));
}

/* The offset in bytes of a target's slot. */
static inline uint32_t pta_target_home(uint64_t address, uint32_t mask)
{
    return (uint32_t)(address * 0x6a09e667 >> 22) & mask;
}
