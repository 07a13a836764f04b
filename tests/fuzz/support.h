/* What the fuzz targets share. A broken promise aborts. One thread. */
#pragma once

#include "decode/files/playback.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

void fuzz_require(bool condition);
/* A temporary folder, the only place where an input's file names may lead. It has a `program`,
 * with every kind of branch, and an empty `tmp`. */
const char *fuzz_folder(void);
/* Writes a file there, and returns its path until the next call. */
const char *fuzz_file(const char *name, const void *bytes, size_t size);
/* An executable that has `code` at FUZZ_CODE_OFFSET, and is meant to be mapped at FUZZ_BASE. */
const char *fuzz_elf(const char *name, const void *code, size_t size);
#define FUZZ_BASE 0x400000
#define FUZZ_CODE_OFFSET 0x100
/* A copy with a NUL after it; the caller frees it. */
char *fuzz_text(const uint8_t *data, size_t size);

/* A process with nothing mapped, whose files lie in the folder. */
struct fuzz_process {
    struct pta_catalog catalog;
    struct pta_modules *modules;
    struct pta_space *space;
};

#define FUZZ_PID 7
void fuzz_process_open(struct fuzz_process *process);
void fuzz_process_map(struct fuzz_process *process, const char *path, uint64_t size);
void fuzz_process_close(struct fuzz_process *process);

/* Reads some thousands of its events, and closes it. */
void fuzz_drain(struct pta_cursor *cursor);
/* Indexes the bytes as a recording, and plays it in every way. */
void fuzz_recording(const uint8_t *data, size_t size, const struct pta_recording_options *options);
