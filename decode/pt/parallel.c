/* Splits a large feed among threads. Each later part warms up on the bytes before it, which gives
 * it the position and the time at its start, and then runs with a relay in place of the callers.
 * A part whose start or relay turns out not to fit is decoded again in turn, so the result is
 * always that of one thread. */
#include <string.h>

#include "decode/calls/relay.h"
#include "decode/pt/stream.h"

#define MIN_PART_SIZE (512 * PTA_KIB)
/* Holds two PSBs at any spacing that CPUs offer, or more at the usual one. */
#define WARM_UP_SIZE (136 * PTA_KIB)
#define MAX_PARTS 64

struct part {
    struct pta_stream *stream;
    const uint8_t *bytes;
    size_t size;
    struct pta_position start;
    uint64_t start_tsc;
    struct pta_relay relay;
    pthread_t thread;
    bool started;
};

static void *decode_part(void *context)
{
    struct part *part = context;
    struct pta_stream *stream = part->stream;
    pta_stream_wake(stream);
    bool warm = pta_stream_consume(stream, part->bytes - WARM_UP_SIZE, WARM_UP_SIZE) == 0;
    pta_stack_sleep(&stream->stack);
    part->start = stream->at;
    part->start_tsc = stream->stack.now;
    stream->fault.count = 0;
    stream->had_stack = false;
    if (!pta_relay_start(&part->relay, &stream->stack)) {
        part->relay.failed = true;
        return NULL;
    }
    pta_stack_wake(&stream->stack);
    bool whole = warm && stream->synced && pta_stream_consume(stream, part->bytes, part->size) == 0;
    pta_relay_hand_over(&stream->stack, &(struct pta_move){ .kind = PTA_MOVE_NONE });
    part->relay.failed |= !whole;
    return NULL;
}

static struct pta_decoder *helper_of(struct pta_decoder *decoder, size_t index)
{
    if (index == decoder->helpers.count && pta_array_reserve(&decoder->helpers, index + 1)) {
        decoder->helpers.items[index] = pta_decoder_new(decoder->code.space, decoder->engine,
                                                        decoder->cache_limit / decoder->threads);
        decoder->helpers.count += decoder->helpers.items[index] != NULL;
    }
    return index < decoder->helpers.count ? decoder->helpers.items[index] : NULL;
}

static void start_part(struct pta_stream *stream, struct part *part, size_t index, uint64_t offset)
{
    struct pta_decoder *helper = helper_of(stream->decoder, index);
    if (!helper || !(part->stream = pta_stream_open(helper, &stream->config)))
        return;
    helper->code.lock = stream->decoder->code.lock;
    part->stream->held_offset = part->stream->searched = offset - WARM_UP_SIZE;
    part->started = pthread_create(&part->thread, NULL, decode_part, part) == 0;
}

/* False, with nothing done, if the part doesn't go on from where the stream is. */
static bool adopt(struct pta_stream *stream, struct part *part)
{
    struct pta_stream *other = part->stream;
    if (memcmp(&stream->at, &part->start, sizeof part->start) != 0 ||
        stream->stack.now != part->start_tsc ||
        !pta_relay_replay(&part->relay, &other->decoder->figures, &stream->stack))
        return false;
    struct pta_buffer held = stream->held;
    stream->held = other->held;
    other->held = held;
    stream->held_offset = other->held_offset;
    stream->searched = other->searched;
    stream->at = other->at;
    stream->walk = other->walk;
    stream->had_stack |= other->had_stack;
    if (other->fault.count) {
        other->fault.count += stream->fault.count;
        stream->fault = other->fault;
    }
    pta_decoder_seek(stream->decoder, &stream->config, stream->stack.now);
    return true;
}

static int finish_part(struct pta_stream *stream, struct part *part)
{
    if (part->started)
        pthread_join(part->thread, NULL);
    bool adopted = part->started && adopt(stream, part);
    pta_stream_free(part->stream);
    pta_relay_free(&part->relay);
    return adopted ? 0 : pta_stream_consume(stream, part->bytes, part->size);
}

int pta_stream_consume_in_parallel(struct pta_stream *stream, const uint8_t *bytes, size_t size)
{
    struct pta_decoder *decoder = stream->decoder;
    size_t count = pta_min(pta_min(decoder->threads, MAX_PARTS), size / MIN_PART_SIZE);
    bool alone = count < 2 || stream->stack.listener || stream->config.filtered ||
                 stream->first_anchor < stream->anchors.count;
    struct part *parts = alone ? NULL : calloc(count, sizeof *parts);
    if (!parts)
        return pta_stream_consume(stream, bytes, size);

    pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    decoder->code.lock = &lock;
    for (size_t i = 0; i < count; i++) {
        size_t from = size / count * i, to = i + 1 < count ? from + size / count : size;
        parts[i].bytes = bytes + from;
        parts[i].size = to - from;
        if (i)
            start_part(stream, &parts[i], i - 1, stream->held_offset + stream->held.size + from);
    }
    int result = 0;
    for (size_t i = 0; i < count; i++) {
        int finished = finish_part(stream, &parts[i]);
        result = finished < 0 ? finished : result;
    }
    decoder->code.lock = NULL;
    free(parts);
    return result;
}
