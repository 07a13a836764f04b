/* The code of one era, as far as traces have shown it: its bytes, the function around an address,
 * and its runs of instructions. What is missing is never remembered, as it may be mapped later.
 *
 * Threads: one at a time; several of these may share a space through a lock. */
#pragma once

#include <pthread.h>

#include "decode/calls/stack.h"
#include "decode/symbols/space.h"

#define PTA_MAX_INSTRUCTION_SIZE 15
#define PTA_RECENT_PLACES 4096

enum pta_branch {
    PTA_BRANCH_NONE,
    PTA_BRANCH_JUMP,
    PTA_BRANCH_CALL,
    /* These need a packet. */
    PTA_BRANCH_CONDITIONAL,
    PTA_BRANCH_INDIRECT_JUMP,
    PTA_BRANCH_INDIRECT_CALL,
    PTA_BRANCH_RETURN,
    PTA_BRANCH_SYSCALL,
    PTA_BRANCH_ODD, /* left to libipt */
};

struct pta_code {
    struct pta_space *space;
    pthread_mutex_t *lock; /* around every use of the space; or NULL */
    struct pta_figures *figures;
    size_t limit; /* bytes for pages and blocks */
    uint64_t era, era_end;
    struct pta_map pages, blocks, places; /* by their first address */
    const struct pta_place *recent_places[PTA_RECENT_PLACES], *last_place;
    /* Blocks and places lie in chunks, in the order in which they first ran. */
    PTA_ARRAY(char *) chunks;
    size_t chunk_used;
};

/* Goes to the era of a time. True if that forgot the code, as the caller then must. */
bool pta_code_seek(struct pta_code *code, uint64_t tsc);
/* Copies up to `size` bytes; returns how many. */
size_t pta_code_read(struct pta_code *code, uint64_t address, uint8_t *to, size_t size);
bool pta_code_exists(struct pta_code *code, uint64_t address);
/* NULL if there is no code there or memory is short. Lasts until the code is forgotten. */
const struct pta_place *pta_code_known_place(struct pta_code *code, uint64_t address);
struct pta_place pta_code_place(struct pta_code *code, uint64_t address);
/* Whether the code there is the rt_sigreturn that signal handlers return to. */
bool pta_code_is_restorer(struct pta_code *code, uint64_t address);
/* What a taken branch at `from` means to the call stack. `next` is the address after it. */
void pta_code_move(struct pta_code *code, enum pta_branch branch, uint64_t from, uint64_t next,
                   uint64_t to, struct pta_move *move);

/* The same for any branch but a return, between places that are at hand. */
void pta_move_between(const struct pta_place *source, const struct pta_place *target,
                      enum pta_branch branch, uint64_t next, uint64_t to, struct pta_move *move);
/* Room that lasts until the code is forgotten; NULL if memory is short. */
void *pta_code_allocate(struct pta_code *code, size_t size);
/* Forgets all code if it has outgrown its limit. */
void pta_code_trim(struct pta_code *code);
void pta_code_free(struct pta_code *code);

static inline bool pta_place_holds(const struct pta_place *place, uint64_t address)
{
    return address - place->start < place->end - place->start;
}
