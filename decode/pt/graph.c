#include "decode/pt/graph.h"

#include <string.h>

#include "decode/pt/blocks.h"

#define MAX_RUN_BLOCKS 256
#define MAX_GRAPH_SIZE (1024 * PTA_MIB) /* keeps offsets within 32 bits */
#define FIRST_SLOTS 256
/* A target lies in its home slot or in another of the same aligned group. */
#define GROUP 4
/* Slots for each target. Two that share a home and take turns are slow. */
#define SPARSENESS 8

/* What a direct branch means if it is taken; false if there is no code at its target. */
static bool move_of(struct pta_code *code, const struct pta_block *block, struct pta_move *move)
{
    uint64_t to = pta_block_target(block, true);
    const struct pta_place *place =
        pta_place_holds(block->place, to) ? block->place : pta_code_known_place(code, to);
    if (place)
        pta_move_between(block->place, place, block->branch, block->address + block->size, to,
                         move);
    return place;
}

/* Follows the direct jumps that mean nothing to the call stack, and counts the instructions up to
 * the end of the block that it gives. False if code is missing. */
static bool run_from(struct pta_code *code, uint64_t address, struct pta_block *block,
                     uint32_t *instructions)
{
    for (unsigned blocks = 1; pta_block_decode(code, address, block); blocks++) {
        *instructions += block->instructions;
        if (block->branch > PTA_BRANCH_JUMP || blocks == MAX_RUN_BLOCKS)
            return true;
        struct pta_move move;
        if (!move_of(code, block, &move))
            return false;
        if (move.kind != PTA_MOVE_NONE)
            return true;
        address = move.address;
    }
    return false;
}

static uint64_t owner_of(const struct pta_place *place)
{
    return place->entry ? place->entry : place->start;
}

static enum pta_node_kind kind_of_direct(const struct pta_block *block, const struct pta_move *move)
{
    bool conditional = block->branch == PTA_BRANCH_CONDITIONAL;
    if (conditional && move->kind == PTA_MOVE_NONE)
        return PTA_NODE_BRANCH;
    if (move->flags == PTA_CALL_HIDDEN)
        return PTA_NODE_STUB_CALL;
    if (move->place.saves_context || move->flags)
        return PTA_NODE_OTHER;
    if (move->kind == PTA_MOVE_TAIL)
        return conditional ? PTA_NODE_BRANCH_TAIL : PTA_NODE_TAIL;
    return move->kind == PTA_MOVE_CALL ? PTA_NODE_CALL : PTA_NODE_OTHER;
}

static bool describe_direct(struct pta_code *code, const struct pta_block *block,
                            struct pta_node *node, enum pta_node_kind *kind)
{
    struct pta_move move;
    if (!move_of(code, block, &move))
        return false;
    *kind = kind_of_direct(block, &move);
    node->row = *kind == PTA_NODE_BRANCH ? 0 : move.place.row;
    if (*kind == PTA_NODE_BRANCH && node->instructions > UINT8_MAX)
        *kind = PTA_NODE_BRANCH_TAIL;
    if (*kind != PTA_NODE_STUB_CALL)
        return true;
    struct pta_block stub;
    if (!run_from(code, move.address, &stub, &node->instructions))
        return false;
    if (stub.branch != PTA_BRANCH_INDIRECT_JUMP || !stub.place->hidden)
        *kind = PTA_NODE_OTHER;
    return true;
}

static bool describe(struct pta_code *code, const struct pta_block *block, struct pta_node *node,
                     enum pta_node_kind *kind)
{
    if (block->branch <= PTA_BRANCH_CONDITIONAL)
        return describe_direct(code, block, node, kind);
    if (block->branch == PTA_BRANCH_INDIRECT_JUMP)
        node->owner = block->place->hidden ? PTA_UNKNOWN_ADDRESS : owner_of(block->place);
    *kind = block->branch == PTA_BRANCH_INDIRECT_JUMP   ? PTA_NODE_INDIRECT_JUMP
            : block->branch == PTA_BRANCH_INDIRECT_CALL ? PTA_NODE_INDIRECT_CALL
            : block->branch == PTA_BRANCH_RETURN        ? PTA_NODE_RETURN
                                                        : PTA_NODE_OTHER;
    return true;
}

