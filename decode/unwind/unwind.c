#include "decode/unwind/unwind.h"

#include <sys/ucontext.h>

#include "decode/symbols/module.h"
#include "decode/unwind/guess.h"

enum {
    SET_BITS = 11, /* the cache has two rules a set */
    ENTRY_CODE_SIZE = 80,
};

struct pta_unwinder {
    struct pta_space *space;
    struct pta_cfi *cfi;
    uint64_t era;
    struct pta_rule rules[1 << SET_BITS][2];
};

struct pta_unwinder *pta_unwinder_new(struct pta_space *space)
{
    struct pta_unwinder *unwinder = calloc(1, sizeof *unwinder);
    if (!unwinder || !(unwinder->cfi = pta_cfi_new())) {
        free(unwinder);
        return NULL;
    }
    unwinder->space = space;
    return unwinder;
}

void pta_unwinder_free(struct pta_unwinder *unwinder)
{
    if (unwinder)
        pta_cfi_free(unwinder->cfi);
    free(unwinder);
}

/* Whether the address is in `mov $SYS_rt_sigreturn,%rax; syscall`, or the byte before it. */
static bool is_signal_return(struct pta_module *module, uint64_t address)
{
    char code[17] = { 0 };
    pta_file_read_at(&module->file, address - 7, code, sizeof code);
    return memmem(code, sizeof code, "\x48\xc7\xc0\x0f\x00\x00\x00\x0f\x05", 9);
}

static void learn(struct pta_unwinder *unwinder, const struct pta_region *region,
                  struct pta_rule *rule)
{
    struct pta_module *module = region->module;
    uint64_t within = rule->address - region->bias;
    struct pta_span stub;
    struct pta_fde fde;

    if (!module)
        rule->kind = PTA_RULE_GENERATED;
    else if (pta_fde_find(module, within, &fde))
        pta_cfi_learn(unwinder->cfi, region, &fde, rule);
    else if (pta_stub_find(module, within, &stub))
        rule->kind = PTA_RULE_STUB;
    /* The loader's first instructions, which run constructors, have no unwind entry. */
    else if (module->file.layout.entry && module->file.layout.entry >= fde.start &&
             within - module->file.layout.entry < ENTRY_CODE_SIZE)
        rule->kind = PTA_RULE_OUTERMOST;
    else
        rule->kind = PTA_RULE_MISSING;
    if (module && rule->kind != PTA_RULE_PLAIN && is_signal_return(module, within))
        rule->kind = PTA_RULE_SIGNAL;
}

/* NULL where nothing is mapped. */
static const struct pta_rule *rule_at(struct pta_unwinder *unwinder, uint64_t address, uint64_t tsc)
{
    struct pta_rule *set =
        unwinder->rules[address * UINT64_C(0x9e3779b97f4a7c15) >> (64 - SET_BITS)];
    struct pta_region region;

    if (set[0].address == address && set[0].kind)
        return set;
    struct pta_rule rule = set[1];
    if (rule.address != address || !rule.kind) {
        if (!pta_space_find(unwinder->space, address, tsc, &region))
            return NULL;
        rule = (struct pta_rule){ .address = address };
        learn(unwinder, &region, &rule);
    }
    set[1] = set[0];
    set[0] = rule;
    return set;
}

static bool step_plainly(struct pta_walk *walk, const struct pta_rule *rule)
{
    uint64_t *registers = walk->registers;
    uint64_t frame = registers[rule->base] + (uint64_t)rule->offset;

    /* A slot below the copy was popped by an epilogue, so the register already has its value. */
    for (size_t i = 0; i < PTA_PRESERVED_COUNT; i++)
        if (rule->saved[i])
            pta_stack_word(&walk->stack, frame - 8 * (uint64_t)rule->saved[i],
                           &registers[pta_preserved[i]]);
    registers[PTA_RSP] = frame;
    return pta_stack_word(&walk->stack, frame - 8, &registers[PTA_RIP]);
}

