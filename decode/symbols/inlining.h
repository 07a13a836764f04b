/* Inlined functions and source lines, where DWARF has them and fits the cache limit.
 * Threads: as the module. */
#pragma once

#include "decode/symbols/space.h"

/* frames[0] is the function at an ELF address. Adds those inlined there, gives each its file and
 * line, and returns how many there are. */
size_t pta_dwarf_frames(struct pta_module *module, uint64_t address, struct pta_frame *frames,
                        size_t capacity);
/* Whether a function with this name, less its scopes, is inlined anywhere. */
bool pta_dwarf_has_inlined(struct pta_module *module, const char *name);
void pta_dwarf_close(struct pta_module *module);