/* No node may straddle two cache lines. */
static bool reserve_node(struct pta_graph *graph, size_t index)
{
    if (index < graph->nodes.capacity)
        return true;
    size_t capacity = index + index / 2 + FIRST_SLOTS;
    struct pta_node *nodes = aligned_alloc(sizeof *nodes, capacity * sizeof *nodes);
    if (!nodes)
        return false;
    if (graph->nodes.count)
        memcpy(nodes, graph->nodes.items, graph->nodes.count * sizeof *nodes);
    free(graph->nodes.items);
    graph->nodes.items = nodes;
    graph->nodes.capacity = capacity;
    return true;
}

uint32_t pta_graph_node(struct pta_graph *graph, struct pta_code *code, uint64_t address)
{
    uint32_t link = (uint32_t)pta_map_get(&graph->node_at, address);
    if (link)
        return link;
    size_t index = pta_max(graph->nodes.count, 1);
    link = (uint32_t)(index * sizeof(struct pta_node));
    struct pta_node node = { .successors = { link + PTA_NODE_UNSEEN,
                                             link + PTA_NODE_UNSEEN_TAKEN } };
    struct pta_block block;
    enum pta_node_kind kind;
    if (!run_from(code, address, &block, &node.instructions) ||
        !describe(code, &block, &node, &kind) || !reserve_node(graph, index) ||
        !pta_array_reserve(&graph->addresses, index + 1) ||
        !pta_map_put(&graph->node_at, address, link + kind))
        return 0;
    if (kind == PTA_NODE_BRANCH) {
        memset(node.path_instructions, (int)node.instructions, PTA_PATHS);
        for (size_t i = 0; i < PTA_COUNT(node.pairs); i++)
            node.pairs[i] = node.successors[i / 2] + PTA_STOPS_EARLY;
    }
    graph->nodes.items[index] = node;
    graph->addresses.items[index] = (struct pta_node_addresses){
        address, { pta_block_target(&block, false), pta_block_target(&block, true) }
    };
    graph->nodes.count = graph->addresses.count = index + 1;
    return link + kind;
}

static struct pta_node *node_of(const struct pta_graph *graph, uint32_t link)
{
    return &graph->nodes.items[link / sizeof(struct pta_node)];
}

/* Whether direct calls and tail calls lead from a link to an unseen one, or on for too long. */
static bool leads_back(const struct pta_graph *graph, uint32_t link, uint32_t unseen)
{
    for (unsigned i = 0; i < PTA_MAX_DIRECT_BRANCHES; i++) {
        if (pta_node_kind(link) != PTA_NODE_CALL && pta_node_kind(link) != PTA_NODE_TAIL)
            return link == unseen;
        link = node_of(graph, link)->successors[true];
    }
    return true;
}

uint32_t pta_graph_link(struct pta_graph *graph, struct pta_code *code, uint32_t unseen)
{
    uint32_t link = node_of(graph, unseen)->successors[unseen & 1];
    if (link != unseen)
        return link;
    link = pta_graph_node(graph, code, pta_node_address(graph, unseen));
    if (!link || leads_back(graph, link, unseen))
        return 0;
    return node_of(graph, unseen)->successors[unseen & 1] = link;
}

