/* An ELF file: its symbols, .eh_frame and DWARF, through names, unwinding and look-up. */
#include <string.h>

#include "decode/base/util.h"
#include "decode/symbols/lookup.h"
#include "tests/fuzz/support.h"

#define PROBES 48

static void probe(struct pta_space *space, struct pta_unwinder *unwinder, uint64_t address)
{
    struct pta_symbol symbol;
    uint32_t frames[8];
    uint64_t stack[32], addresses[16];
    bool complete;
    pta_space_symbol(space, address, UINT64_MAX, &symbol);
    fuzz_require(symbol.start <= address && address < symbol.end);
    fuzz_require(pta_space_frames(space, address, UINT64_MAX, frames, PTA_COUNT(frames)) > 0);
    for (size_t i = 0; i < PTA_COUNT(stack); i++)
        stack[i] = address + 16 * i;
    struct pta_snapshot snapshot = {
        .tsc = UINT64_MAX,
        .registers = { [PTA_RSP] = 0x7000, [PTA_RBP] = 0x7020, [PTA_RIP] = address },
        .stack = stack,
        .stack_size = sizeof stack
    };
    fuzz_require(pta_unwind(unwinder, &snapshot, addresses, PTA_COUNT(addresses), &complete) > 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (!size || memmem(data, size, "../", 3))
        return 0;
    struct fuzz_process process;
    fuzz_file("library", data, size);
    fuzz_process_open(&process);
    fuzz_process_map(&process, "/library", size);
    struct pta_unwinder *unwinder = pta_unwinder_new(process.space);
    fuzz_require(unwinder);
    /* Where a small file has its code. */
    for (uint64_t i = 0; i < PROBES; i++)
        probe(process.space, unwinder, FUZZ_BASE + (0x400 + i * 19) % size);
    struct pta_lookup lookup;
    struct pta_error error;
    pta_space_lookup(process.space, "first_step", &lookup, &error);
    pta_space_lookup(process.space, "runs", &lookup, &error);
    pta_unwinder_free(unwinder);
    fuzz_process_close(&process);
    return 0;
}
