#include "decode/symbols/dwarf.h"

size_t pta_dwarf_frames(struct pta_module *module, uint64_t address, struct pta_frame *frames,
                        size_t capacity)
{
    (void)module, (void)address, (void)frames, (void)capacity;
    return 1;
}

void pta_dwarf_close(struct pta_module *module)
{
    (void)module;
}
