/* Finds things by a 32-bit number, in a spill's memory. Unlike in a hash table, neighbouring
 * numbers share their pages. Zero is empty. One thread at a time, while any is added. */
#pragma once

#include <stdint.h>

#include "decode/files/spill.h"

struct pta_directory {
    void *root;
};

/* NULL if there is none. */
void *pta_directory_get(const struct pta_directory *directory, uint32_t number);
/* NULL removes it. False if memory is short. */
bool pta_directory_put(struct pta_directory *directory, struct pta_spill *spill, uint32_t number,
                       void *thing);
void pta_directory_free(struct pta_directory *directory, struct pta_spill *spill);
