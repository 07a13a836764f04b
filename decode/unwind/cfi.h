/* One step by call frame information, which libunwind interprets. libunwind sees only the stack's
 * copy and the module's file. Threads: as the unwinder. */
#pragma once

#include <string.h>

#include "decode/symbols/eh_frame.h"
#include "decode/unwind/unwind.h"

struct pta_stack {
    const char *bytes;
    uint64_t start, size;
};

static inline bool pta_stack_word(const struct pta_stack *stack, uint64_t address, uint64_t *word)
{
    uint64_t offset = address - stack->start;
    if (offset >= stack->size || stack->size - offset < sizeof *word)
        return false;
    memcpy(word, stack->bytes + offset, sizeof *word);
    return true;
}

#define PTA_PRESERVED_COUNT 6
/* The registers that a callee must preserve. */
extern const uint8_t pta_preserved[PTA_PRESERVED_COUNT];

enum pta_rule_kind {
    PTA_RULE_NONE,
    PTA_RULE_PLAIN,     /* as the rule's fields say */
    PTA_RULE_COMPLEX,   /* libunwind is asked each time */
    PTA_RULE_OUTERMOST, /* the thread's entry */
    PTA_RULE_SIGNAL,    /* the stack holds the interrupted registers */
    PTA_RULE_STUB,      /* a linker's stub without an unwind entry */
    PTA_RULE_MISSING,   /* other code of a file without an unwind entry */
    PTA_RULE_GENERATED,
};

/* How to find the caller from one address. */
struct pta_rule {
    uint64_t address;
    int32_t offset; /* the frame's address is register `base` plus this */
    uint8_t base, kind;
    uint8_t saved[PTA_PRESERVED_COUNT]; /* in words below the frame's address; 0 for unchanged */
};

struct pta_cfi;

struct pta_cfi *pta_cfi_new(void);
void pta_cfi_free(struct pta_cfi *cfi);
/* Fills the rule for rule->address: plain, complex, outermost or, for a damaged entry, missing. */
void pta_cfi_learn(struct pta_cfi *cfi, const struct pta_region *region, const struct pta_fde *fde,
                   struct pta_rule *rule);
/* Turns the registers at `address` into the caller's. */
bool pta_cfi_step(struct pta_cfi *cfi, const struct pta_region *region, const struct pta_fde *fde,
                  uint64_t address, const struct pta_stack *stack, uint64_t *registers);
