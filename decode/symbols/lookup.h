/* Functions by name, for watches and address filters. Threads: as the space. */
#pragma once

#include "decode/symbols/space.h"

struct pta_code_range {
    uint64_t start, end;  /* in the process */
    uint64_t file_offset; /* of `start` */
};

struct pta_match {
    uint32_t function; /* in the catalog */
    uint32_t image;    /* in the catalog, where the file's path is */
    /* The first starts at the entry; a second is the cold part. If nothing says where the function
     * ends, the first holds one byte. */
    struct pta_code_range ranges[2];
    size_t range_count;
    bool is_copy;     /* one that the compiler specialised, such as NAME.constprop.0 */
    bool is_indirect; /* an IFUNC: this code only chooses the implementation, once */
};

struct pta_lookup {
    struct pta_match matches[16];
    size_t count;
    bool is_inlined;     /* DWARF shows that some calls, or all, don't go through an entry */
    uint32_t nearest[5]; /* catalog functions, for a name that wasn't found */
    size_t nearest_count;
};

/* Searches the code that is mapped now. `name` is a linker's name, a demangled one with or without
 * parameters, scopes and template arguments, any of those after MODULE:, or MODULE+0xADDRESS.
 *
 * Returns 0 for one function, whose copies are further matches; -ENOTUNIQ for several, all among
 * the matches; -ENOENT for none; -ENOTSUP for one that exists only inlined; -EINVAL for a bad
 * address. Without `error` it is quicker, and doesn't look for near or inlined names. */
int pta_space_lookup(struct pta_space *space, const char *name, struct pta_lookup *lookup,
                     struct pta_error *error);

/* Whether `name` means the file at `path`: the path, its last part, or the start of that up to a
 * '.' or '-', as libc means libc.so.6. */
bool pta_names_module(const char *name, const char *path);
