#include "decode/unwind/cfi.h"

#include <libunwind-x86_64.h>

#include "decode/symbols/module.h"

/* To learn a rule, libunwind takes a step with a marker in each register. A marker plus an offset
 * is still recognisable, and loading from one sets a bit, so the results spell out the rule. */
#define MARKED (UINT64_C(1) << 63)
#define LOADED (UINT64_C(1) << 62)
#define GARBLED (MARKED | LOADED | INT32_MAX) /* loaded from anything but a marker */
/* Where libunwind is shown a search table of one row; no process has this address. */
#define TABLE_ADDRESS (UINT64_C(1) << 60)

enum {
    MAX_READS = 1 << 18 /* ends a loop in a damaged entry */
};

const uint8_t pta_preserved[PTA_PRESERVED_COUNT] = { PTA_RBX,     PTA_RBP,     PTA_R15 - 3,
                                                     PTA_R15 - 2, PTA_R15 - 1, PTA_R15 };

struct pta_cfi {
    unw_addr_space_t libunwind;
    /* The step in progress: */
    const struct pta_region *region;
    const struct pta_fde *fde;
    const struct pta_stack *stack; /* NULL while learning */
    uint64_t registers[PTA_REGISTER_COUNT];
    uint64_t last_address, last_word;
    unsigned reads;
};

/* Exported for remote unwinders, but in no header. */
int UNW_OBJ(dwarf_search_unwind_table)(unw_addr_space_t space, unw_word_t ip, unw_dyn_info_t *table,
                                       unw_proc_info_t *info, int need_unwind_info, void *context);

static int find_entry(unw_addr_space_t space, unw_word_t ip, unw_proc_info_t *info,
                      int need_unwind_info, void *context)
{
    const struct pta_cfi *cfi = context;
    uint64_t bias = cfi->region->bias;
    unw_dyn_info_t table = {
        .start_ip = cfi->fde->start + bias,
        .end_ip = cfi->fde->end + bias,
        .format = UNW_INFO_FORMAT_REMOTE_TABLE,
        .u.rti = { .segbase = cfi->fde->at + bias, .table_data = TABLE_ADDRESS, .table_len = 1 },
    };
    /* UNW_ENOINFO would set libunwind guessing. */
    return UNW_OBJ(dwarf_search_unwind_table)(space, ip, &table, info, need_unwind_info, context) <
                   0
               ? -UNW_EINVAL
               : 0;
}

static void release_entry(unw_addr_space_t space, unw_proc_info_t *info, void *context)
{
    (void)space, (void)info, (void)context;
}

static int find_registered_code(unw_addr_space_t space, unw_word_t *list, void *context)
{
    (void)space, (void)list, (void)context;
    return -UNW_ENOINFO;
}

/* What isn't known reads as 0: libunwind also follows pointers that a step doesn't need. */
static int access_memory(unw_addr_space_t space, unw_word_t address, unw_word_t *word, int write,
                         void *context)
{
    struct pta_cfi *cfi = context;

    (void)space;
    if (write || ++cfi->reads > MAX_READS)
        return -UNW_EINVAL;
    if (address == cfi->last_address) {
        *word = cfi->last_word;
        return 0;
    }
    *word = 0;
    if (address == TABLE_ADDRESS)
        *word = (uint32_t)(cfi->fde->start - cfi->fde->at);
    else if (!cfi->stack && address >> 56)
        *word = (address & (MARKED | LOADED)) == MARKED ? address | LOADED : GARBLED;
    else if (!cfi->stack || !pta_stack_word(cfi->stack, address, word))
        pta_file_read_at(&cfi->region->module->file, address - cfi->region->bias, word,
                         sizeof *word);
    cfi->last_address = address;
    cfi->last_word = *word;
    return 0;
}

