#include "agent/store/window_log.h"

#include <string.h>

#include "decode/base/util.h"

#define MAX_ANCHORS 16
#define MAX_WINDOWS 1024
/* Of a window that stays open for long, between a half and all of this is kept. */
#define LONGEST_TAIL (1024 * PTA_KIB)

struct pta_window pta_kept_window_view(const struct pta_kept_window *kept)
{
    return (struct pta_window){ .config = kept->config,
                                .bytes = (const uint8_t *)kept->bytes.bytes,
                                .size = kept->bytes.size,
                                .anchors = kept->anchors.items,
                                .anchor_count = kept->anchors.count };
}

void pta_kept_window_release(struct pta_kept_window *kept)
{
    if (!kept || --kept->users)
        return;
    pta_array_each (anchor, &kept->anchors)
        free((void *)anchor->addresses);
    pta_array_free(&kept->anchors);
    pta_buffer_free(&kept->bytes);
    free(kept);
}

static void keep_anchor(struct pta_kept_window *kept, const struct pta_anchor *anchor)
{
    uint64_t *addresses = calloc(anchor->count, sizeof *addresses);
    if (!addresses || !pta_array_reserve(&kept->anchors, kept->anchors.count + 1)) {
        free(addresses);
        return;
    }
    struct pta_anchor *anchors = kept->anchors.items;
    if (kept->anchors.count == MAX_ANCHORS) {
        free((void *)anchors[0].addresses);
        memmove(anchors, anchors + 1, --kept->anchors.count * sizeof *anchors);
    }
    size_t at = kept->anchors.count++;
    for (; at && anchors[at - 1].tsc > anchor->tsc; at--)
        anchors[at] = anchors[at - 1];
    anchors[at] = *anchor;
    anchors[at].addresses = memcpy(addresses, anchor->addresses, anchor->count * sizeof *addresses);
}

/* The entry's window, copied first if an answer is reading it; NULL if memory is short. */
static struct pta_kept_window *for_writing(struct pta_window_entry *entry)
{
    struct pta_kept_window *shared = entry->kept;
    if (shared->users == 1)
        return shared;
    struct pta_kept_window *copy = malloc(sizeof *copy);
    if (!copy)
        return NULL;
    *copy = *shared;
    copy->users = 1;
    copy->bytes = (struct pta_buffer){ 0 };
    memset(&copy->anchors, 0, sizeof copy->anchors);
    pta_buffer_add(&copy->bytes, shared->bytes.bytes, shared->bytes.size);
    pta_array_each (anchor, &shared->anchors)
        keep_anchor(copy, anchor);
    shared->users--;
    return entry->kept = copy;
}

static struct pta_window_entry *find_open(struct pta_window_log *log, uint64_t number)
{
    for (size_t i = log->entries.count; i-- > 0;)
        if (log->entries.items[i].kept->number == number)
            return log->entries.items[i].is_open ? &log->entries.items[i] : NULL;
    return NULL;
}

static void close_entry(struct pta_window_entry *entry)
{
    if (entry->stream)
        pta_stream_close(entry->stream);
    entry->stream = NULL;
    entry->is_open = false;
}

static void remove_entry(struct pta_window_log *log, struct pta_window_entry *entry)
{
    close_entry(entry);
    pta_kept_window_release(entry->kept);
    size_t after = (size_t)(log->entries.items + --log->entries.count - entry);
    memmove(entry, entry + 1, after * sizeof *entry);
}

/* Also for the bytes of a window whose entry was lost for want of memory. */
static struct pta_window_entry *open_window(struct pta_window_log *log, const struct pta_item *item)
{
    struct pta_kept_window *kept = malloc(sizeof *kept);
    struct pta_window_entry *entry = kept ? pta_array_push(&log->entries) : NULL;
    if (!entry) {
        free(kept);
        return NULL;
    }
    bool is_new = item->kind == PTA_ITEM_WINDOW_OPEN;
    *kept = (struct pta_kept_window){ .users = 1,
                                      .number = item->window,
                                      .tid = item->tid,
                                      .config = is_new ? item->config : item->trace.config,
                                      .lost_start = !is_new,
                                      .open_tsc = item->tsc,
                                      .end_tsc = item->tsc };
    memcpy(kept->thread_name, item->thread_name, sizeof kept->thread_name);
    *entry = (struct pta_window_entry){ .kept = kept, .is_open = true };
    return entry;
}

static bool decode(struct pta_window_log *log, struct pta_window_entry *entry,
                   const struct pta_item *item)
{
    if (!entry->stream && !(entry->stream = pta_stream_open(log->decoder, &entry->kept->config)))
        return false;
    pta_array_each (anchor, &entry->kept->anchors) {
        if (anchor->tsc > entry->anchored_tsc) {
            pta_stream_anchor(entry->stream, anchor);
            entry->anchored_tsc = anchor->tsc;
        }
    }
    if (!item->trace.lapped)
        pta_stream_ran(entry->stream, item->trace.cpu_ns);
    return pta_stream_feed(entry->stream, item->data, item->size) >= 0;
}

