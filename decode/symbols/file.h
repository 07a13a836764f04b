/* The bytes of one ELF file: from a descriptor, or from this process's memory where the file is
 * loaded and can't be read. Once identified, it never gives another file's bytes.
 *
 * Threads: one at a time for a set of files. */
#pragma once

#include <elf.h>
#include <sys/stat.h>

#include "decode/base/array.h"
#include "decode/base/util.h"

#define PTA_PAGE UINT64_C(4096)

struct pta_span {
    uint64_t start, size;
};

static inline bool pta_span_has(struct pta_span span, uint64_t at)
{
    return at - span.start < span.size;
}

struct pta_build_id {
    uint8_t bytes[32], size;
};

#define PTA_BUILD_ID_TEXT 65

struct pta_segment {
    uint64_t address, offset, size;
    uint32_t flags;
};

/* What the program headers say. Spans are ELF addresses. */
struct pta_layout {
    struct pta_segment segments[16];
    size_t segment_count;
    struct pta_span eh_frame_hdr, dynamic;
    uint64_t entry;
    struct pta_build_id build_id;
    uint64_t fingerprint; /* of the first bytes, which hold the headers */
};

/* What files share: a cache of pages, and an allowance of descriptors. */
struct pta_files {
    struct pta_page **pages;
    size_t page_count; /* a power of two */
    struct pta_file *open[128];
    size_t open_limit;
    uint64_t clock;
};

/* Zero is no file. Must not move while open. */
struct pta_file {
    struct pta_files *files;
    struct pta_layout layout;
    char *path; /* NULL once it no longer leads to this file */
    struct stat status;
    int fd;
    bool is_open, is_loaded;
    uint64_t load_bias, serial, used;
};

bool pta_files_init(struct pta_files *files, size_t cache_bytes);
void pta_files_close(struct pta_files *files);
void pta_files_trim(struct pta_files *files);
void pta_files_free(struct pta_files *files);

/* A read-only descriptor, never of a device or a pipe; or -errno. */
int pta_open_regular(const char *path, int flags, struct stat *status);
/* Never faults. */
bool pta_read_memory(uint64_t address, void *to, size_t size);

/* -ENOEXEC for anything but an x86-64 ELF file. */
int pta_file_open(struct pta_file *file, struct pta_files *files, const char *path);
/* The file whose header is at `base` in this process. */
int pta_file_open_loaded(struct pta_file *file, struct pta_files *files, uint64_t base);
/* Valid until another file is used; -1 if the file is gone or has been rewritten. */
int pta_file_descriptor(struct pta_file *file);
/* Whether a mapping in this process, with the same path and inode, has other bytes by now. */
bool pta_file_was_rebuilt(struct pta_file *file, uint64_t start, uint64_t file_offset);
void pta_file_close(struct pta_file *file);

/* These return how many bytes they copied. The first is for long reads, and isn't cached. */
size_t pta_file_read_bulk(struct pta_file *file, uint64_t offset, void *to, size_t size);
size_t pta_file_read(struct pta_file *file, uint64_t offset, void *to, size_t size);
size_t pta_file_read_at(struct pta_file *file, uint64_t address, void *to, size_t size);
/* Text cut to fit; false if it is empty or unreadable. */
bool pta_file_read_text(struct pta_file *file, uint64_t offset, char *to, size_t capacity);

/* Fills file->layout. */
int pta_layout_read(struct pta_file *file);
const struct pta_segment *pta_layout_segment(const struct pta_layout *layout, uint64_t address);
/* UINT64_MAX for an address that no segment holds. */
uint64_t pta_layout_offset(const struct pta_layout *layout, uint64_t address);
/* The bias of a mapping of code at `start`. */
uint64_t pta_layout_bias(const struct pta_layout *layout, uint64_t start, uint64_t file_offset);
uint64_t pta_layout_fingerprint(const void *first_bytes, size_t size);
#define PTA_FINGERPRINT_BYTES 1024

/* perf pads short IDs with zeroes and cuts long ones to 20 bytes. An absent ID matches none. */
bool pta_build_id_matches(const struct pta_build_id *a, const struct pta_build_id *b);
const char *pta_build_id_text(const struct pta_build_id *id, char text[PTA_BUILD_ID_TEXT]);
