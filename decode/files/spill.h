/* Memory for an index that grows with a recording. Past a budget, it comes from a temporary
 * file, and a helper thread keeps handing its pages back, so that the process stays small
 * however it is used. Without a usable folder it all stays on the heap.
 *
 * Threads: one at a time. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "decode/base/array.h"

#define PTA_SPILL_GRAIN 16384 /* smaller blocks share pages, and are used again when freed */
#define PTA_SPILL_ALIGNMENT 32

/* Empty with only `folder` set, which may be NULL. It must not move. */
struct pta_spill {
    const char *folder;
    size_t heap_size;
    char *region; /* NULL until it is needed */
    atomic_size_t used;
    size_t reserved;                                    /* on the disk */
    void *spare[PTA_SPILL_GRAIN / PTA_SPILL_ALIGNMENT]; /* a list for each size */
    atomic_bool is_ending;
    int fd;
    pthread_t sweeper;
};

/* Makes room for one more item of a PTA_ARRAY, which is then to be freed here too. */
#define pta_spill_room(spill, array)       \
    ((array)->count < (array)->capacity || \
     pta_spill_grow(spill, &(array)->items, &(array)->capacity, sizeof *(array)->items))
#define pta_spill_free(spill, array)                                                       \
    (pta_spill_release(spill, (array)->items, (array)->capacity * sizeof *(array)->items), \
     (array)->items = NULL, (array)->count = (array)->capacity = 0)
/* Stable, and without qsort's copy on the heap. False if memory is short. */
#define pta_spill_sort(spill, array, compare) \
    pta_spill_merge_sort(spill, (array)->items, (array)->count, sizeof *(array)->items, compare)

/* Zeroed; NULL if memory is short. */
void *pta_spill_new(struct pta_spill *spill, size_t size);
/* Doubles the capacity. */
bool pta_spill_grow(struct pta_spill *spill, void *items_address, size_t *capacity,
                    size_t item_size);
void pta_spill_release(struct pta_spill *spill, void *block, size_t size);
bool pta_spill_merge_sort(struct pta_spill *spill, void *items, size_t count, size_t item_size,
                          int (*compare)(const void *, const void *));
void pta_spill_close(struct pta_spill *spill);
