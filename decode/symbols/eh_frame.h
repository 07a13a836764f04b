/* The bounds of functions according to .eh_frame, in ELF addresses. Threads: as the module. */
#pragma once

#include "decode/symbols/space.h"

/* A frame description entry. */
struct pta_fde {
    uint64_t start, end;    /* the code */
    uint64_t at, next, cie; /* the entry itself, the one after it, and its common part */
    /* The frame's size at `start` if the code is entered with more than a return address on the
     * stack, as the cold part of a function is; otherwise 0. */
    uint64_t inherited_frame;
};

struct pta_fde_row {
    int32_t start, fde; /* from the index's base */
};

struct pta_fde_index {
    bool is_read;
    uint64_t base, table, count, searches;
    struct pta_fde last;                /* found */
    PTA_ARRAY(struct pta_fde_row) rows; /* of a table that is much used, or that the file lacks */
};

/* If no entry covers the address, returns false with ->start and ->end bounding the gap. */
bool pta_fde_find(struct pta_module *module, uint64_t address, struct pta_fde *fde);
/* Neighbours in the section, where a compiler puts a cold part right after its function. */
bool pta_fde_before(struct pta_module *module, const struct pta_fde *fde, struct pta_fde *before);
bool pta_fde_after(struct pta_module *module, const struct pta_fde *fde, struct pta_fde *after);
