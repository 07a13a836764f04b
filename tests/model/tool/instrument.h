/* Adds the model's hooks to each block that Valgrind translates. */
#pragma once

#include "tests/model/tool/base.h"

#include <libvex_ir.h>

IRSB *instrument_block(const IRSB *block);
/* From now on, reaching this address calls on_breakpoint. */
void instrument_breakpoint(uint64_t address);
