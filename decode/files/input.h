/* Files of any size, mapped so that an index can point into them. A file that shrinks meanwhile
 * raises SIGBUS, so this is for the command and never for a host.
 *
 * Threads: any may read an input; a pager belongs to one. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "decode/base/error.h"

struct pta_input {
    const char *name; /* for messages */
    const uint8_t *bytes;
    size_t size;
    void *region;
    size_t region_size;
    int fd; /* open if has_fd */
    bool has_fd;
};

/* "-" is standard input. A pipe is first copied to a nameless file in `spool_folder`.
 * Borrows `path`. */
int pta_input_open(struct pta_input *input, const char *path, const char *spool_folder,
                   struct pta_error *error);
/* Maps a regular file, whose descriptor stays the caller's. Only the input's name is set. */
int pta_input_map(struct pta_input *input, int fd, struct pta_error *error);
/* It stays readable. For one of many, since descriptors are few. */
void pta_input_close_descriptor(struct pta_input *input);
void pta_input_close(struct pta_input *input);

#define PTA_SPOOL_REMEDY "set TMPDIR to a writable folder with room for it"

/* The descriptor of a new file that vanishes with it, or -errno. */
int pta_nameless_file(const char *folder);
int pta_write_all(int fd, const void *bytes, size_t size);

/* The kernel maps up to this much of a file at one touch. */
#define PTA_PAGER_GRANULE ((size_t)2 << 20)
#define PTA_PAGER_CAPACITY 8

/* Gives back the pages that a reader has moved on from. They stay readable. */
struct pta_pager {
    unsigned capacity; /* granules kept, up to PTA_PAGER_CAPACITY; 0 keeps everything */
    unsigned oldest;
    uintptr_t held[PTA_PAGER_CAPACITY];
};

/* Call it before reading at `address`, which lies in an input. */
void pta_pager_touch(struct pta_pager *pager, const void *address);
void pta_pager_release(struct pta_pager *pager);

/* Copies bytes of any input. Those of `file` are read without mapping their pages, which is
 * cheaper, most of all for pieces that lie far apart. */
void pta_input_copy(const struct pta_input *file, struct pta_pager *pager, const uint8_t *bytes,
                    size_t size, uint8_t *out);
