/* The inside of a space. Threads: as in space.h. */
#pragma once

#include "decode/symbols/jit.h"
#include "decode/symbols/timeline.h"

struct pta_space {
    struct pta_modules *modules;
    struct pta_timeline timeline;
    struct pta_jit jit;

    uint64_t frames_era;
    struct pta_map frames_of; /* an address to a place in `frames` and, above bit 32, a count */
    PTA_ARRAY(uint32_t) frames;
};
