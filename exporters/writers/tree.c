#include "exporters/writers/tree.h"

#include <errno.h>
#include <string.h>

#include "decode/base/util.h"
#include "exporters/writers/rows.h"

#define FRAMES_PER_SLICE 32768

enum pta_weight pta_weight_of(const struct pta_origin *origin)
{
    if (origin->has_samples || !origin->has_calls)
        return PTA_WEIGHT_CPU;
    return pta_figure_is_recorded(origin, PTA_FIGURE_SELF) ? PTA_WEIGHT_TIME : PTA_WEIGHT_CALLS;
}

static bool plant(struct pta_tree *tree)
{
    struct pta_node *root = tree->nodes.count ? NULL : pta_array_push(&tree->nodes);
    if (root)
        *root = (struct pta_node){ 0 };
    return tree->nodes.count;
}

uint32_t pta_tree_child(struct pta_tree *tree, uint32_t parent, uint32_t function)
{
    uint64_t key = (uint64_t)parent << 32 | function, child = pta_map_get(&tree->children, key);
    if (child)
        return (uint32_t)child;
    if (!plant(tree) || !pta_array_reserve(&tree->nodes, tree->nodes.count + 1) ||
        !pta_map_put(&tree->children, key, tree->nodes.count))
        return 0;
    tree->nodes.items[tree->nodes.count] = (struct pta_node){
        .function = function, .depth = tree->nodes.items[parent].depth + 1, .parent = parent
    };
    return (uint32_t)tree->nodes.count++;
}

struct naming {
    const struct pta_node *nodes;
    const struct pta_catalog *catalog;
};

static int by_name(const void *left, const void *right, void *context)
{
    const struct naming *naming = context;
    uint32_t a = *(const uint32_t *)left, b = *(const uint32_t *)right;
    int order = strcmp(pta_catalog_function_name(naming->catalog, naming->nodes[a].function),
                       pta_catalog_function_name(naming->catalog, naming->nodes[b].function));
    return order ? order : pta_compare(a, b);
}

/* `order` has room for all the children. */
static void sort_children(struct pta_node *nodes, uint32_t parent, uint32_t *order,
                          const struct pta_catalog *catalog)
{
    size_t count = 0;
    for (uint32_t child = nodes[parent].first_child; child; child = nodes[child].next_sibling)
        order[count++] = child;
    if (count < 2)
        return;
    qsort_r(order, count, sizeof *order, by_name, &(struct naming){ nodes, catalog });
    nodes[parent].first_child = order[0];
    for (size_t i = 0; i < count; i++)
        nodes[order[i]].next_sibling = i + 1 < count ? order[i + 1] : 0;
}

static int link_nodes(struct pta_tree *tree, const struct pta_catalog *catalog)
{
    pta_map_free(&tree->children);
    struct pta_node *nodes = tree->nodes.items;
    uint32_t *order = calloc(tree->nodes.count, sizeof *order);
    if (!order)
        return -ENOMEM;
    /* Children come after their parents, so going backwards finds each node complete. */
    for (uint32_t node = (uint32_t)tree->nodes.count; node-- > 0;) {
        nodes[node].total += nodes[node].self;
        sort_children(nodes, node, order, catalog);
        if (!node)
            break;
        struct pta_node *parent = &nodes[nodes[node].parent];
        parent->total += nodes[node].total;
        nodes[node].next_sibling = parent->first_child;
        parent->first_child = node;
    }
    free(order);
    tree->is_built = true;
    return 0;
}

int pta_tree_build(struct pta_tree *tree, const struct pta_report *report)
{
    if (tree->is_built)
        return 0;
    if (!plant(tree))
        return -ENOMEM;
    bool by_count = pta_weight_of(&report->origin) == PTA_WEIGHT_CALLS;
    for (size_t frames = 0; tree->lines_read < pta_report_stack_count(report); tree->lines_read++) {
        if (frames > FRAMES_PER_SLICE)
            return 1;
        struct pta_stack stack = pta_report_stack(report, tree->lines_read);
        uint32_t node = 0;
        for (uint32_t i = 0; i < stack.depth; i++, frames++) {
            node = pta_tree_child(tree, node,
                                  pta_catalog_frame(report->catalog, stack.frames[i])->function);
            if (!node)
                return -ENOMEM;
        }
        tree->nodes.items[node].self += by_count ? stack.samples : stack.cpu_ns;
    }
    return link_nodes(tree, report->catalog);
}

uint32_t pta_tree_next(const struct pta_tree *tree, uint32_t node, bool descend)
{
    const struct pta_node *nodes = tree->nodes.items;
    if (descend && nodes[node].first_child)
        return nodes[node].first_child;
    while (node && !nodes[node].next_sibling)
        node = nodes[node].parent;
    return nodes[node].next_sibling;
}

uint32_t pta_tree_path(const struct pta_tree *tree, uint32_t node,
                       uint32_t path[PTA_MAX_STACK_DEPTH])
{
    const struct pta_node *nodes = tree->nodes.items;
    uint32_t depth = nodes[node].depth;
    for (; node; node = nodes[node].parent)
        path[nodes[node].depth - 1] = nodes[node].function;
    return depth;
}

void pta_tree_free(struct pta_tree *tree)
{
    pta_array_free(&tree->nodes);
    pta_map_free(&tree->children);
}