static int access_register(unw_addr_space_t space, unw_regnum_t number, unw_word_t *word, int write,
                           void *context)
{
    const struct pta_cfi *cfi = context;
    (void)space;
    if (write || number < 0 || number >= PTA_REGISTER_COUNT)
        return -UNW_EBADREG;
    *word = cfi->registers[number];
    return 0;
}

struct pta_cfi *pta_cfi_new(void)
{
    unw_accessors_t accessors = {
        .find_proc_info = find_entry,
        .put_unwind_info = release_entry,
        .get_dyn_info_list_addr = find_registered_code,
        .access_mem = access_memory,
        .access_reg = access_register,
    };
    struct pta_cfi *cfi = calloc(1, sizeof *cfi);

    if (cfi && (cfi->libunwind = unw_create_addr_space(&accessors, 0))) {
        unw_set_caching_policy(cfi->libunwind, UNW_CACHE_NONE);
        return cfi;
    }
    free(cfi);
    return NULL;
}

void pta_cfi_free(struct pta_cfi *cfi)
{
    if (cfi)
        unw_destroy_addr_space(cfi->libunwind);
    free(cfi);
}

/* As unw_step: positive for a caller, 0 at the outermost frame. */
static int step(struct pta_cfi *cfi, const struct pta_region *region, const struct pta_fde *fde,
                uint64_t address, const struct pta_stack *stack, uint64_t *registers)
{
    unw_cursor_t cursor;

    *cfi = (struct pta_cfi){ cfi->libunwind, region, fde, stack, { 0 }, 0, 0, 0 };
    memcpy(cfi->registers, registers, sizeof cfi->registers);
    cfi->registers[PTA_RIP] = address;
    if (unw_init_remote(&cursor, cfi->libunwind, cfi) < 0)
        return -1;
    int result = unw_step(&cursor);
    for (int number = 0; result > 0 && number < PTA_REGISTER_COUNT; number++)
        unw_get_reg(&cursor, number, &registers[number]);
    return result;
}

bool pta_cfi_step(struct pta_cfi *cfi, const struct pta_region *region, const struct pta_fde *fde,
                  uint64_t address, const struct pta_stack *stack, uint64_t *registers)
{
    return step(cfi, region, fde, address, stack, registers) > 0;
}

/* Squared, so that a sum of markers is unlikely to be one. */
static uint64_t marker(unsigned number)
{
    return MARKED | (uint64_t)((number + 101) * (number + 101)) << 40;
}

static bool read_plain_rule(const uint64_t *after, struct pta_rule *rule)
{
    uint64_t frame = after[PTA_RSP];

    for (rule->base = 0; frame - marker(rule->base) > INT32_MAX; rule->base++)
        if (rule->base == PTA_R15)
            return false;
    rule->offset = (int32_t)(frame - marker(rule->base));
    for (size_t i = 0; i < PTA_PRESERVED_COUNT; i++) {
        uint64_t value = after[pta_preserved[i]], below = frame - (value ^ LOADED);
        if (value == marker(pta_preserved[i]))
            below = 0;
        else if (!below || below % 8 || below / 8 > UINT8_MAX)
            return false;
        rule->saved[i] = (uint8_t)(below / 8);
    }
    return after[PTA_RIP] == ((frame - 8) | LOADED);
}

void pta_cfi_learn(struct pta_cfi *cfi, const struct pta_region *region, const struct pta_fde *fde,
                   struct pta_rule *rule)
{
    uint64_t registers[PTA_REGISTER_COUNT];

    for (unsigned number = 0; number < PTA_REGISTER_COUNT; number++)
        registers[number] = marker(number);
    int result = step(cfi, region, fde, rule->address, NULL, registers);
    if (result < 0)
        rule->kind = PTA_RULE_MISSING;
    else if (!result)
        rule->kind = PTA_RULE_OUTERMOST;
    else
        rule->kind = read_plain_rule(registers, rule) ? PTA_RULE_PLAIN : PTA_RULE_COMPLEX;
}
