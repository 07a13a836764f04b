/* The code of one process over time: which file is mapped where, its bytes and its names.
 * Files are read on first need and with pread, so one that is replaced, deleted or cut short does
 * no harm.
 *
 * Threads: one at a time for a set of modules and all its spaces, the same as their catalog. */
#pragma once

#include <sys/types.h>

#include "decode/base/error.h"
#include "decode/model/catalog.h"

/* The ELF files behind any number of spaces, each read once. */
struct pta_modules;
struct pta_module;
struct pta_space;
struct pta_shelf;

struct pta_modules_options {
    const char *debug_dirs;  /* searched before /usr/lib/debug, separated by ':'; or NULL */
    const char *symfs;       /* put before every path; or NULL */
    size_t cache_limit;      /* bytes for what can be read again, such as DWARF; 0 for no limit */
    bool live;               /* the spaces are this process: its memory and /proc may be read */
    struct pta_shelf *shelf; /* shared with other threads' sets of modules; or NULL */
};

struct pta_modules *pta_modules_new(struct pta_catalog *catalog,
                                    const struct pta_modules_options *options);
struct pta_catalog *pta_modules_catalog(const struct pta_modules *modules);
/* Closes every descriptor; files are opened again on need. With `read_first`, the names that
 * memory can't give are read before that, for a host about to lose access to its files. */
void pta_modules_close_files(struct pta_modules *modules, bool read_first);
/* Frees what can be read again. */
void pta_modules_trim(struct pta_modules *modules);
/* The index-th file that is missing, damaged, of another build or without names, with the remedy;
 * NULL after the last. */
const struct pta_error *pta_modules_problem(const struct pta_modules *modules, size_t index);
void pta_modules_free(struct pta_modules *modules);

/* An executable mapping, as /proc/PID/maps or PERF_RECORD_MMAP2 gives it. */
struct pta_mapping {
    uint64_t start, end, file_offset;
    uint64_t tsc;     /* from when it holds; 0 for always */
    const char *path; /* or "[vdso]"; "" or "//anon" for generated code */
    uint64_t inode;   /* 0 if unknown */
    uint8_t build_id[20], build_id_size;
    bool is_main;
};

/* `pid` names the JIT map, /tmp/perf-PID.map. */
struct pta_space *pta_space_new(struct pta_modules *modules, pid_t pid);
struct pta_catalog *pta_space_catalog(const struct pta_space *space);
/* Hides what it overlaps from its tsc on. Mappings may arrive out of order, and repeating a known
 * one changes nothing. Live, the file is opened at once, before it can be deleted. */
int pta_space_map(struct pta_space *space, const struct pta_mapping *mapping);
/* Frees the mappings that were hidden before `tsc`, and modules that no space uses any more. */
void pta_space_forget(struct pta_space *space, uint64_t tsc);
void pta_space_free(struct pta_space *space);

struct pta_region {
    uint64_t start, end;       /* the part of the mapping around the address that is visible, */
    uint64_t from_tsc, to_tsc; /* throughout this span, as far as is known now */
    uint64_t bias;             /* an ELF address plus this is the address in the process */
    struct pta_module *module; /* NULL for generated code */
    uint32_t image;            /* in the catalog */
};

/* False if nothing is mapped there at that time. A tsc of UINT64_MAX asks for the latest. */
bool pta_space_find(struct pta_space *space, uint64_t address, uint64_t tsc,
                    struct pta_region *region);
/* What was learnt about code holds at every time of one era: an era ends when other code replaces
 * mapped code, not when a free address is mapped. Gives its number, and when it ends (UINT64_MAX
 * for the latest). A later pta_space_map can bring that end forward. */
uint64_t pta_space_era(struct pta_space *space, uint64_t tsc, uint64_t *end_tsc);
/* Copies up to `size` bytes of code; 0 where they are unknown. */
size_t pta_space_read(struct pta_space *space, uint64_t address, uint64_t tsc, void *to,
                      size_t size);

enum pta_symbol_role {
    PTA_ROLE_FUNCTION,
    PTA_ROLE_COLD,     /* a split-off part of a function; `function` and `entry` are its parent's */
    PTA_ROLE_PLT,      /* a linker's stub */
    PTA_ROLE_RESOLVER, /* the loader's lazy-binding trampoline */
    PTA_ROLE_THUNK,    /* a retpoline or return thunk */
    PTA_ROLE_UNKNOWN,  /* no symbol or unwind entry bounds it: named by the address itself */
};

struct pta_symbol {
    uint64_t start, end; /* in the process; the answer holds for all of this range */
    uint64_t entry;      /* where calls enter the function; 0 if unknown */
    uint32_t function;   /* in the catalog */
    enum pta_symbol_role role;
};

void pta_space_symbol(struct pta_space *space, uint64_t address, uint64_t tsc,
                      struct pta_symbol *symbol);
/* The catalog frames of an address, outermost first: its function, then those inlined there.
 * Cached. Returns how many, from 1 to `capacity`. */
size_t pta_space_frames(struct pta_space *space, uint64_t address, uint64_t tsc, uint32_t *frames,
                        size_t capacity);

/* The visitor's result, if not 0, ends the walk and is returned. */
typedef int pta_mapping_visitor(void *context, const struct pta_mapping *mapping);
/* Each mapping that shows at some time from `from_tsc` to `to_tsc`, oldest first, so that mapping
 * them in this order rebuilds the space. Build IDs are filled in where known. The visitor must not
 * add or forget mappings. */
int pta_space_list(struct pta_space *space, uint64_t from_tsc, uint64_t to_tsc,
                   pta_mapping_visitor *visit, void *context);
