/* The names that reports and events refer to by number. Equal things get the same number, and
 * nothing is ever removed. Number 0 is always valid and means unknown; an add returns it when
 * memory is short. Text is as the host gave it: any bytes but NUL, not always UTF-8.
 *
 * Threads: one at a time. */
#pragma once

#include "decode/base/pool.h"

/* An executable file as some process mapped it. */
struct pta_image {
    uint64_t start, end, file_offset;
    uint32_t path, build_id; /* texts; the build ID in hex */
    uint32_t is_main, unused;
};

/* Functions of one name in one module are one function. */
struct pta_function {
    uint32_t name, module; /* texts: demangled, or module+0xSTART; the file's base name */
    uint32_t unnamed;      /* no symbol covers it */
};

/* One entry of a sampled stack. An address inside inlined code has several. */
struct pta_frame {
    uint64_t address; /* for a caller, inside its call instruction */
    uint32_t function, image;
    uint32_t file, line; /* a text; 0 where unknown */
    uint32_t inlined;    /* into the frame before it, which has the same address */
    uint32_t unused;
};

struct pta_catalog {
    struct pta_pool texts, images, functions, frames; /* zero is empty */
};

uint32_t pta_catalog_add_text(struct pta_catalog *catalog, const char *text);
uint32_t pta_catalog_add_image(struct pta_catalog *catalog, const struct pta_image *image);
uint32_t pta_catalog_add_function(struct pta_catalog *catalog, const char *name, const char *module,
                                  bool unnamed);
uint32_t pta_catalog_add_frame(struct pta_catalog *catalog, const struct pta_frame *frame);
/* A frame with no address, such as "[kernel]" or "[unsampled]". */
uint32_t pta_catalog_add_label_frame(struct pta_catalog *catalog, const char *name);

/* Results stay valid until the catalog is freed. Text 0 is "". */
const char *pta_catalog_text(const struct pta_catalog *catalog, uint32_t text);
const struct pta_image *pta_catalog_image(const struct pta_catalog *catalog, uint32_t image);
const struct pta_function *pta_catalog_function(const struct pta_catalog *catalog,
                                                uint32_t function);
const struct pta_frame *pta_catalog_frame(const struct pta_catalog *catalog, uint32_t frame);
/* "[unknown]" for function 0. */
const char *pta_catalog_function_name(const struct pta_catalog *catalog, uint32_t function);
const char *pta_catalog_function_module(const struct pta_catalog *catalog, uint32_t function);

/* The number in `to` of something in `from`; the two may be the same catalog. */
uint32_t pta_catalog_import_text(struct pta_catalog *to, const struct pta_catalog *from,
                                 uint32_t text);
uint32_t pta_catalog_import_function(struct pta_catalog *to, const struct pta_catalog *from,
                                     uint32_t function);
uint32_t pta_catalog_import_frame(struct pta_catalog *to, const struct pta_catalog *from,
                                  uint32_t frame);

/* Grows whenever something became unknown for want of memory. */
size_t pta_catalog_failures(const struct pta_catalog *catalog);
size_t pta_catalog_size(const struct pta_catalog *catalog);
void pta_catalog_free(struct pta_catalog *catalog);
