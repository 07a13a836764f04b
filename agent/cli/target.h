/* Whether a program can load the agent at all. */
#pragma once

#include <stddef.h>

#include "decode/base/error.h"

/* -ENOEXEC, with cause and remedy, for an ELF file that is static, not x86-64, or linked against
 * another libc than glibc. Anything else passes, also a file that can't be read. `path` may be
 * /proc/PID/exe; `name` is what the error calls it. */
int pta_target_check(const char *path, const char *name, struct pta_error *error);

/* The same for a file about to be run: also refuses one that would gain privileges, since the
 * loader then ignores LD_PRELOAD, and looks through a script to its interpreter. Fills `first` with
 * a library that the program wants loaded before any other, or "". */
int pta_target_check_launch(const char *path, char *first, size_t size, struct pta_error *error);
