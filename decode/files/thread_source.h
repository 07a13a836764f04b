/* One thread's slices as the stream that a decoder wants: joined across CPUs, with losses marked
 * and kernel code cut out. One thread at a time. */
#pragma once

#include "decode/files/recording.h"
#include "decode/pt/decoder.h"

#define PTA_SOURCE_BUFFER (128 << 10)

struct pta_thread_source {
    struct pta_pt_source source;
    uint64_t position; /* on the tape, of the last piece; exact unless kernel code was cut out */
    uint64_t consumed; /* bytes of tape since the start, also before a rewind */

    struct pta_recording *recording;
    const struct pta_recorded_thread *thread;
    struct pta_pager pager;
    struct pta_scanner *scanner; /* only where kernel code was traced */
    const struct pta_slice *slice;
    size_t next_slice;
    uint64_t at;
    bool has_begun, gap_is_due;
    bool is_in_step; /* the decoder needs no PSB to go on */
    enum pta_gap_reason reason;
    uint8_t buffer[PTA_SOURCE_BUFFER];
};

/* Its anchors are the caller's to set. NULL if memory is short. */
struct pta_thread_source *pta_thread_source_new(struct pta_recording *recording,
                                                const struct pta_recorded_thread *thread,
                                                const struct pta_pt_config *config);
void pta_thread_source_free(struct pta_thread_source *source);
