#include "agent/capture/filter.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "decode/base/util.h"
#include "decode/symbols/lookup.h"

struct file_range {
    const char *name;
    char path[PATH_MAX];
    uint64_t start, end;
};

static int widen(void *context, const struct pta_mapping *mapping)
{
    struct file_range *range = context;
    if (range->end ? strcmp(mapping->path, range->path) != 0
                   : !pta_names_module(range->name, mapping->path))
        return 0;
    snprintf(range->path, sizeof range->path, "%s", mapping->path);
    range->start = pta_min(range->start, mapping->file_offset);
    range->end = pta_max(range->end, mapping->file_offset + (mapping->end - mapping->start));
    return 0;
}

const char *pta_filter_for(struct pta_space *space, struct pta_catalog *catalog, const char *name,
                           struct pta_error *error)
{
    struct file_range range = { .name = name, .start = UINT64_MAX };
    pta_space_list(space, UINT64_MAX - 1, UINT64_MAX, widen, &range);
    if (!range.end) {
        struct pta_lookup lookup;
        if (pta_space_lookup(space, name, &lookup, error) < 0) {
            error->code = error->code == ENOENT ? ENOENT : EINVAL;
            return NULL;
        }
        const struct pta_code_range *code = &lookup.matches[0].ranges[0];
        snprintf(
            range.path, sizeof range.path, "%s",
            pta_catalog_text(catalog, pta_catalog_image(catalog, lookup.matches[0].image)->path));
        range.start = code->file_offset;
        range.end = code->file_offset + (code->end - code->start);
    }
    if (range.path[0] != '/' || strpbrk(range.path, " ,\n")) {
        pta_fail(
            error, EINVAL, "trace without a filter",
            "the kernel can't filter by '%s': it needs a file with no space or comma in its path",
            range.path);
        return NULL;
    }
    char filter[PATH_MAX + 64];
    snprintf(filter, sizeof filter, "filter 0x%lx/0x%lx@%s", range.start, range.end - range.start,
             range.path);
    uint32_t text = pta_catalog_add_text(catalog, filter);
    if (!text)
        pta_fail_memory(error);
    return text ? pta_catalog_text(catalog, text) : NULL;
}
