/* The records that `perf record -z` wraps: one zstd stream, cut anywhere into records of its own.
 * A trace's bytes are never among them. One thread at a time. */
#pragma once

#include "decode/base/buffer.h"
#include "decode/files/input.h"

/* Empty with only `folder` set, where the unpacked records go to a nameless file. */
struct pta_unpacker {
    const char *folder;
    struct ZSTD_DCtx_s *zstd; /* NULL until there is something to unpack */
    int fd;
    int result; /* the first failure to write */
    uint64_t packed_size, size;
    bool is_broken;
};

/* False for the first damaged part; those after it depend on it, and are ignored. */
bool pta_unpacker_add(struct pta_unpacker *unpacker, struct pta_reader part);
/* Frees it, and gives all that was unpacked: 1, or 0 if there was nothing to unpack. */
int pta_unpacker_finish(struct pta_unpacker *unpacker, struct pta_input *records,
                        struct pta_error *error);
