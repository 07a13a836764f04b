#include "exporters/writers/json.h"

#include <inttypes.h>
#include <stdio.h>
#include <time.h>

#include "decode/base/util.h"
#include "exporters/base/labels.h"
#include "exporters/base/number.h"
#include "exporters/base/text.h"

static json_t *integer_or_null(uint64_t value)
{
    return value ? json_integer((json_int_t)value) : json_null();
}

static json_t *clock_of(const struct pta_timebase *timebase)
{
    return json_pack("{so so so ss}", "tsc_hz", integer_or_null(timebase->tsc_hz), "tsc_start",
                     json_sprintf("0x%" PRIx64, timebase->tsc_start), "start",
                     pta_json_wall_time(timebase->start_unix_ns), "conversion",
                     pta_conversion_names[timebase->conversion]);
}

static json_t *labels_of(const struct pta_origin *origin)
{
    json_t *labels = json_object();
    struct pta_label label;
    for (const char *rest = origin->labels; pta_next_label(&rest, &label);) {
        if (json_object_set_new(labels, label.name, pta_json_text(label.value)) != 0) {
            json_decref(labels);
            return NULL;
        }
    }
    return labels;
}

void pta_json_begin(struct pta_buffer *out, const struct pta_origin *origin, const json_t *extra)
{
    json_t *top = json_pack(
        "{si so ss? so so so so so}", "schema", 1, "program", pta_json_text(origin->program),
        "source", origin->source ? pta_source_names[origin->source] : NULL, "build_id",
        origin->build_id[0] ? pta_json_text(origin->build_id) : json_null(), "labels",
        labels_of(origin), "resolution_ns", integer_or_null(origin->resolution_ns),
        "sample_period_ns", integer_or_null(origin->sample_period_ns), "clock",
        clock_of(&origin->timebase));
    out->failed |= extra && json_object_update(top, (json_t *)extra) != 0;
    pta_add_json(out, top);
    json_decref(top);
    if (!out->failed)
        out->bytes[out->size - 1] = ',';
}

static uint64_t add_name(struct pta_json_names *names, const struct pta_catalog *catalog,
                         uint32_t function)
{
    struct pta_json_span *span = pta_array_push(&names->spans);
    if (!span)
        return 0;
    span->start = names->text.size;
    pta_add_json_text(&names->text, pta_catalog_function_name(catalog, function));
    span->name_size = (uint32_t)(names->text.size - span->start);
    pta_add_json_text(&names->text, pta_catalog_function_module(catalog, function));
    span->module_size = (uint32_t)(names->text.size - span->start - span->name_size);
    return !names->text.failed && pta_map_put(&names->index, function, names->spans.count)
               ? names->spans.count
               : 0;
}

bool pta_json_name(struct pta_json_names *names, const struct pta_catalog *catalog,
                   uint32_t function, struct pta_json_name *name, struct pta_buffer *out)
{
    uint64_t index = pta_map_get(&names->index, function);
    if (!index && !(index = add_name(names, catalog, function))) {
        out->failed = true;
        return false;
    }
    const struct pta_json_span *span = &names->spans.items[index - 1];
    const char *text = names->text.bytes + span->start;
    *name =
        (struct pta_json_name){ text, text + span->name_size, span->name_size, span->module_size };
    return true;
}

void pta_json_add_stack(struct pta_json_names *names, const struct pta_catalog *catalog,
                        const struct pta_event *sample, struct pta_buffer *out)
{
    pta_buffer_text(out, "[");
    for (uint32_t i = 0; i < sample->depth; i++) {
        struct pta_json_name name;
        if (!pta_json_name(names, catalog, pta_catalog_frame(catalog, sample->frames[i])->function,
                           &name, out))
            return;
        pta_buffer_add(out, ", ", i ? 2 : 0);
        pta_buffer_add(out, name.name, name.name_size);
    }
    pta_buffer_text(out, "]");
}

void pta_json_names_free(struct pta_json_names *names)
{
    pta_map_free(&names->index);
    pta_array_free(&names->spans);
    pta_buffer_free(&names->text);
}
