/* The call tree as folded stacks, or as JSON for the page. */
#include "exporters/base/number.h"
#include "exporters/base/text.h"
#include "exporters/writers/json.h"
#include "exporters/writers/tree.h"
#include "exporters/writers/writer.h"

struct tree_writer {
    struct pta_writer base;
    struct pta_tree tree;
    uint32_t node; /* the last one written */

    struct pta_buffer line;               /* folded: the names down to that node, */
    size_t ends[PTA_MAX_STACK_DEPTH + 1]; /* and where each depth's ends */

    struct pta_map numbers; /* JSON: a function's place in the list, from 1 */
    PTA_ARRAY(uint32_t) functions;
    size_t functions_written;
    bool nodes_written;
};

/* 0 after the last node. */
static int walk(struct tree_writer *writer, struct pta_buffer *out,
                void (*write)(struct tree_writer *writer, const struct pta_node *node,
                              struct pta_buffer *out))
{
    while (pta_writer_has_room(&writer->base, out)) {
        uint32_t next = pta_tree_next(&writer->tree, writer->node, true);
        if (!next)
            return 0;
        write(writer, &writer->tree.nodes.items[next], out);
        writer->node = next;
    }
    return 1;
}

static void write_folded(struct tree_writer *writer, const struct pta_node *node,
                         struct pta_buffer *out)
{
    struct pta_buffer *line = &writer->line;
    line->size = writer->ends[node->depth - 1];
    pta_buffer_text(line, node->depth > 1 ? ";" : "");
    pta_add_text(line,
                 pta_catalog_function_name(writer->base.input.report->catalog, node->function),
                 PTA_TEXT_FOLDED);
    writer->ends[node->depth] = line->size;
    out->failed |= line->failed;
    if (!node->self)
        return;
    pta_buffer_add(out, line->bytes, line->size);
    pta_buffer_text(out, " ");
    pta_add_fixed(out, node->self, 0);
    pta_buffer_text(out, "\n");
}

static int step_folded(struct pta_writer *base, struct pta_buffer *out)
{
    struct tree_writer *writer = (struct tree_writer *)base;
    int result = pta_tree_build(&writer->tree, base->input.report);
    return result ? result : walk(writer, out, write_folded);
}

static uint64_t number_of(struct tree_writer *writer, uint32_t function)
{
    uint64_t number = pta_map_get(&writer->numbers, function);
    uint32_t *added = number ? NULL : pta_array_push(&writer->functions);
    if (added && pta_map_put(&writer->numbers, *added = function, writer->functions.count))
        number = writer->functions.count;
    return number;
}

static void write_node(struct tree_writer *writer, const struct pta_node *node,
                       struct pta_buffer *out)
{
    uint64_t number = number_of(writer, node->function);
    char *at = pta_buffer_room(out, 5 * PTA_NUMBER_SIZE);
    if (!number || !at) {
        out->failed = true;
        return;
    }
    at = writer->node ? PTA_PUT(at, ",\n[") : PTA_PUT(at, "\n[");
    at = PTA_PUT(pta_put_unsigned(at, node->depth - 1), ",");
    at = PTA_PUT(pta_put_unsigned(at, number - 1), ",");
    at = PTA_PUT(pta_put_unsigned(at, node->self), ",");
    out->size = (size_t)(PTA_PUT(pta_put_unsigned(at, node->total), "]") - out->bytes);
}

static int write_functions(struct tree_writer *writer, struct pta_buffer *out)
{
    const struct pta_catalog *catalog = writer->base.input.report->catalog;
    for (; writer->functions_written < writer->functions.count; writer->functions_written++) {
        if (!pta_writer_has_room(&writer->base, out))
            return 1;
        uint32_t function = writer->functions.items[writer->functions_written];
        pta_buffer_text(out, writer->functions_written ? ",\n[" : "\n[");
        pta_add_json_text(out, pta_catalog_function_name(catalog, function));
        pta_buffer_text(out, ",");
        pta_add_json_text(out, pta_catalog_function_module(catalog, function));
        pta_buffer_text(out, "]");
    }
    pta_buffer_text(out, "]}\n");
    return 0;
}

static int step_json(struct pta_writer *base, struct pta_buffer *out)
{
    static const char *const weights[] = { "cpu_ns", "traced_ns", "calls" };
    struct tree_writer *writer = (struct tree_writer *)base;
    const struct pta_report *report = base->input.report;
    if (!base->steps) {
        pta_json_begin(out, &report->origin, NULL);
        pta_buffer_printf(out, " \"weight\": \"%s\",\n\"nodes\": [",
                          weights[pta_weight_of(&report->origin)]);
    }
    if (!writer->nodes_written) {
        int result = pta_tree_build(&writer->tree, report);
        if (result || (result = walk(writer, out, write_node)))
            return result;
        writer->nodes_written = true;
        pta_buffer_text(out, "],\n\"functions\": [");
    }
    return write_functions(writer, out);
}

static void release(struct pta_writer *base)
{
    struct tree_writer *writer = (struct tree_writer *)base;
    pta_tree_free(&writer->tree);
    pta_buffer_free(&writer->line);
    pta_map_free(&writer->numbers);
    pta_array_free(&writer->functions);
}

const struct pta_writer_type pta_folded_writer = { sizeof(struct tree_writer), step_folded,
                                                   release };
const struct pta_writer_type pta_tree_writer = { sizeof(struct tree_writer), step_json, release };