static void forget_bytes(struct pta_kept_window *kept)
{
    pta_buffer_free(&kept->bytes);
    kept->lost_start = true;
}

static void keep_bytes(struct pta_kept_window *kept, const struct pta_item *item)
{
    kept->lost_start |= item->trace.lapped;
    if (kept->bytes.size + item->size > LONGEST_TAIL && kept->bytes.size > LONGEST_TAIL / 2) {
        pta_buffer_drop(&kept->bytes, kept->bytes.size - LONGEST_TAIL / 2);
        kept->lost_start = true;
    }
    pta_buffer_add(&kept->bytes, item->data, item->size);
}

void pta_window_log_add(struct pta_window_log *log, const struct pta_item *item, uint64_t *totals)
{
    struct pta_window_entry *entry =
        item->kind == PTA_ITEM_WINDOW_OPEN ? NULL : find_open(log, item->window);
    if (!entry && item->kind != PTA_ITEM_WINDOW_CLOSE)
        totals[PTA_TOTAL_DROPPED_WINDOWS] += !(entry = open_window(log, item));
    if (!entry || item->kind == PTA_ITEM_WINDOW_OPEN)
        return;
    struct pta_kept_window *kept = for_writing(entry);
    if (!kept || (item->kind == PTA_ITEM_WINDOW_BYTES && !decode(log, entry, item))) {
        totals[PTA_TOTAL_DROPPED_WINDOWS]++;
        remove_entry(log, entry);
        return;
    }
    /* Its thread may have slept since the window opened. */
    if (!kept->bytes.size)
        entry->bytes_tsc =
            pta_max(kept->config.reference_tsc, pta_since(item->tsc, 60 * kept->config.tsc_hz));
    kept->end_tsc = item->tsc;
    memcpy(kept->thread_name, item->thread_name, sizeof kept->thread_name);
    if (item->kind == PTA_ITEM_WINDOW_BYTES)
        keep_bytes(kept, item);
    if (kept->bytes.failed)
        forget_bytes(kept);
    if (item->kind == PTA_ITEM_WINDOW_CLOSE) {
        kept->cut_short = item->cut_short;
        close_entry(entry);
        if (!kept->bytes.size)
            remove_entry(log, entry);
    }
}

void pta_window_log_anchor(struct pta_window_log *log, uint64_t window,
                           const struct pta_anchor *anchor)
{
    struct pta_window_entry *entry = find_open(log, window);
    struct pta_kept_window *kept = entry ? for_writing(entry) : NULL;
    if (kept)
        keep_anchor(kept, anchor);
}

static size_t size_of(const struct pta_kept_window *kept)
{
    size_t size = kept->bytes.capacity;
    pta_array_each (anchor, &kept->anchors)
        size += anchor->count * sizeof *anchor->addresses;
    return size;
}

/* False if an answer is reading the bytes of a window that is still open. */
static bool evict(struct pta_window_log *log, struct pta_window_entry *entry)
{
    if (entry->is_open && entry->kept->users > 1)
        return false;
    log->forgotten_tsc = pta_max(log->forgotten_tsc, entry->kept->end_tsc);
    if (entry->is_open)
        forget_bytes(entry->kept);
    else
        remove_entry(log, entry);
    return true;
}

unsigned pta_window_log_fit(struct pta_window_log *log, size_t bytes)
{
    size_t size = 0;
    unsigned evictions = 0;
    pta_array_each (entry, &log->entries)
        size += size_of(entry->kept);
    for (; size > bytes || log->entries.count > MAX_WINDOWS; evictions++) {
        struct pta_window_entry *oldest = NULL;
        pta_array_each (entry, &log->entries)
            if (entry->kept->bytes.size && (!entry->is_open || entry->kept->users == 1) &&
                (!oldest || entry->kept->end_tsc < oldest->kept->end_tsc))
                oldest = entry;
        if (!oldest)
            break;
        size -= size_of(oldest->kept);
        evict(log, oldest);
    }
    return evictions;
}

uint64_t pta_window_log_expire(struct pta_window_log *log, uint64_t tsc)
{
    uint64_t oldest = UINT64_MAX;
    for (size_t i = log->entries.count; i-- > 0;) {
        struct pta_window_entry *entry = &log->entries.items[i];
        if (entry->kept->bytes.size && (entry->bytes_tsc >= tsc || !evict(log, entry)))
            oldest = pta_min(oldest, entry->bytes_tsc);
    }
    return oldest;
}

void pta_window_log_free(struct pta_window_log *log)
{
    while (log->entries.count)
        remove_entry(log, &log->entries.items[log->entries.count - 1]);
    pta_array_free(&log->entries);
}
