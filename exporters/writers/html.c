/* The page with its data inside, as one offline file. */
#include <string.h>

#include "decode/base/util.h"
#include "exporters/page/page.h"
#include "exporters/writers/writer.h"

static const char *const parts[] = { "functions", "tree", "json" };

struct html_writer {
    struct pta_writer base;
    size_t part;
    struct pta_writer *inner;
    struct pta_buffer json;
};

/* In JSON a < can only be inside a string, where its escape keeps names from ending the script. */
static void move_escaped(struct pta_buffer *json, struct pta_buffer *out)
{
    for (size_t done = 0; done < json->size;) {
        const char *start = json->bytes + done, *bracket = memchr(start, '<', json->size - done);
        size_t size = bracket ? (size_t)(bracket - start) : json->size - done;
        pta_buffer_add(out, start, size);
        pta_buffer_text(out, bracket ? "\\u003c" : "");
        done += size + 1;
    }
    json->size = 0;
}

static int step(struct pta_writer *base, struct pta_buffer *out)
{
    struct html_writer *writer = (struct html_writer *)base;
    if (!base->steps)
        pta_page_begin(out);
    if (!writer->inner) {
        struct pta_export input = base->input;
        input.extra = writer->part ? NULL : input.extra;
        if (!(writer->inner = pta_writer_open(pta_format_named(parts[writer->part], NULL), &input)))
            return -ENOMEM;
        pta_buffer_printf(out, "<script type=\"application/json\" id=\"data-%s\">",
                          parts[writer->part]);
    }
    int result = pta_writer_next(writer->inner, &writer->json);
    move_escaped(&writer->json, out);
    if (result)
        return result;
    pta_writer_close(writer->inner);
    writer->inner = NULL;
    pta_buffer_text(out, "</script>\n");
    if (++writer->part < PTA_COUNT(parts))
        return 1;
    pta_page_end(out);
    return 0;
}

static void release(struct pta_writer *base)
{
    struct html_writer *writer = (struct html_writer *)base;
    pta_writer_close(writer->inner);
    pta_buffer_free(&writer->json);
}

const struct pta_writer_type pta_html_writer = { sizeof(struct html_writer), step, release };
