/* Stack samples that wait for the kernel entry in which they were taken. */
#include <errno.h>
#include <string.h>

#include "decode/pt/stream.h"

#define MAX_WAITING 65536
#define MAX_CANDIDATES 16
/* How far a sample's time may lie outside its kernel entry, beyond the trace's resolution. One
 * system call is made from many stacks, so its address alone says little. */
#define INTERRUPT_SLACK_NS (200 * PTA_MICROSECOND)
#define SYSCALL_SLACK_NS (2 * PTA_MICROSECOND)

static void drop_before(struct pta_stream *stream, size_t index)
{
    for (; stream->first_anchor < index; stream->first_anchor++)
        if (!stream->borrows_anchors)
            free((void *)stream->anchors.items[stream->first_anchor].addresses);
}

int pta_stream_anchor(struct pta_stream *stream, const struct pta_anchor *anchor)
{
    if (!anchor->count)
        return 0;
    if (stream->anchors.count - stream->first_anchor == MAX_WAITING)
        drop_before(stream, stream->first_anchor + 1);
    stream->anchors.count -= stream->first_anchor;
    if (stream->first_anchor)
        memmove(stream->anchors.items, stream->anchors.items + stream->first_anchor,
                stream->anchors.count * sizeof *anchor);
    stream->first_anchor = 0;

    size_t size = anchor->count * sizeof *anchor->addresses;
    uint64_t *addresses = malloc(size);
    struct pta_anchor *copy = addresses ? pta_array_push(&stream->anchors) : NULL;
    if (!copy) {
        free(addresses);
        stream->totals[PTA_TOTAL_FAILED_ALLOCATIONS]++;
        return -ENOMEM;
    }
    *copy = *anchor;
    copy->addresses = memcpy(addresses, anchor->addresses, size);
    return 0;
}

static bool join(struct pta_stream *stream, const struct pta_anchor *anchor)
{
    struct pta_code *code = &stream->decoder->code;
    if (!anchor->count || anchor->addresses[0] != stream->at.ip ||
        !pta_stack_fits(&stream->stack, anchor->addresses, anchor->count))
        return false;
    for (size_t i = stream->stack.calls.count; i < anchor->count; i++) {
        uint64_t address = anchor->addresses[i];
        struct pta_place place = pta_code_place(code, address);
        if (!pta_stack_add_caller(&stream->stack, address, &place,
                                  pta_code_is_restorer(code, address + 1)))
            return true;
    }
    if (anchor->complete)
        pta_stack_set_anchored(&stream->stack);
    return true;
}

void pta_anchors_join(struct pta_stream *stream, uint64_t tsc)
{
    if (stream->first_anchor == stream->anchors.count)
        return;
    const struct pta_pt_config *config = &stream->config;
    const struct pta_timebase timebase = { .tsc_hz = config->tsc_hz };
    bool interrupted = stream->at.flow == PTA_FLOW_INTERRUPTED;
    bool precise = config->tsc && (config->mtc || config->cyc);
    uint64_t slack_ns = interrupted ? INTERRUPT_SLACK_NS : SYSCALL_SLACK_NS;
    uint64_t slack = pta_ns_to_ticks(&timebase, slack_ns + pta_pt_resolution_ns(config));
    uint64_t from = pta_since(stream->stack.now, slack), to = precise ? tsc + slack : UINT64_MAX;

    while (stream->first_anchor < stream->anchors.count &&
           stream->anchors.items[stream->first_anchor].tsc < from)
        drop_before(stream, stream->first_anchor + 1);
    /* Without times they never go stale, and only a new epoch could use them. */
    if (stream->stack.anchored && !config->tsc)
        drop_before(stream, stream->anchors.count);
    /* Outside a filter's range, callers come and go unseen. */
    if (stream->stack.anchored || config->filtered || (!precise && !interrupted))
        return;
    size_t end = pta_min(stream->anchors.count, stream->first_anchor + MAX_CANDIDATES);
    for (size_t i = stream->first_anchor; i < end && stream->anchors.items[i].tsc <= to; i++) {
        if (join(stream, &stream->anchors.items[i])) {
            drop_before(stream, i + 1);
            return;
        }
    }
}

void pta_anchors_free(struct pta_stream *stream)
{
    drop_before(stream, stream->anchors.count);
    if (!stream->borrows_anchors)
        pta_array_free(&stream->anchors);
}
