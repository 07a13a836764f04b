#include "decode/symbols/shelf.h"

#include <errno.h>
#include <string.h>

/* All that the entries depend on. */
struct origin {
    uint64_t device, inode, offset, layout;
};

struct pta_shelved {
    struct pta_shelf *shelf;
    struct pta_shelved *next;
    struct origin origin;
    pta_table_entries entries;
    size_t users;
};

static struct pta_shelved **place_of(struct pta_shelf *shelf, const struct origin *origin)
{
    struct pta_shelved **place = &shelf->first;
    while (*place && memcmp(&(*place)->origin, origin, sizeof *origin) != 0)
        place = &(*place)->next;
    return place;
}

int pta_shelf_lend(struct pta_shelf *shelf, pta_entries_reader *read, struct pta_table *table,
                   const struct pta_symbol_section *section, const struct pta_layout *layout)
{
    struct origin origin = { table->file->status.st_dev, table->file->status.st_ino,
                             section->symbols.start, layout->fingerprint };
    int result = 0;

    /* Sorting takes as much memory again, so one table is read at a time. */
    pthread_mutex_lock(&shelf->lock);
    struct pta_shelved **place = place_of(shelf, &origin);
    if (!*place && (result = read(table, section, layout)) == 0) {
        if ((*place = malloc(sizeof **place)))
            **place = (struct pta_shelved){ shelf, NULL, origin, table->entries, 0 };
        else
            result = -ENOMEM;
    }
    if (result == 0) {
        table->lender = *place;
        table->entries = (*place)->entries;
        (*place)->users++;
    }
    pthread_mutex_unlock(&shelf->lock);
    return result;
}

void pta_shelf_take_back(struct pta_table *table)
{
    struct pta_shelved *shelved = table->lender;
    if (!shelved)
        return;
    struct pta_shelf *shelf = shelved->shelf;
    pthread_mutex_lock(&shelf->lock);
    if (--shelved->users == 0) {
        *place_of(shelf, &shelved->origin) = shelved->next;
        pta_array_free(&shelved->entries);
        free(shelved);
    }
    pthread_mutex_unlock(&shelf->lock);
    table->lender = NULL;
    table->entries = (pta_table_entries){ 0 };
}
