/* A gzip stream, made chunk by chunk. Zero is ready to start. One thread at a time. */
#pragma once

#include <zlib.h>

#include "decode/base/buffer.h"

struct pta_gzip {
    z_stream stream;
    bool started;
};

/* Compresses `plain` onto the end of `out`, and empties it. A failure sticks in `out`. */
void pta_gzip_add(struct pta_gzip *gzip, struct pta_buffer *plain, bool is_last,
                  struct pta_buffer *out);
void pta_gzip_free(struct pta_gzip *gzip);
