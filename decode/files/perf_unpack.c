#include "decode/files/perf_unpack.h"

#include <errno.h>
#include <unistd.h>
#include <zstd.h>

#include "decode/base/util.h"

/* Every record has a time or an address of its own, so real ones stay far below this. */
#define MAX_RATIO 2000

bool pta_unpacker_add(struct pta_unpacker *unpacker, struct pta_reader part)
{
    if (unpacker->is_broken || unpacker->result < 0)
        return true;
    if (!unpacker->zstd) {
        unpacker->zstd = ZSTD_createDCtx();
        unpacker->fd = unpacker->zstd ? pta_nameless_file(unpacker->folder) : -ENOMEM;
        unpacker->result = unpacker->fd < 0 ? unpacker->fd : 0;
    }
    char block[64 * PTA_KIB];
    ZSTD_inBuffer in = { part.at, (size_t)(part.end - part.at), 0 };
    unpacker->packed_size += in.size;
    for (bool has_more = in.size; has_more && unpacker->result == 0;) {
        ZSTD_outBuffer out = { block, sizeof block, 0 };
        unpacker->is_broken = ZSTD_isError(ZSTD_decompressStream(unpacker->zstd, &out, &in)) ||
                              unpacker->size > PTA_MIB + MAX_RATIO * unpacker->packed_size;
        if (unpacker->is_broken)
            return false;
        unpacker->result = pta_write_all(unpacker->fd, block, out.pos);
        unpacker->size += out.pos;
        has_more = in.pos < in.size || out.pos == out.size;
    }
    return true;
}

int pta_unpacker_finish(struct pta_unpacker *unpacker, struct pta_input *records,
                        struct pta_error *error)
{
    if (!unpacker->zstd && unpacker->result == 0)
        return 0;
    ZSTD_freeDCtx(unpacker->zstd);
    *records = (struct pta_input){ .name = "the unpacked records" };
    int result = unpacker->result < 0
                     ? pta_fail(error, -unpacker->result, PTA_SPOOL_REMEDY,
                                "can't unpack the recording into %s: %s", unpacker->folder,
                                pta_errno_text(-unpacker->result))
                     : pta_input_map(records, unpacker->fd, error);
    if (unpacker->fd >= 0)
        close(unpacker->fd);
    return result < 0 ? result : 1;
}
