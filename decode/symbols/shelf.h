/* Symbol tables that sets of modules on several threads have in common, so that each is in memory
 * once. Empty with only its lock set, and again when all is given back. Any thread. */
#pragma once

#include <pthread.h>

#include "decode/symbols/table.h"

struct pta_shelf {
    pthread_mutex_t lock;
    struct pta_shelved *first;
};

typedef int pta_entries_reader(struct pta_table *table, const struct pta_symbol_section *section,
                               const struct pta_layout *layout);

/* Gives the table its entries, which `read` makes unless another table has the same. */
int pta_shelf_lend(struct pta_shelf *shelf, pta_entries_reader *read, struct pta_table *table,
                   const struct pta_symbol_section *section, const struct pta_layout *layout);
/* Leaves the table without entries, if they were lent. */
void pta_shelf_take_back(struct pta_table *table);
