/* A running process seen from outside: its memory, and the objects that its loader has loaded.
 * Symbols come from memory, because the files may be replaced or out of sight.
 * For the command only. */
#pragma once

#include <stddef.h>

#include "agent/attach/process.h"

struct pta_object {
    uint64_t bias, dynamic;
    uint64_t symbols, strings, strings_size, gnu_hash, hash;
    char path[256];
};

struct pta_target {
    pid_t pid;
    struct pta_task task; /* a live thread: the first, unless that has ended */
    int memory;           /* /proc/ID/mem, which is also locked against other commands */
    uint64_t auxiliary[128];
    uint64_t loader_state;                /* the address of the loader's r_debug */
    PTA_ARRAY(struct pta_object) objects; /* of the first namespace; the program comes first */
    struct pta_object libc, loader;
};

/* -EAGAIN while the loader is still starting the program. Close the target also after a failure. */
int pta_target_open(struct pta_target *target, const struct pta_task *task,
                    struct pta_error *error);
void pta_target_close(struct pta_target *target);
/* False once the process has ended or run another program. */
bool pta_target_is_current(const struct pta_target *target);

bool pta_target_read(const struct pta_target *target, uint64_t address, void *to, size_t size);
bool pta_target_write(const struct pta_target *target, uint64_t address, const void *from,
                      size_t size);
/* Always leaves a string, cut short if need be. */
void pta_target_read_text(const struct pta_target *target, uint64_t address, char *to, size_t size);

/* These give 0 for what isn't there. */
uint64_t pta_target_auxiliary(const struct pta_target *target, uint64_t type);
uint64_t pta_object_symbol(const struct pta_target *target, const struct pta_object *object,
                           const char *name);
uint64_t pta_target_symbol(const struct pta_target *target, const char *name);
/* Where the object's code holds these bytes. */
uint64_t pta_object_find_code(const struct pta_target *target, const struct pta_object *object,
                              const void *bytes, size_t size);
