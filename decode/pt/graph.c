#include "decode/pt/graph.h"

#include "decode/pt/blocks.h"

#define MAX_RUN_INSTRUCTIONS 30000      /* two runs fit a node's count */
#define MAX_GRAPH_SIZE (1024 * PTA_MIB) /* keeps offsets within 32 bits */
#define FIRST_SLOTS 256
/* A target lies in its home slot or in another of the same aligned group. */
#define GROUP 4
/* Slots for each target. Two that share a home and take turns are slow. */
#define SPARSENESS 8

uint32_t pta_graph_node(struct pta_graph *graph, uint64_t address)
{
    uint32_t node = (uint32_t)pta_map_get(&graph->node_at, address);
    if (node)
        return node;
    size_t index = pta_max(graph->nodes.count, 1);
    node = (uint32_t)(index * sizeof(struct pta_node));
    if (!pta_array_reserve(&graph->nodes, index + 1) ||
        !pta_array_reserve(&graph->addresses, index + 1) ||
        !pta_map_put(&graph->node_at, address, node))
        return 0;
    graph->nodes.items[index] = (struct pta_node){ .kind = PTA_NODE_NEW };
    graph->addresses.items[index] = address;
    graph->nodes.count = graph->addresses.count = index + 1;
    return node;
}

static void move_of(const struct pta_block *block, const struct pta_place *place, uint64_t to,
                    struct pta_move *move)
{
    pta_move_between(block->place, place, block->branch, block->address + block->size, to, move);
}

/* Follows the direct jumps that mean nothing to the call stack, and counts the instructions up to
 * the end of the block that it gives. NULL if code is missing, or if no packet is ever needed. */
static struct pta_block *run_from(struct pta_code *code, uint64_t address, uint32_t *instructions)
{
    struct pta_block *block = pta_block_at(code, address);
    if (!block || !pta_block_find_packet(code, block))
        return NULL;
    for (;; block = block->successors[true]) {
        *instructions += block->instructions;
        if (block->branch > PTA_BRANCH_JUMP || *instructions > MAX_RUN_INSTRUCTIONS)
            return block;
        struct pta_move move;
        move_of(block, block->successors[true]->place, block->successors[true]->address, &move);
        if (move.kind != PTA_MOVE_NONE)
            return block;
    }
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

static bool describe_direct(struct pta_graph *graph, struct pta_code *code,
                            const struct pta_block *block, struct pta_node *node)
{
    uint64_t to = pta_block_target(block, true);
    const struct pta_place *place =
        pta_place_holds(block->place, to) ? block->place : pta_code_known_place(code, to);
    if (!place)
        return false;
    struct pta_move move;
    move_of(block, place, to, &move);
    node->kind = (uint16_t)kind_of_direct(block, &move);
    node->row = place->row;
    if (node->kind != PTA_NODE_STUB_CALL)
        return (node->successors[true] = pta_graph_node(graph, to));
    uint32_t instructions = node->instructions;
    const struct pta_block *stub = run_from(code, to, &instructions);
    node->instructions = (uint16_t)instructions;
    if (stub && (stub->branch != PTA_BRANCH_INDIRECT_JUMP || !stub->place->hidden))
        node->kind = PTA_NODE_OTHER;
    return stub;
}

bool pta_graph_decode_node(struct pta_graph *graph, struct pta_code *code, uint32_t node)
{
    uint32_t instructions = 0;
    const struct pta_block *block = run_from(code, pta_node_address(graph, node), &instructions);
    if (!block)
        return false;
    struct pta_node fresh = { .instructions = (uint16_t)instructions, .kind = PTA_NODE_OTHER };
    if (block->branch <= PTA_BRANCH_CONDITIONAL && !describe_direct(graph, code, block, &fresh))
        return false;
    if (block->branch == PTA_BRANCH_RETURN) {
        fresh.kind = PTA_NODE_RETURN;
    } else if (block->branch == PTA_BRANCH_INDIRECT_JUMP) {
        fresh.kind = PTA_NODE_INDIRECT_JUMP;
        fresh.owner = block->place->hidden ? PTA_UNKNOWN_ADDRESS : owner_of(block->place);
    } else if (block->branch >= PTA_BRANCH_CALL && block->branch <= PTA_BRANCH_INDIRECT_CALL) {
        fresh.kind =
            block->branch == PTA_BRANCH_INDIRECT_CALL ? PTA_NODE_INDIRECT_CALL : fresh.kind;
        if (!(fresh.successors[false] = pta_graph_node(graph, pta_block_target(block, false))))
            return false;
    }
    *pta_node_of(graph, node) = fresh;
    return true;
}

static size_t home_of(const struct pta_graph *graph, uint64_t address)
{
    return pta_target_home(address, (uint32_t)graph->target_slots - 1);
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
    uint32_t node = place ? pta_graph_node(graph, address) : 0;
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
    size_t size = graph->nodes.capacity * (sizeof(struct pta_node) + sizeof(uint64_t)) +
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
