/* Reads runs of perf records, the kernel's and perf's own, into a builder. One thread at a time. */
#pragma once

#include "decode/base/buffer.h"
#include "decode/files/builder.h"
#include "decode/files/perf_format.h"
#include "decode/files/perf_unpack.h"

/* Empty with the first three set. */
struct pta_perf_stream {
    struct pta_builder *builder;
    const struct pta_input *input;
    uint32_t cpu;                            /* of records that don't tell, or PTA_PERF_NO_CPU */
    size_t event;                            /* of those that don't tell theirs: an index */
    PTA_ARRAY(struct perf_event_attr) attrs; /* of the events from that one on */
    struct pta_map event_index;              /* by id */
    struct pta_perf_pt_info pt;              /* its type is 0 until it is read */
    struct pta_unpacker *unpacker;           /* NULL where compressed records have no place */
    bool is_split;                           /* its samples are in files beside it */
};

/* `ids` holds the 64-bit ids of the event's descriptors. */
void pta_perf_stream_attr(struct pta_perf_stream *stream, struct pta_reader attr,
                          struct pta_reader ids);
void pta_perf_stream_feature(struct pta_perf_stream *stream, uint64_t feature,
                             struct pta_reader body);
/* Notes any damage, and goes on after it. Returns false if there was some. */
bool pta_perf_stream_read(struct pta_perf_stream *stream, uint64_t from, uint64_t to);
void pta_perf_stream_free(struct pta_perf_stream *stream);
