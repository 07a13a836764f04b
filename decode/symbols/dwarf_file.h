/* A module's DWARF, read into memory if the cache limit allows. Threads: as the module. */
#pragma once

#include <elfutils/libdw.h>

#include "decode/symbols/module.h"

/* Address ranges, each with a number. */
struct pta_dwarf_range {
    uint64_t start, end, item;
};

typedef PTA_ARRAY(struct pta_dwarf_range) pta_dwarf_ranges;

struct pta_dwarf_unit {
    Dwarf_Off offset;
    pta_dwarf_ranges functions; /* the items are offsets of DIEs */
    bool is_indexed, has_lines;
};

struct pta_dwarf {
    /* The second pair holds what dwz moved to a file that several programs share. */
    Elf *elf, *shared_elf;
    Dwarf *libdw, *shared;
    PTA_ARRAY(struct pta_dwarf_unit) units;
    pta_dwarf_ranges unit_ranges;
    size_t size; /* counted against the cache limit */
};

/* NULL if there is none, or it doesn't fit. */
struct pta_dwarf *pta_dwarf_open(struct pta_module *module);
/* Counts more bytes for the module's DWARF. False if that passes the limit. */
bool pta_dwarf_charge(struct pta_module *module, size_t size);
