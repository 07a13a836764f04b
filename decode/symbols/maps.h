/* The text of /proc/PID/maps. Any thread. */
#pragma once

#include "decode/symbols/space.h"

struct pta_maps_line {
    struct pta_mapping mapping; /* path is "" or as printed, with any " (deleted)"; tsc is 0 */
    dev_t device;
    bool readable, writable, executable, shared;
};

/* The line is valid during the call only. A result other than 0 ends the walk and is returned. */
typedef int pta_maps_visitor(void *context, const struct pta_maps_line *line);

/* Reads the rest of a descriptor in constant memory, skipping malformed lines. Returns 0, the
 * visitor's result or -errno. */
int pta_maps_read(int fd, pta_maps_visitor *visit, void *context);
/* The same for a process; 0 is the caller's, also after its main thread has ended. */
int pta_maps_of(pid_t pid, pta_maps_visitor *visit, void *context);

/* Maps all of this process's code as from `tsc`, with the program marked as main. `leave_out`
 * may be NULL. */
int pta_space_map_self(struct pta_space *space, uint64_t tsc,
                       bool (*leave_out)(uint64_t start, uint64_t end));

/* The build ID of this kernel's vDSO, without which a recording's vDSO can't be read. Returns its
 * size, or 0. */
uint8_t pta_own_vdso_build_id(uint8_t build_id[20]);
