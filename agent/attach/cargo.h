/* The agent's files, and their way into a target that can't see them: as memory files of the
 * helper's. libc and the loader are never carried: they must be the target's own.
 * For the command only. */
#pragma once

#include <limits.h>

#include "agent/attach/helper.h"
#include "agent/core/place.h"

#define PTA_CARGO_LIMIT 48

struct pta_cargo_file {
    char name[64], path[PATH_MAX];
    bool is_glibc; /* libm, say: carried only to a target that lacks it and has our version */
};

struct pta_cargo {
    struct pta_cargo_file stub;
    struct pta_cargo_file libraries[PTA_CARGO_LIMIT]; /* the core, then all that it needs */
    size_t count;
    unsigned glibc_needed; /* 34 for 2.34 */
};

int pta_cargo_list(struct pta_cargo *cargo, const char *stub_path, struct pta_error *error);

/* The newest glibc version named in a dynamic string table, or in an ELF file's; 0 for none. */
unsigned pta_glibc_of_strings(const char *strings, size_t size);
unsigned pta_glibc_of_file(const char *path);
unsigned pta_glibc_of_target(const struct pta_target *target);

/* Both give a path for dlopen that holds in the target while the helper lives. */
int pta_cargo_carry_stub(const struct pta_cargo *cargo, struct pta_helper *helper, char *path,
                         size_t size, struct pta_error *error);
int pta_cargo_carry_core(const struct pta_cargo *cargo, struct pta_helper *helper, char *path,
                         size_t size, struct pta_error *error);