static bool step_out_of_signal(struct pta_walk *walk)
{
    static const uint8_t places[PTA_REGISTER_COUNT] = {
        REG_RAX, REG_RDX, REG_RCX, REG_RBX, REG_RSI, REG_RDI, REG_RBP, REG_RSP, REG_R8,
        REG_R9,  REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15, REG_RIP,
    };
    uint64_t saved = walk->registers[PTA_RSP] + offsetof(ucontext_t, uc_mcontext.gregs);

    for (size_t i = 0; i < PTA_REGISTER_COUNT; i++)
        if (!pta_stack_word(&walk->stack, saved + 8 * (uint64_t)places[i], &walk->registers[i]))
            return false;
    return true;
}

static bool step_by_libunwind(struct pta_unwinder *unwinder, struct pta_walk *walk,
                              uint64_t address)
{
    struct pta_region region;
    struct pta_fde fde;
    return pta_space_find(walk->space, address, walk->tsc, &region) && region.module &&
           pta_fde_find(region.module, address - region.bias, &fde) &&
           pta_cfi_step(unwinder->cfi, &region, &fde, address, &walk->stack, walk->registers);
}

static bool step(struct pta_unwinder *unwinder, struct pta_walk *walk, const struct pta_rule *rule)
{
    uint64_t before = walk->registers[PTA_RSP];

    switch (rule->kind) {
    case PTA_RULE_PLAIN:
        return step_plainly(walk, rule) && walk->registers[PTA_RSP] > before;
    case PTA_RULE_COMPLEX:
        return step_by_libunwind(unwinder, walk, rule->address) &&
               walk->registers[PTA_RSP] >= before + !walk->is_interrupted;
    case PTA_RULE_SIGNAL:
        return step_out_of_signal(walk);
    default:
        return pta_guess_step(walk, rule->kind);
    }
}

size_t pta_unwind_frames(struct pta_unwinder *unwinder, const struct pta_snapshot *snapshot,
                         uint64_t *addresses, uint64_t *frame_addresses, size_t capacity,
                         bool *complete)
{
    /* A caller is only believed if it is code. The first address needs no such proof. */
    static const struct pta_rule unmapped = { .kind = PTA_RULE_GENERATED };
    struct pta_walk walk = {
        .space = unwinder->space,
        .tsc = snapshot->tsc,
        .stack = { snapshot->stack, snapshot->registers[PTA_RSP], snapshot->stack_size },
        .is_interrupted = true,
    };
    uint64_t era = pta_space_era(unwinder->space, snapshot->tsc, NULL);
    size_t count = 0;

    if (era != unwinder->era)
        memset(unwinder->rules, 0, sizeof unwinder->rules);
    unwinder->era = era;
    memcpy(walk.registers, snapshot->registers, sizeof walk.registers);
    *complete = false;
    while (count < capacity) {
        uint64_t address = walk.registers[PTA_RIP] - !walk.is_interrupted;
        const struct pta_rule *rule = rule_at(unwinder, address, snapshot->tsc);
        if (!rule && count)
            break;
        rule = rule ? rule : &unmapped;
        /* Nothing called the signal trampoline, so the byte before it is another function's. */
        addresses[count] = rule->kind == PTA_RULE_SIGNAL ? walk.registers[PTA_RIP] : address;
        *complete = rule->kind == PTA_RULE_OUTERMOST;
        bool has_caller = !*complete && step(unwinder, &walk, rule);
        if (frame_addresses)
            frame_addresses[count] =
                has_caller || rule->kind == PTA_RULE_PLAIN ? walk.registers[PTA_RSP] : 0;
        count++;
        if (!has_caller)
            break;
        walk.is_interrupted = rule->kind == PTA_RULE_SIGNAL;
    }
    return count;
}

size_t pta_unwind(struct pta_unwinder *unwinder, const struct pta_snapshot *snapshot,
                  uint64_t *addresses, size_t capacity, bool *complete)
{
    return pta_unwind_frames(unwinder, snapshot, addresses, NULL, capacity, complete);
}
