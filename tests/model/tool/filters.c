#include "tests/model/tool/filters.h"

#include "tests/model/tool/aux.h"

#include <sys/stat.h>

static void resolve(struct address_filter *filter, const NSegment *segment)
{
    uint64_t start = (uint64_t)segment->offset, end = start + segment->end + 1 - segment->start;
    uint64_t from = MAX(start, filter->offset), to = MIN(end, filter->offset + filter->size);
    if (segment->dev == filter->device && segment->ino == filter->inode && from < to)
        filter->range = (struct address_range){ segment->start + from - start, to - from };
}

static void resolve_all(const NSegment *segment, void *context)
{
    struct pt_output *output = context;
    for (uint32_t i = 0; i < output->filter_count; i++)
        resolve(&output->filters[i], segment);
}

static uint64_t parse_number(char **text)
{
    return (uint64_t)(VG_(strncmp)(*text, "0x", 2) == 0 ? VG_(strtoll16)(*text, text)
                                                        : VG_(strtoll10)(*text, text));
}

/* Parses OFFSET/SIZE@PATH, or ADDRESS/SIZE. */
static long parse_range(struct address_filter *filter, char *text)
{
    filter->offset = parse_number(&text);
    if (*text++ != '/')
        return -EINVAL;
    filter->size = parse_number(&text);
    if (!filter->size || (*text && *text != '@'))
        return -EINVAL;
    if (!*text++) {
        filter->range = (struct address_range){ filter->offset, filter->size };
        return 0;
    }
    struct stat status = { 0 };
    long error = KERNEL(stat, ADDRESS(text), ADDRESS(&status));
    filter->device = status.st_dev;
    filter->inode = status.st_ino;
    return error ? error : S_ISREG(status.st_mode) ? 0 : -EINVAL;
}

static long parse(struct address_filter *filters, char *text)
{
    static const char separators[] = " ,\n";
    char *rest;
    uint32_t count = 0;
    for (char *action = VG_(strtok_r)(text, separators, &rest); action;
         action = VG_(strtok_r)(NULL, separators, &rest)) {
        if (VG_(strcmp)(action, "stop") == 0)
            return not_modelled("stop filters");
        if (VG_(strcmp)(action, "start") == 0 || count == profile.address_ranges)
            return -EOPNOTSUPP;
        char *range = VG_(strtok_r)(NULL, separators, &rest);
        long error = range && VG_(strcmp)(action, "filter") == 0
                         ? parse_range(&filters[count++], range)
                         : -EINVAL;
        if (error)
            return error;
    }
    return count;
}

long filters_apply(struct event *event, char *text)
{
    struct address_filter filters[MAX_ADDRESS_RANGES] = { 0 };
    long count = event->pt && profile.address_ranges ? parse(filters, text) : -EINVAL;
    if (count < 0)
        return count;
    memcpy(event->pt->filters, filters, sizeof filters);
    event->pt->filter_count = (uint32_t)count;
    client_code_files(resolve_all, event->pt);
    if (event->thread)
        aux_interrupt(event->thread);
    return 0;
}

long filters_set(struct event *event, uint64_t text_address)
{
    char text[PAGE];
    return client_string(text, sizeof text, text_address) ? filters_apply(event, text) : -EFAULT;
}

void filters_after_mmap(struct thread *thread, const NSegment *segment)
{
    for (struct event *event = thread->events; event; event = event->next_in_thread) {
        if (event->pt && event->pt->filter_count) {
            resolve_all(segment, event->pt);
            aux_interrupt(thread);
        }
    }
}
