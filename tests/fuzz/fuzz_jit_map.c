/* /tmp/perf-PID.map. */
#include "decode/base/util.h"
#include "tests/fuzz/support.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct fuzz_process process;
    _Static_assert(FUZZ_PID == 7, "the map is named for it");
    fuzz_file("tmp/perf-7.map", data, size);
    fuzz_process_open(&process);
    fuzz_process_map(&process, "//anon", PTA_MIB);
    for (uint64_t address = FUZZ_BASE; address < FUZZ_BASE + 0x1000; address += 0x55) {
        struct pta_symbol symbol;
        pta_space_symbol(process.space, address, UINT64_MAX, &symbol);
        fuzz_require(symbol.start <= address && address < symbol.end);
        fuzz_require(pta_catalog_function_name(&process.catalog, symbol.function)[0]);
    }
    fuzz_process_close(&process);
    return 0;
}
