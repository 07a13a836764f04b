#include "decode/files/perf_filter.h"

#include <inttypes.h>
#include <string.h>

#define ACTION "filter "
#define SEPARATORS ", "

static bool is_of(const struct pta_mapping *mapping, const char *path, size_t length)
{
    return !strncmp(mapping->path, path, length) && !mapping->path[length];
}

/* Moves a range of file offsets to the process's addresses; false if it is not mapped. */
static bool locate(struct pta_pt_filter *range, const char *path,
                   const struct pta_mapping *mappings, size_t count)
{
    for (size_t length = strcspn(path, SEPARATORS); count--;) {
        const struct pta_mapping *mapping = &mappings[count];
        uint64_t shift = mapping->start - mapping->file_offset;
        if (is_of(mapping, path, length) && range->end > mapping->file_offset &&
            range->start < mapping->end - shift) {
            *range = (struct pta_pt_filter){ range->start + shift, range->end + shift };
            return true;
        }
    }
    return false;
}

void pta_perf_filter_read(const char *text, const struct pta_mapping *mappings, size_t count,
                          struct pta_pt_config *config)
{
    memset(config->filters, 0, sizeof config->filters);
    for (size_t found = 0; found < PTA_PT_FILTERS && (text = strstr(text, ACTION));) {
        char *rest;
        struct pta_pt_filter range = { .start = strtoull(text + strlen(ACTION), &rest, 0) };
        range.end = range.start + (*rest == '/' ? strtoull(rest + 1, &rest, 0) : 0);
        if (range.start < range.end && (*rest != '@' || locate(&range, rest + 1, mappings, count)))
            config->filters[found++] = range;
        text = rest + strcspn(rest, SEPARATORS);
    }
}

/* NULL unless the address lies in a file whose name the text can hold. */
static const struct pta_mapping *file_at(uint64_t address, const struct pta_mapping *mappings,
                                         size_t count)
{
    while (count--) {
        const struct pta_mapping *mapping = &mappings[count];
        if (address >= mapping->start && address < mapping->end)
            return mapping->path[0] == '/' && !strpbrk(mapping->path, SEPARATORS) ? mapping : NULL;
    }
    return NULL;
}

void pta_perf_filter_write(const struct pta_pt_config *config, const struct pta_mapping *mappings,
                           size_t count, struct pta_buffer *text)
{
    for (size_t i = 0; i < PTA_PT_FILTERS && config->filters[i].end; i++) {
        const struct pta_pt_filter *range = &config->filters[i];
        const struct pta_mapping *file = file_at(range->start, mappings, count);
        uint64_t start = file ? range->start - file->start + file->file_offset : range->start;
        pta_buffer_printf(text, "%s" ACTION "0x%" PRIx64 "/0x%" PRIx64 "%s%s", i ? "," : "", start,
                          range->end - range->start, file ? "@" : "", file ? file->path : "");
    }
}
