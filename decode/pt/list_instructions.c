/* The cursor over a trace's instructions. It queues runs, and spells them out one by one. */
#include <errno.h>
#include <string.h>

#include "decode/pt/listing.h"

#define SLICE_SIZE (4 * PTA_KIB)

/* Instructions in a row, or a gap if there are none. */
struct run {
    uint64_t address, end, tsc;
    uint32_t count, reason;
};

struct instructions {
    struct pta_listing listing;
    struct pta_listener listener;
    PTA_ARRAY(struct run) runs;
    size_t head;
    uint64_t index;
    bool in_gap, ended, failed;
    char text[160];
};

static void queue(struct instructions *list, struct run run)
{
    struct run *last = list->runs.count ? &list->runs.items[list->runs.count - 1] : NULL;
    list->in_gap = !run.count;
    if (last && last->count && run.count && last->end == run.address && last->tsc == run.tsc) {
        last->end = run.end;
        last->count += run.count;
    } else if ((last = pta_array_push(&list->runs))) {
        *last = run;
    } else {
        list->failed = true;
    }
}

static void hear_run(struct pta_watcher *watcher, uint64_t address, uint64_t end, uint32_t count,
                     uint64_t tsc)
{
    queue(PTA_CONTAINER(watcher, struct instructions, listing.watcher),
          (struct run){ .address = address, .end = end, .tsc = tsc, .count = count });
}

static void hear_end(struct pta_listener *listener, uint64_t tsc, bool anchored,
                     enum pta_gap_reason reason)
{
    (void)anchored;
    struct instructions *list = PTA_CONTAINER(listener, struct instructions, listener);
    if (reason != PTA_GAP_COUNT && reason != PTA_GAP_STACK_SWITCH && !list->in_gap)
        queue(list, (struct run){ .tsc = tsc, .reason = reason });
}

static void spell_out(struct instructions *list, struct run *run, struct pta_event *event)
{
    struct pta_decoder *decoder = list->listing.decoder;
    const struct pta_pt_config *config = &list->listing.source->config;
    *event =
        (struct pta_event){ .kind = PTA_EVENT_GAP,
                            .flags = config->tsc ? 0 : PTA_UNTIMED,
                            .reason = (uint8_t)run->reason,
                            .tsc = config->tsc ? run->tsc : config->reference_tsc + list->index };
    event->end_tsc = event->tsc;
    list->head += run->count <= 1;
    if (!run->count)
        return;
    pta_decoder_seek(decoder, config, run->tsc);
    size_t size = pta_disassemble(&decoder->code, run->address, list->text, sizeof list->text);
    struct pta_place place = pta_code_place(&decoder->code, run->address);
    event->kind = PTA_EVENT_INSTRUCTION;
    event->function = decoder->figures.rows[place.row].function;
    event->address = run->address;
    event->offset = run->address - place.start;
    event->value = list->index++;
    event->text = size ? list->text : "(unknown)";
    run->address += size;
    run->count--;
}

static int next_instruction(struct pta_cursor *cursor, struct pta_event *event)
{
    struct instructions *list = (struct instructions *)cursor;
    if (list->head == list->runs.count && !list->ended) {
        list->head = list->runs.count = 0;
        int result = pta_listing_step(&list->listing, &list->listener, SLICE_SIZE);
        if (result < 0)
            return result;
        list->ended = result == 0;
    }
    if (list->failed)
        return -ENOMEM;
    if (list->head == list->runs.count)
        return list->ended ? 0 : -EAGAIN;
    spell_out(list, &list->runs.items[list->head], event);
    return 1;
}

static void close_instructions(struct pta_cursor *cursor)
{
    struct instructions *list = (struct instructions *)cursor;
    pta_stream_free(list->listing.stream);
    free(list->runs.items);
    free(list);
}

static struct pta_cursor *open_instructions(struct pta_decoder *decoder,
                                            struct pta_pt_source *source,
                                            const struct pta_window *window)
{
    struct instructions *list = pta_listing_new(sizeof *list, decoder, source, window);
    if (!list)
        return NULL;
    list->listener.end = hear_end;
    list->listing.watcher.run = hear_run;
    list->listing.cursor.next = next_instruction;
    list->listing.cursor.close = close_instructions;
    return &list->listing.cursor;
}

struct pta_cursor *pta_source_instructions(struct pta_decoder *decoder,
                                           struct pta_pt_source *source)
{
    return open_instructions(decoder, source, NULL);
}

struct pta_cursor *pta_window_instructions(struct pta_decoder *decoder,
                                           const struct pta_window *window)
{
    return open_instructions(decoder, NULL, window);
}
