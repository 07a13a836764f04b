#include "agent/capture/batch.h"

#include <stdlib.h>

struct pta_item *pta_item_new(enum pta_item_kind kind, size_t size)
{
    struct pta_item *item = malloc(sizeof *item + size);
    if (item)
        *item = (struct pta_item){ .kind = kind, .size = size };
    return item;
}

void pta_batch_add(struct pta_batch *batch, struct pta_item *item)
{
    *(batch->first ? &batch->last->next : &batch->first) = item;
    batch->last = item;
    batch->bytes += sizeof *item + item->size;
}

void pta_batch_miss_mappings(struct pta_batch *batch, uint64_t since_tsc)
{
    if (!batch->mappings_missed_since || since_tsc < batch->mappings_missed_since)
        batch->mappings_missed_since = since_tsc;
}

struct pta_item *pta_batch_pop(struct pta_batch *batch)
{
    struct pta_item *item = batch->first;
    if (item) {
        batch->first = item->next;
        batch->bytes -= sizeof *item + item->size;
    }
    return item;
}
