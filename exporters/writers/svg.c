/* The call tree as a flame graph: one SVG file without scripts, with a tooltip on each frame. */
#include <stdio.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "decode/base/util.h"
#include "exporters/base/number.h"
#include "exporters/base/text.h"
#include "exporters/writers/tree.h"
#include "exporters/writers/writer.h"

/* In pixels, except that x is in hundredths. */
#define WIDTH 1200
#define MARGIN 10
#define HEAD 44
#define ROW 17
#define LETTER 665
#define SPAN ((WIDTH - 2 * MARGIN) * UINT64_C(100))
#define NARROWEST 20

struct svg_writer {
    struct pta_writer base;
    struct pta_tree tree;
    bool begun;
    uint32_t node, rows;
    uint64_t starts[PTA_MAX_STACK_DEPTH + 2]; /* the weight left of the next node at each depth */
};

static uint64_t to_x(const struct svg_writer *writer, uint64_t weight)
{
    return pta_scale(weight, SPAN, writer->tree.nodes.items[0].total);
}

static struct pta_short_text weight_text(const struct svg_writer *writer, uint64_t weight)
{
    struct pta_short_text calls;
    snprintf(calls.text, sizeof calls.text, "%llu calls", (unsigned long long)weight);
    return pta_weight_of(&writer->base.input.report->origin) == PTA_WEIGHT_CALLS
               ? calls
               : pta_duration_text(weight);
}

static void write_head(struct svg_writer *writer, struct pta_buffer *out)
{
    static const char *const weights[] = { " of CPU time, from stack samples", " in traced calls",
                                           ", traced without times" };
    const struct pta_origin *origin = &writer->base.input.report->origin;
    pta_array_each (node, &writer->tree.nodes)
        if (to_x(writer, node->total) >= NARROWEST)
            writer->rows = (uint32_t)pta_max(writer->rows, node->depth + 1);
    uint32_t height = HEAD + writer->rows * ROW + MARGIN;
    pta_buffer_printf(
        out,
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n"
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%u\" viewBox=\"0 0 %d %u\""
        " font-family=\"monospace\" font-size=\"11\">\n"
        "<style>g:hover rect{stroke:#000}g text{pointer-events:none}</style>\n"
        "<rect width=\"100%%\" height=\"100%%\" fill=\"#fff\"/>\n"
        "<text x=\"%d\" y=\"26\" font-size=\"15\">",
        WIDTH, height, WIDTH, height, MARGIN);
    pta_add_text(out, origin->program[0] ? origin->program : "Profile", PTA_TEXT_XML);
    pta_buffer_printf(out, ": %s%s</text>\n",
                      weight_text(writer, writer->tree.nodes.items[0].total).text,
                      weights[pta_weight_of(origin)]);
}

static void write_caption(const char *name, uint64_t x, uint32_t y, uint64_t width,
                          struct pta_buffer *out)
{
    char caption[SPAN / LETTER + 1];
    size_t letters = pta_since(width, 500) / LETTER;
    if (letters < 3)
        return;
    bool whole = pta_copy_text(caption, letters + 1, name, PTA_TEXT_LINE);
    if (!whole)
        pta_copy_text(caption, letters, name, PTA_TEXT_LINE);
    pta_buffer_printf(out, "<text x=\"%u\" y=\"%u\">", (unsigned)(x / 100 + 3), y + 12);
    pta_add_text(out, caption, PTA_TEXT_XML);
    pta_buffer_text(out, whole ? "</text>" : "\xe2\x80\xa6</text>");
}

static void write_frame(const struct svg_writer *writer, const struct pta_node *node,
                        uint64_t start, struct pta_buffer *out)
{
    const char *name =
        node->depth ? pta_catalog_function_name(writer->base.input.report->catalog, node->function)
                    : "all";
    uint64_t x = MARGIN * 100 + to_x(writer, start), width = to_x(writer, node->total);
    uint32_t y = HEAD + (writer->rows - 1 - node->depth) * ROW;
    unsigned hash = XXH32(name, strlen(name), 0);
    bool is_label = !node->depth || *name == '[';
    pta_buffer_text(out, "<g><title>");
    pta_add_text(out, name, PTA_TEXT_XML);
    pta_buffer_printf(out, " (%s, %s)</title><rect x=\"", weight_text(writer, node->total).text,
                      pta_percent_text(node->total, writer->tree.nodes.items[0].total).text);
    pta_add_fixed(out, x, 2);
    pta_buffer_text(out, "\" width=\"");
    pta_add_fixed(out, width - (width > 200 ? 50 : 0), 2);
    pta_buffer_printf(out, "\" y=\"%u\" height=\"%d\" rx=\"2\" fill=\"#%06x\"/>", y, ROW - 1,
                      is_label ? 0xd0d4da
                               : (240 + hash % 16) << 16 | (140 + (hash >> 8) % 80) << 8 |
                                     (80 + (hash >> 16) % 40));
    write_caption(name, x, y, width, out);
    pta_buffer_text(out, "</g>\n");
}

static int step(struct pta_writer *base, struct pta_buffer *out)
{
    struct svg_writer *writer = (struct svg_writer *)base;
    int result = pta_tree_build(&writer->tree, base->input.report);
    if (result)
        return result;
    if (!writer->begun)
        write_head(writer, out);
    writer->begun = true;
    do {
        const struct pta_node *node = &writer->tree.nodes.items[writer->node];
        uint64_t start = writer->starts[node->depth];
        bool visible = to_x(writer, node->total) >= NARROWEST;
        if (visible)
            write_frame(writer, node, start, out);
        writer->starts[node->depth] += node->total;
        writer->starts[node->depth + 1] = start;
        writer->node = pta_tree_next(&writer->tree, writer->node, visible);
    } while (writer->node && pta_writer_has_room(base, out));
    if (!writer->node)
        pta_buffer_text(out, "</svg>\n");
    return writer->node != 0;
}

static void release(struct pta_writer *base)
{
    pta_tree_free(&((struct svg_writer *)base)->tree);
}

const struct pta_writer_type pta_svg_writer = { sizeof(struct svg_writer), step, release };
