/* Intel PT bytes in; calls and their statistics out.
 *
 * Threads: a decoder, its streams and its cursors belong to the thread that uses its space. */
#pragma once

#include "decode/model/events.h"
#include "decode/model/report.h"
#include "decode/pt/config.h"
#include "decode/symbols/space.h"

enum pta_engine {
    PTA_ENGINE_FAST,   /* the cached path, with libipt for anything unusual */
    PTA_ENGINE_LIBIPT, /* libipt alone */
};

/* What has been learnt about one process's code, shared by its streams. */
struct pta_decoder;

/* Its caches stay within `cache_limit` bytes. */
struct pta_decoder *pta_decoder_new(struct pta_space *space, enum pta_engine engine,
                                    size_t cache_limit);
/* Lets a feed of several MiB run on this many threads, with exactly the result of one. They end
 * before the feed returns, and share the cache limit. Feed PTA_BYTES_PER_THREAD for each. */
void pta_decoder_set_threads(struct pta_decoder *decoder, unsigned threads);
#define PTA_BYTES_PER_THREAD (UINT64_C(8) << 20)
/* Adds the figures of all its streams since the last collect: totals, and rows per function. */
int pta_decoder_collect(struct pta_decoder *decoder, struct pta_report *report);
void pta_decoder_free(struct pta_decoder *decoder);

/* A stack sample taken during a stream. Joined at its interrupt, it names the callers above the
 * stream's start. */
struct pta_anchor {
    uint64_t tsc;
    const uint64_t *addresses; /* as pta_unwind gives them */
    uint32_t count;
    bool complete;
};

/* An unbroken stretch of one thread's trace, decoded as it arrives. */
struct pta_stream;

struct pta_stream *pta_stream_open(struct pta_decoder *decoder, const struct pta_pt_config *config);
/* Copies it. Give an anchor before the bytes that hold its interrupt. */
int pta_stream_anchor(struct pta_stream *stream, const struct pta_anchor *anchor);
/* The bytes may be split anywhere; those before the first PSB are skipped. */
int pta_stream_feed(struct pta_stream *stream, const void *bytes, size_t size);
/* Bytes are missing here: open calls are cut, and decoding goes on at the next PSB. */
void pta_stream_gap(struct pta_stream *stream, enum pta_gap_reason reason);
/* Adds CPU time that the thread spent inside this stream to PTA_TOTAL_COVERED_NS. A stream that is
 * never told estimates it, as a trace can't tell a long system call from a sleep; call this with 0
 * before the first feed to turn the estimate off. */
void pta_stream_ran(struct pta_stream *stream, uint64_t cpu_ns);
/* Where the latest stretch that could not be decoded began. */
struct pta_stream_fault {
    uint64_t count;             /* of such stretches so far; 0 if the rest is unset */
    uint64_t offset;            /* among all bytes fed */
    uint64_t address;           /* 0 if unknown */
    enum pta_gap_reason reason; /* OVERFLOW, DECODE_ERROR or MISSING_CODE */
    const char *cause;          /* static text */
};
const struct pta_stream_fault *pta_stream_fault(const struct pta_stream *stream);
/* Calls still open count as cut. */
void pta_stream_close(struct pta_stream *stream);

/* Some of a thread's trace. */
struct pta_piece {
    const uint8_t *bytes; /* valid until the source's next step */
    size_t size;          /* any, 0 too */
    bool after_gap;       /* as pta_stream_gap before these bytes */
    enum pta_gap_reason reason;
};

/* A thread's trace of any size. The first member of whatever produces it. */
struct pta_pt_source {
    /* 1 with a piece, 0 at the end, or -errno; a cursor passes -EAGAIN on and asks again. */
    int (*next)(struct pta_pt_source *source, struct pta_piece *piece);
    /* Back to the start, to give the same bytes and gaps again; 0 or -errno. */
    int (*rewind)(struct pta_pt_source *source);
    struct pta_pt_config config;
    const struct pta_anchor *anchors; /* in time order; may be NULL */
    size_t anchor_count;
};

/* As pta_window_calls and pta_window_instructions. The source, at its start, must outlive the
 * cursor; calls read it twice. */
struct pta_cursor *pta_source_calls(struct pta_decoder *decoder, struct pta_pt_source *source);
struct pta_cursor *pta_source_instructions(struct pta_decoder *decoder,
                                           struct pta_pt_source *source);

/* A stream's bytes, kept so that its single calls can be listed on request. */
struct pta_window {
    struct pta_pt_config config;
    const uint8_t *bytes;
    size_t size;
    const struct pta_anchor *anchors; /* in time order */
    size_t anchor_count;
};

/* The window's CALL and GAP events, or its INSTRUCTION events, without a THREAD event and in
 * bounded memory. Adds nothing to the decoder's figures. The window must outlive the cursor; other
 * streams and cursors may run between its steps. NULL if memory is short. */
struct pta_cursor *pta_window_calls(struct pta_decoder *decoder, const struct pta_window *window);
struct pta_cursor *pta_window_instructions(struct pta_decoder *decoder,
                                           const struct pta_window *window);

/* The real resolution of call times under these settings; 0 without TSC. */
uint64_t pta_pt_resolution_ns(const struct pta_pt_config *config);
