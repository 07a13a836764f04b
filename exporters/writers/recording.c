/* A finished perf.data, handed on in chunks. */
#include "decode/base/util.h"
#include "exporters/writers/writer.h"

static int step(struct pta_writer *writer, struct pta_buffer *out)
{
    const struct pta_buffer *recording = writer->input.recording;
    if (!recording || recording->failed)
        return recording ? -ENOMEM : -ENODATA;
    size_t start = writer->steps * PTA_CHUNK_SIZE, left = pta_since(recording->size, start);
    if (left)
        pta_buffer_add(out, recording->bytes + start, pta_min(left, PTA_CHUNK_SIZE));
    return left > PTA_CHUNK_SIZE;
}

const struct pta_writer_type pta_recording_writer = { sizeof(struct pta_writer), step, NULL };
