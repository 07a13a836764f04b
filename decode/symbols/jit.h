/* Names of generated code, from the /tmp/perf-PID.map that its compiler writes.
 * Threads: as the space. */
#pragma once

#include "decode/symbols/space.h"

struct pta_jit_entry {
    uint64_t start;
    uint64_t name; /* an offset in the file; later lines replace earlier ones */
    uint32_t size;
    uint32_t function; /* 0 until it is needed */
};

struct pta_jit {
    struct pta_modules *modules;
    pid_t pid;
    PTA_ARRAY(struct pta_jit_entry) entries; /* by start, without overlaps */
    uint64_t inode, looked_ns;
    uint64_t read_size, seen_size; /* of whole lines; and with a last one that has no newline */
    char ending[64];               /* of what was read, to notice a file that is written anew */
    uint32_t unnamed;
};

/* Sets the function, and the rest of the symbol if a line covers the address. */
void pta_jit_symbol(struct pta_jit *jit, uint64_t address, struct pta_symbol *symbol);
void pta_jit_free(struct pta_jit *jit);
