/* Executed instructions as text, a line each. Lines about threads and gaps start with #. */
#include <inttypes.h>

#include "exporters/base/text.h"
#include "exporters/writers/writer.h"

static void write_instruction(const struct pta_catalog *catalog, const struct pta_event *event,
                              struct pta_buffer *out)
{
    pta_buffer_printf(out, "%" PRIu64 "\t", event->value);
    if (event->flags & PTA_UNTIMED)
        pta_buffer_text(out, "tsc=unavailable");
    else
        pta_buffer_printf(out, "tsc=0x%" PRIx64, event->tsc);
    pta_buffer_printf(out, "\t0x%016" PRIx64 "\t", event->address);
    const char *module = pta_catalog_function_module(catalog, event->function);
    pta_add_text(out, module, PTA_TEXT_LINE);
    pta_buffer_text(out, *module ? "`" : "");
    pta_add_text(out, pta_catalog_function_name(catalog, event->function), PTA_TEXT_LINE);
    pta_buffer_printf(out, "+0x%" PRIx64 "\t", event->offset);
    pta_add_text(out, event->text ? event->text : "", PTA_TEXT_LINE);
    pta_buffer_text(out, "\n");
}

static void use_event(struct pta_writer *writer, const struct pta_event *event,
                      struct pta_buffer *out)
{
    if (event->kind == PTA_EVENT_INSTRUCTION) {
        write_instruction(writer->input.cursor->catalog, event, out);
    } else if (event->kind == PTA_EVENT_GAP) {
        pta_buffer_printf(out, "# gap: %s\n", pta_gap_names[event->reason]);
    } else if (event->kind == PTA_EVENT_THREAD) {
        pta_buffer_printf(out, "# pid %d tid %d ", event->pid, event->tid);
        pta_add_text(out, event->text ? event->text : "", PTA_TEXT_LINE);
        pta_buffer_text(out, "\n");
    }
}

static int step(struct pta_writer *writer, struct pta_buffer *out)
{
    int result = pta_writer_pull(writer, out, use_event);
    if (result == 0 && writer->input.cursor->truncated)
        pta_buffer_text(out, "# more instructions follow the limit\n");
    return result;
}

const struct pta_writer_type pta_instructions_writer = { sizeof(struct pta_writer), step, NULL };
