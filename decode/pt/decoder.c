#include "decode/pt/stream.h"

/* A sleeping stream gives back the room of its bytes once this much is unused. */
#define SPARE_BYTES (48 * PTA_KIB)

struct pta_decoder *pta_decoder_new(struct pta_space *space, enum pta_engine engine,
                                    size_t cache_limit)
{
    struct pta_decoder *decoder = calloc(1, sizeof *decoder);
    if (!decoder)
        return NULL;
    decoder->engine = engine;
    decoder->code.space = space;
    decoder->code.figures = &decoder->figures;
    decoder->cache_limit = cache_limit;
    if (!pta_figures_init(&decoder->figures)) {
        pta_decoder_free(decoder);
        return NULL;
    }
    pta_loop_init(&decoder->loop);
    pta_decoder_set_threads(decoder, 1);
    return decoder;
}

void pta_decoder_set_threads(struct pta_decoder *decoder, unsigned threads)
{
    decoder->threads = threads ? threads : 1;
    size_t share = decoder->cache_limit / decoder->threads;
    decoder->graph.limit = share / 2;
    decoder->code.limit = share / 8 * 3;
}

int pta_decoder_collect(struct pta_decoder *decoder, struct pta_report *report)
{
    return pta_figures_collect(&decoder->figures, report, decoder->cache_limit / 8);
}

void pta_decoder_seek(struct pta_decoder *decoder, const struct pta_pt_config *config, uint64_t tsc)
{
    if (pta_code_seek(&decoder->code, config->tsc ? tsc : UINT64_MAX))
        pta_graph_clear(&decoder->graph);
}

static void free_one(struct pta_decoder *decoder)
{
    pta_graph_clear(&decoder->graph);
    pta_code_free(&decoder->code);
    pta_figures_free(&decoder->figures);
    free(decoder->helpers.items);
    free(decoder);
}

void pta_decoder_free(struct pta_decoder *decoder)
{
    if (!decoder)
        return;
    pta_array_each (helper, &decoder->helpers)
        free_one(*helper);
    free_one(decoder);
}

struct pta_stream *pta_stream_open(struct pta_decoder *decoder, const struct pta_pt_config *config)
{
    struct pta_stream *stream = calloc(1, sizeof *stream);
    if (!stream)
        return NULL;
    stream->decoder = decoder;
    stream->config = *config;
    stream->totals = decoder->figures.totals;
    stream->stack.figures = &decoder->figures;
    stream->at.mode = ptem_64bit;
    return stream;
}

struct pta_stream *pta_stream_open_listed(struct pta_decoder *decoder,
                                          const struct pta_pt_source *source,
                                          struct pta_listener *listener,
                                          struct pta_watcher *watcher, uint64_t *totals)
{
    struct pta_stream *stream = pta_stream_open(decoder, &source->config);
    if (!stream)
        return NULL;
    stream->totals = totals;
    stream->watcher = watcher;
    stream->stack.listener = listener;
    stream->anchors.items = (struct pta_anchor *)source->anchors;
    stream->anchors.count = source->anchor_count;
    stream->borrows_anchors = true;
    return stream;
}

void pta_stream_wake(struct pta_stream *stream)
{
    struct pta_decoder *decoder = stream->decoder;
    if (!stream->stack.listener && stream->config.tsc &&
        stream->config.tsc_hz != decoder->figures.tsc_hz)
        pta_figures_set_rate(&decoder->figures, stream->config.tsc_hz);
    if (stream->at.flow != PTA_FLOW_LOST)
        pta_decoder_seek(decoder, &stream->config, stream->stack.now);
    pta_stack_wake(&stream->stack);
}

static void shrink(struct pta_buffer *held)
{
    size_t wanted = held->size + PTA_PT_PADDING;
    char *bytes = held->capacity > wanted + SPARE_BYTES ? realloc(held->bytes, wanted) : NULL;
    if (bytes) {
        held->bytes = bytes;
        held->capacity = wanted;
    }
}

int pta_stream_feed(struct pta_stream *stream, const void *bytes, size_t size)
{
    pta_stream_wake(stream);
    int result = pta_stream_consume_in_parallel(stream, bytes, size);
    pta_stack_sleep(&stream->stack);
    shrink(&stream->held);
    return result;
}

void pta_stream_gap(struct pta_stream *stream, enum pta_gap_reason reason)
{
    pta_stream_wake(stream);
    pta_flow_cut(stream, reason);
    stream->totals[PTA_TOTAL_UNANCHORED_WINDOWS] +=
        stream->had_stack && !stream->stack.ever_anchored;
    stream->synced = stream->had_stack = stream->stack.ever_anchored = false;
    stream->at.engine = PTA_SEGMENT_NONE;
    stream->searched = stream->held_offset += stream->held.size;
    pta_buffer_free(&stream->held);
}

void pta_stream_ran(struct pta_stream *stream, uint64_t cpu_ns)
{
    stream->stack.time_is_told = true;
    stream->totals[PTA_TOTAL_COVERED_NS] += cpu_ns;
}

const struct pta_stream_fault *pta_stream_fault(const struct pta_stream *stream)
{
    return &stream->fault;
}

void pta_stream_free(struct pta_stream *stream)
{
    if (!stream)
        return;
    pta_anchors_free(stream);
    pta_stack_free(&stream->stack);
    pta_buffer_free(&stream->held);
    free(stream);
}

void pta_stream_close(struct pta_stream *stream)
{
    if (stream)
        pta_stream_gap(stream, PTA_GAP_COUNT);
    pta_stream_free(stream);
}