void pta_graph_pair(struct pta_graph *graph, struct pta_code *code, uint32_t unseen, bool taken)
{
    const struct pta_node first = *node_of(graph, unseen);
    if (!first.pairs[0])
        return;
    uint32_t middle = first.successors[unseen & 1], end = middle + PTA_STOPS_EARLY;
    unsigned instructions = first.path_instructions[PTA_PATH_OF_ONE];
    unsigned both = instructions + node_of(graph, middle)->path_instructions[PTA_PATH_OF_ONE];
    if (pta_node_kind(middle) == PTA_NODE_BRANCH && both <= UINT8_MAX) {
        if (!(end = pta_graph_link(graph, code, middle + PTA_NODE_UNSEEN + taken)))
            return;
        instructions = both;
    }
    unsigned pair = (unseen & 1) * 2 + taken;
    node_of(graph, unseen)->pairs[pair] = end;
    node_of(graph, unseen)->path_instructions[PTA_PATH_OF_TWO + pair] = (uint8_t)instructions;
}

static size_t home_of(const struct pta_graph *graph, uint64_t address)
{
    return pta_target_home(address, pta_target_mask(graph)) / sizeof(struct pta_target);
}

/* Whatever had the home slot moves to `slot`. */
static void bring_home(struct pta_graph *graph, struct pta_target target, size_t slot)
{
    size_t home = home_of(graph, target.address);
    graph->targets[slot] = graph->targets[home];
    graph->targets[home] = target;
}

static void add_target(struct pta_graph *graph, struct pta_target target)
{
    size_t home = home_of(graph, target.address), way = 0;
    while (way < GROUP && graph->targets[home ^ way].node)
        way++;
    bring_home(graph, target, home ^ (way < GROUP ? way : 1 + graph->targets_added % (GROUP - 1)));
}

static bool resize_targets(struct pta_graph *graph, size_t slots)
{
    struct pta_target *old = graph->targets, *targets = calloc(slots, sizeof *targets);
    size_t old_slots = old ? graph->target_slots : 0;
    if (!targets)
        return false;

    graph->targets = targets;
    graph->target_slots = slots;
    for (size_t i = 0; i < old_slots; i++)
        if (old[i].node)
            add_target(graph, old[i]);
    free(old);
    return true;
}

bool pta_graph_fetch_target(struct pta_graph *graph, struct pta_code *code, uint64_t address)
{
    for (size_t home = home_of(graph, address), way = 0; way < GROUP; way++) {
        const struct pta_target *known = &graph->targets[home ^ way];
        if (known->node && known->address == address) {
            bring_home(graph, *known, home ^ way);
            return true;
        }
    }
    /* The inner loop doesn't sign-extend an address. */
    const struct pta_place *place = address >> 47 ? NULL : pta_code_known_place(code, address);
    uint32_t node = place ? pta_graph_node(graph, code, address) : 0;
    if (!node)
        return false;
    struct pta_target target = { address, owner_of(place), node, place->row, PTA_NODE_OTHER };
    if (!place->hidden && !place->saves_context)
        target.last_caller = address == place->entry ? PTA_NODE_STUB_CALL : PTA_NODE_INDIRECT_CALL;
    size_t slots = graph->target_slots;
    if (++graph->targets_added > slots / SPARSENESS && 8 * slots * sizeof target <= graph->limit)
        resize_targets(graph, 2 * slots);
    add_target(graph, target);
    return true;
}

bool pta_graph_prepare(struct pta_graph *graph)
{
    return graph->targets || resize_targets(graph, FIRST_SLOTS);
}

bool pta_graph_is_full(const struct pta_graph *graph)
{
    size_t size =
        graph->nodes.capacity * (sizeof(struct pta_node) + sizeof(struct pta_node_addresses)) +
        graph->node_at.capacity * sizeof(struct pta_map_slot) +
        graph->target_slots * sizeof(struct pta_target);
    return graph->nodes.count > FIRST_SLOTS && size > pta_min(graph->limit, MAX_GRAPH_SIZE);
}

void pta_graph_clear(struct pta_graph *graph)
{
    free(graph->nodes.items);
    free(graph->addresses.items);
    free(graph->targets);
    pta_map_free(&graph->node_at);
    *graph = (struct pta_graph){ .limit = graph->limit };
}
