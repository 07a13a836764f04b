#include "decode/files/thread_source.h"

#include <errno.h>
#include <string.h>

#include "decode/base/util.h"

/* TIP.PGD without an address, as a user-only trace has at each entry into the kernel. */
#define DISABLE_PACKET 0x01

static void mark_gap(struct pta_thread_source *source, enum pta_gap_reason reason)
{
    if (!source->gap_is_due)
        source->reason = reason;
    source->gap_is_due = source->has_begun;
    source->is_in_step = false;
}

static void seek_psb(struct pta_thread_source *source, uint64_t from)
{
    struct pta_scanner *scanner = source->scanner;
    if (!pta_scanner_sync(scanner, from, scanner->end))
        scanner->at = scanner->end;
}

static int resume(struct pta_thread_source *source, struct pta_packet_state state, size_t *size)
{
    state.after_psb |= !source->is_in_step;
    size_t added = pta_packets_resume(&state, source->buffer + *size);
    source->has_begun = source->is_in_step = true;
    *size += added;
    return added ? 0 : -ENOMEM;
}

static int enter_slice(struct pta_thread_source *source, struct pta_piece *piece)
{
    const struct pta_slice *slice = &source->thread->slices.items[source->next_slice++];
    source->slice = slice;
    source->at = source->position = slice->from;
    if (slice->kind == PTA_SLICE_LOST || slice->kind == PTA_SLICE_EXEC) {
        mark_gap(source, slice->kind == PTA_SLICE_LOST ? PTA_GAP_LOST : PTA_GAP_STACK_SWITCH);
        return 0;
    }
    if (source->scanner) {
        source->scanner->end = slice->to;
        pta_scanner_resume(source->scanner, slice->from, &slice->state);
        if (slice->kind == PTA_SLICE_PLAIN)
            seek_psb(source, slice->from);
    }
    return slice->kind == PTA_SLICE_RESUMED ? resume(source, slice->state, &piece->size) : 0;
}

static void keep(struct pta_thread_source *source, size_t count, size_t *size)
{
    memcpy(source->buffer + *size, pta_scanner_bytes(source->scanner, count), count);
    *size += count;
}

/* A piece ends at a gap, which the next one then follows. */
static int copy_user_packets(struct pta_thread_source *source, size_t *size)
{
    struct pta_scanner *scanner = source->scanner;
    struct pt_packet packet;
    while (*size + PTA_RESUME_SIZE <= sizeof source->buffer && scanner->at < scanner->end) {
        bool was_in_user = scanner->in_user;
        size_t skimmed = pta_scanner_skim(scanner, sizeof source->buffer - *size);
        if (skimmed) {
            if (was_in_user)
                keep(source, skimmed, size);
            continue;
        }
        if (!pta_scanner_next(scanner, &packet)) {
            if (scanner->at + PTA_LONGEST_PACKET <= scanner->end) {
                pta_recording_bad_trace(source->recording, scanner->at, PTA_BAD_PACKET);
                mark_gap(source, PTA_GAP_DECODE_ERROR);
            }
            seek_psb(source, scanner->at + 1);
            break;
        }
        if (was_in_user && !scanner->in_user && packet.type == ppt_tip) {
            source->buffer[(*size)++] = DISABLE_PACKET;
        } else if (was_in_user || (packet.type == ppt_ovf && source->has_begun)) {
            keep(source, packet.size, size);
        } else if (scanner->in_user && resume(source, pta_scanner_state(scanner), size) < 0) {
            return -ENOMEM;
        }
    }
    return 0;
}

static int continue_slice(struct pta_thread_source *source, struct pta_piece *piece)
{
    int result = 0;
    source->position = source->at;
    if (source->scanner) {
        result = copy_user_packets(source, &piece->size);
        source->at = source->scanner->at;
    } else {
        piece->size = pta_min(source->slice->to - source->at, sizeof source->buffer);
        pta_tape_copy(&source->recording->tape, &source->pager, source->at,
                      source->at + piece->size, source->buffer);
        source->at += piece->size;
    }
    source->consumed += source->at - source->position;
    return result;
}

static int next(struct pta_pt_source *base, struct pta_piece *piece)
{
    struct pta_thread_source *source = (struct pta_thread_source *)base;
    for (;;) {
        bool in_slice = source->slice && source->at < source->slice->to;
        bool has_more = in_slice || source->next_slice < source->thread->slices.count;
        *piece = (struct pta_piece){ source->buffer, 0, source->gap_is_due, source->reason };
        source->gap_is_due = false;
        if (!has_more)
            return piece->after_gap;
        int result = in_slice ? continue_slice(source, piece) : enter_slice(source, piece);
        if (result < 0)
            return result;
        source->has_begun |= piece->size > 0;
        if (piece->size)
            return 1;
        /* Gaps with nothing between them are one. */
        if (piece->after_gap) {
            source->gap_is_due = true;
            source->reason = piece->reason;
        }
    }
}

static int rewind_source(struct pta_pt_source *base)
{
    struct pta_thread_source *source = (struct pta_thread_source *)base;
    source->slice = NULL;
    source->next_slice = 0;
    source->has_begun = source->gap_is_due = source->is_in_step = false;
    return 0;
}

struct pta_thread_source *pta_thread_source_new(struct pta_recording *recording,
                                                const struct pta_recorded_thread *thread,
                                                const struct pta_pt_config *config)
{
    struct pta_thread_source *source = malloc(sizeof *source);
    if (!source)
        return NULL;
    memset(source, 0, offsetof(struct pta_thread_source, buffer));
    source->source = (struct pta_pt_source){ next, rewind_source, *config, NULL, 0 };
    source->recording = recording;
    source->thread = thread;
    source->pager = pta_recording_pager(recording, 2);
    if (!recording->config.kernel ||
        (source->scanner = pta_scanner_new(&recording->tape, &recording->config, source->pager)))
        return source;
    free(source);
    return NULL;
}

void pta_thread_source_free(struct pta_thread_source *source)
{
    if (!source)
        return;
    pta_scanner_free(source->scanner);
    pta_pager_release(&source->pager);
    free(source);
}
