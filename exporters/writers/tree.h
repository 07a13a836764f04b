/* A profile as a call tree of functions. Zero is empty. Threads: as its report. */
#pragma once

#include "decode/model/report.h"

struct pta_node {
    uint32_t function, depth; /* the root, node 0, has depth 0 and no function */
    uint32_t parent, first_child, next_sibling;
    uint64_t self, total;
    uint64_t count; /* the user's */
};

struct pta_tree {
    PTA_ARRAY(struct pta_node) nodes;
    struct pta_map children; /* by parent and function */
    size_t lines_read;
    bool is_built;
};

/* The child for `function`, added if new; 0 if memory is short. */
uint32_t pta_tree_child(struct pta_tree *tree, uint32_t parent, uint32_t function);
/* Does a slice of the work: 1 if there is more, 0 once the tree is built, or -ENOMEM. The children
 * of a built tree are linked in order of name. */
int pta_tree_build(struct pta_tree *tree, const struct pta_report *report);
/* The next node depth first; 0 after the last. */
uint32_t pta_tree_next(const struct pta_tree *tree, uint32_t node, bool descend);
/* Fills `path` with the functions from the outermost to the node's, and returns their number. */
uint32_t pta_tree_path(const struct pta_tree *tree, uint32_t node,
                       uint32_t path[PTA_MAX_STACK_DEPTH]);
void pta_tree_free(struct pta_tree *tree);

/* What a profile's weights are. */
enum pta_weight {
    PTA_WEIGHT_CPU,   /* ns of CPU time, from samples */
    PTA_WEIGHT_TIME,  /* ns in traced calls, where there are no samples */
    PTA_WEIGHT_CALLS, /* calls, where there are no times either */
};

enum pta_weight pta_weight_of(const struct pta_origin *origin);
