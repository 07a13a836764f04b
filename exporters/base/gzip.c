#include "exporters/base/gzip.h"

/* A 16 KiB window and the fastest level: 100 KiB of state, spent from the agent's budgets. */
#define GZIP_WINDOW_BITS (16 + 14)
#define MEMORY_LEVEL 6
#define STEP 16384

void pta_gzip_add(struct pta_gzip *gzip, struct pta_buffer *plain, bool is_last,
                  struct pta_buffer *out)
{
    z_stream *stream = &gzip->stream;
    if (!gzip->started)
        gzip->started = deflateInit2(stream, Z_BEST_SPEED, Z_DEFLATED, GZIP_WINDOW_BITS,
                                     MEMORY_LEVEL, Z_DEFAULT_STRATEGY) == Z_OK;
    out->failed |= plain->failed || plain->size > UINT32_MAX || !gzip->started;
    stream->next_in = (Bytef *)plain->bytes;
    stream->avail_in = (uInt)plain->size;
    do {
        stream->next_out = (Bytef *)pta_buffer_room(out, STEP);
        if (!stream->next_out)
            break;
        stream->avail_out = STEP;
        deflate(stream, is_last ? Z_FINISH : Z_NO_FLUSH);
        out->size += STEP - stream->avail_out;
    } while (!stream->avail_out);
    plain->size = 0;
}

void pta_gzip_free(struct pta_gzip *gzip)
{
    if (gzip->started)
        deflateEnd(&gzip->stream);
    gzip->started = false;
}
