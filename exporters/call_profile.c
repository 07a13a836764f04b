/* A profile made of traced calls. */
#include <errno.h>

#include "decode/base/util.h"
#include "exporters/formats.h"
#include "exporters/writers/tree.h"

struct open_call {
    uint32_t node, depth;
    uint64_t end_tsc;
};

/* Nodes hold ticks: `total` in the calls, and `self` in their callees. */
struct builder {
    struct pta_tree tree;
    struct open_call open[PTA_MAX_STACK_DEPTH];
    uint32_t open_count, thread_name;
};

static int add_call(struct builder *builder, const struct pta_event *call)
{
    while (builder->open_count && (builder->open[builder->open_count - 1].depth >= call->depth ||
                                   builder->open[builder->open_count - 1].end_tsc < call->tsc))
        builder->open_count--;
    if (builder->open_count == PTA_MAX_STACK_DEPTH) /* its time stays with its caller */
        return 0;
    uint32_t parent = builder->open_count ? builder->open[builder->open_count - 1].node : 0;
    uint32_t node = pta_tree_child(&builder->tree, parent, call->function);
    if (!node)
        return -ENOMEM;
    struct pta_node *nodes = builder->tree.nodes.items;
    uint64_t ticks = call->flags & PTA_UNTIMED ? 0 : pta_since(call->end_tsc, call->tsc);
    nodes[node].total += ticks;
    nodes[node].count += !(call->flags & PTA_CUT_START);
    nodes[parent].self += ticks;
    builder->open[builder->open_count++] = (struct open_call){ node, call->depth, call->end_tsc };
    return 0;
}

static int end_thread(struct builder *builder, struct pta_report *report,
                      const struct pta_cursor *cursor)
{
    int result = 0;
    for (uint32_t i = 1; result == 0 && i < builder->tree.nodes.count; i++) {
        const struct pta_node *node = &builder->tree.nodes.items[i];
        uint32_t frames[PTA_MAX_STACK_DEPTH], depth = pta_tree_path(&builder->tree, i, frames);
        for (uint32_t at = 0; at < depth; at++) {
            struct pta_frame frame = { .function = pta_catalog_import_function(
                                           report->catalog, cursor->catalog, frames[at]) };
            frames[at] = pta_catalog_add_frame(report->catalog, &frame);
        }
        uint64_t ns = pta_ticks_to_ns(&cursor->origin.timebase, pta_since(node->total, node->self));
        result = pta_report_add_sample(
            report, &(struct pta_stack){ builder->thread_name, depth, frames, node->count, ns });
    }
    pta_tree_free(&builder->tree);
    builder->open_count = 0;
    return result;
}

int pta_profile_from_calls(struct pta_report *report, struct pta_cursor *cursor)
{
    struct builder builder = { 0 };
    struct pta_event event;
    int result;
    while ((result = cursor->next(cursor, &event)) > 0 || result == -EAGAIN) {
        if (result == -EAGAIN)
            continue;
        if (event.kind == PTA_EVENT_CALL) {
            result = add_call(&builder, &event);
        } else if (event.kind == PTA_EVENT_THREAD) {
            result = end_thread(&builder, report, cursor);
            builder.thread_name =
                pta_catalog_add_text(report->catalog, event.text ? event.text : "");
        }
        if (result < 0)
            break;
    }
    int ended = end_thread(&builder, report, cursor);
    return result < 0 ? result : ended;
}
