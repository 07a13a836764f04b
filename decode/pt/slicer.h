/* Cuts a trace that mixes threads, or user and kernel code, into slices of one thread's user code.
 * A slice starts where user code is entered, so a context switch never falls inside one. The slices
 * of a thread, from any CPUs and in time order, are an ordinary stream: fed to one pta_stream, its
 * call stack goes on across switches and migrations. Needs no code images.
 *
 * Threads: one at a time, the same as its source. */
#pragma once

#include "decode/pt/decoder.h"

struct pta_slicer;

/* Reads the source once, and never rewinds it. NULL if memory is short. */
struct pta_slicer *pta_slicer_new(struct pta_pt_source *source);

/* When the next slice starts, which tells whose it is; 0 without TSC. A long slice comes in parts
 * of bounded size, each with the time of its own start. Returns 1, 0 at the end, or -errno. */
int pta_slicer_peek(struct pta_slicer *slicer, uint64_t *tsc);

/* Takes the slice that was peeked at; its bytes last until the next peek. `follows` says that the
 * last thing its stream got was this slicer's previous slice; otherwise the piece begins with a PSB
 * that carries the time over. A gap in the source comes out on the next slice. */
void pta_slicer_take(struct pta_slicer *slicer, bool follows, struct pta_piece *piece);

void pta_slicer_free(struct pta_slicer *slicer);
