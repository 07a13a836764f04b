#include "agent/capture/filter.h"

#include <errno.h>

#include "decode/symbols/lookup.h"

struct search {
    const char *name;
    struct pta_pt_filter *filter;
};

static int widen(void *context, const struct pta_mapping *mapping)
{
    const struct search *search = context;
    struct pta_pt_filter *filter = search->filter;
    if (!pta_names_module(search->name, mapping->path))
        return 0;
    if (!filter->end)
        filter->start = filter->end = mapping->start;
    if (filter->end == mapping->start)
        filter->end = mapping->end;
    return 0;
}

int pta_filter_for(struct pta_space *space, const char *name, struct pta_pt_filter *filter,
                   struct pta_error *error)
{
    *filter = (struct pta_pt_filter){ 0 };
    pta_space_list(space, UINT64_MAX - 1, UINT64_MAX, widen, &(struct search){ name, filter });
    if (filter->end)
        return 0;
    struct pta_lookup lookup;
    if (pta_space_lookup(space, name, &lookup, error) < 0)
        return -(error->code = error->code == ENOENT ? ENOENT : EINVAL);
    *filter = (struct pta_pt_filter){ lookup.matches[0].ranges[0].start,
                                      lookup.matches[0].ranges[0].end };
    return 0;
}
