/* The inside of a decoder and its streams. Private to this folder.
 *
 * A stream is decoded in segments, each from one PSB to the next. The fast engine starts a segment;
 * at anything unusual, libipt decodes it again from its PSB and skips the steps already taken.
 * Both report to the flow, which moves the call stack.
 *
 * Threads: as decoder.h. */
#pragma once

#include "decode/base/buffer.h"
#include "decode/pt/blocks.h"
#include "decode/pt/clock.h"
#include "decode/pt/decoder.h"
#include "decode/pt/loop.h"
#include "decode/pt/returns.h"

/* Erratum SKD007 makes an OVF's second byte look like this CYC. */
#define PTA_OVF_AS_CYC 0xf3
/* libipt can take over only this far into a segment. CPUs put a PSB every 64 KiB at most. */
#define PTA_MAX_SEGMENT (256 * PTA_KIB)

struct pta_decoder {
    enum pta_engine engine;
    size_t cache_limit;
    struct pta_figures figures;
    struct pta_code code;
    struct pta_graph graph;
    struct pta_loop loop;
    unsigned threads;
    PTA_ARRAY(struct pta_decoder *) helpers; /* for other threads, kept for their warm caches */
};

/* Hears what a stream's call stack doesn't. Either call may be NULL. */
struct pta_watcher {
    /* `count` instructions in a row, from `address` up to `end`. */
    void (*run)(struct pta_watcher *watcher, uint64_t address, uint64_t end, uint32_t count,
                uint64_t tsc);
    void (*kernel)(struct pta_watcher *watcher, uint64_t from_tsc, uint64_t to_tsc);
};

enum pta_flow_state {
    PTA_FLOW_LOST, /* there is no call stack */
    PTA_FLOW_RUNNING,
    PTA_FLOW_INTERRUPTED,
    PTA_FLOW_IN_SYSCALL,
};

enum pta_segment_state {
    PTA_SEGMENT_NONE, /* waiting for a PSB */
    PTA_SEGMENT_FAST,
    PTA_SEGMENT_LIBIPT,
};

/* How far decoding has come. Two streams that are equal in this go on alike. */
struct pta_position {
    uint64_t ip;                 /* of the next instruction, as far as packets prove */
    uint64_t segment;            /* the offset of its PSB, among all bytes fed */
    uint64_t steps;              /* instructions, pauses, starts and overflows in the segment */
    uint32_t flow, engine;       /* enum pta_flow_state, enum pta_segment_state */
    uint32_t mode, segment_mode; /* enum pt_exec_mode: now, and at the PSB */
};

/* The fast engine's state within a segment. */
struct pta_walk {
    uint64_t offset; /* of the next packet */
    struct pta_pt_clock clock;
    uint64_t last_ip;
    uint64_t bits; /* branches that wait for a deferred TIP, the oldest highest */
    uint32_t bit_count;
    bool has_fup, overflowed; /* the latter until the packet that tells where it ended */
    uint64_t fup_ip, fup_tsc;
    struct pta_returns returns;
};

struct pta_stream {
    struct pta_decoder *decoder;
    struct pta_pt_config config;
    uint64_t *totals;
    struct pta_watcher *watcher;
    struct pta_callstack stack;
    struct pta_position at;
    struct pta_walk walk;
    struct pta_buffer held;         /* the bytes from held_offset on, then padding */
    uint64_t held_offset, searched; /* no PSB starts between the segment's and `searched` */
    bool synced, had_stack;
    bool batched; /* a long TNT or a deferred TIP has come */
    struct pta_stream_fault fault;
    PTA_ARRAY(struct pta_anchor) anchors;
    size_t first_anchor;
    bool borrows_anchors;
};

/* A stream that tells the listener and the watcher, and adds only to `totals`. */
struct pta_stream *pta_stream_open_listed(struct pta_decoder *decoder,
                                          const struct pta_pt_source *source,
                                          struct pta_listener *listener,
                                          struct pta_watcher *watcher, uint64_t *totals);
void pta_stream_wake(struct pta_stream *stream);
/* Feeds a stream that is awake, on this thread. */
int pta_stream_consume(struct pta_stream *stream, const uint8_t *bytes, size_t size);
int pta_stream_consume_in_parallel(struct pta_stream *stream, const uint8_t *bytes, size_t size);
void pta_stream_free(struct pta_stream *stream);
void pta_decoder_seek(struct pta_decoder *decoder, const struct pta_pt_config *config,
                      uint64_t tsc);

static inline const uint8_t *pta_stream_bytes(const struct pta_stream *stream, uint64_t offset)
{
    return (const uint8_t *)stream->held.bytes + (offset - stream->held_offset);
}

/* The flow. Each of run, pause and start counts its steps. */
void pta_flow_advance(struct pta_stream *stream, uint64_t tsc);
/* Instructions from the current address up to `end`, of which only the last may branch. */
void pta_flow_run(struct pta_stream *stream, uint64_t end, uint32_t count, enum pta_branch branch);
/* The branch just run, at `from`, ended tracing; `to` is its target if it has a fixed one. A call
 * comes back, as does a jump to another part of the function; any other ends the call. */
void pta_flow_leave(struct pta_stream *stream, enum pta_branch branch, uint64_t from, uint64_t to,
                    uint64_t tsc);
void pta_flow_pause(struct pta_stream *stream, enum pta_flow_state why, uint64_t tsc);
/* False if the segment can't go on, as there is no code there. */
bool pta_flow_start(struct pta_stream *stream, uint64_t ip, uint64_t tsc);
void pta_flow_cut(struct pta_stream *stream, enum pta_gap_reason reason);
/* Cuts, counts and notes a fault. Any but an overflow ends the segment. */
void pta_flow_fail(struct pta_stream *stream, enum pta_gap_reason reason, uint64_t offset,
                   const char *cause);
/* Joins the anchor, if any, that was taken in the kernel entry that ends at `tsc`. */
void pta_anchors_join(struct pta_stream *stream, uint64_t tsc);
void pta_anchors_free(struct pta_stream *stream);

/* The engines decode the segment up to an offset. The fast one returns false at what is unusual. */
bool pta_walk_packets(struct pta_stream *stream, uint64_t limit);
/* Runs on without packets; false, with nothing done, if that doesn't lead to `ip`. */
bool pta_walk_to(struct pta_stream *stream, uint64_t ip);
/* Takes as many packets as the inner loop can. May leave some branches of a TNT in `bits`. */
void pta_follow_graph(struct pta_stream *stream, uint64_t limit);
void pta_libipt_decode(struct pta_stream *stream, uint64_t limit);
