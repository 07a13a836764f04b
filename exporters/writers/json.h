/* Pieces of the JSON formats. Threads: as the writer that uses them. */
#pragma once

#include "decode/model/catalog.h"
#include "exporters/formats.h"

/* Opens the top object with the members that describe the origin, and those of `extra`. The text
 * ends with a comma. */
void pta_json_begin(struct pta_buffer *out, const struct pta_origin *origin, const json_t *extra);

/* Functions' names as JSON strings, each escaped once. Zero is empty. */
struct pta_json_names {
    struct pta_map index; /* by function, from 1 */
    PTA_ARRAY(struct pta_json_span) spans;
    struct pta_buffer text;
};

struct pta_json_span {
    size_t start;
    uint32_t name_size, module_size;
};

/* Valid until the next name is asked for. */
struct pta_json_name {
    const char *name, *module; /* with their quotes, without a NUL */
    size_t name_size, module_size;
};

/* False, with `out` marked as failed, if memory is short. */
bool pta_json_name(struct pta_json_names *names, const struct pta_catalog *catalog,
                   uint32_t function, struct pta_json_name *name, struct pta_buffer *out);
/* ["main", "serve"] for a sample's frames. */
void pta_json_add_stack(struct pta_json_names *names, const struct pta_catalog *catalog,
                        const struct pta_event *sample, struct pta_buffer *out);
void pta_json_names_free(struct pta_json_names *names);
