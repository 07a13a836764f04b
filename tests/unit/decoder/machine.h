/* A seeded random program, assembled to a library, and traced runs of it whose calls are known. */
#pragma once

#include "decode/pt/decoder.h"
#include "tests/unit/decoder/tracer.h"
#include "tests/unit/symbols/workshop.h"

#define MACHINE_FUNCTIONS 24
#define MACHINE_FUNCTION_SIZE 16

struct machine {
    struct {
        uint8_t kind;
        uint16_t target; /* a function, or an instruction of this one */
    } code[MACHINE_FUNCTIONS][MACHINE_FUNCTION_SIZE];
    const uint64_t *addresses; /* of each of those, then where the thunk's call returns */
    uint32_t functions[MACHINE_FUNCTIONS]; /* in the catalog */
};

struct true_call {
    uint32_t function, depth;
};

struct machine_run {
    struct tracer tracer;
    PTA_ARRAY(struct true_call) calls;    /* all but the outermost, in order of entry */
    PTA_ARRAY(struct pta_anchor) anchors; /* one for each interrupt */
    uint64_t instructions, call_instructions, return_instructions, overflows;
};

void machine_build(struct machine *machine, struct workshop *shop, uint64_t seed);
/* Runs for about `bytes` of trace, with an overflow about every `overflow_odds` steps unless 0. */
struct machine_run machine_run(const struct machine *machine, struct habits habits, uint64_t seed,
                               size_t bytes, uint64_t overflow_odds);
struct pta_window machine_window(const struct machine_run *run);
void machine_run_free(struct machine_run *run);
