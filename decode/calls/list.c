#include "decode/calls/list.h"

#include <errno.h>
#include <string.h>

/* What spans this many entries is long: the queue doesn't wait for it. */
#define HORIZON 16384

enum kind {
    CALL,
    GAP,
    EPOCH
};

struct entry {
    uint64_t tsc;
    union {
        uint64_t end_tsc;
        struct epoch *epoch;
    };
    uint32_t function;
    int32_t level; /* depth, less the callers that its epoch reveals */
    uint8_t kind, flags, reason;
    bool ended;
};

struct epoch {
    PTA_ARRAY(struct entry) callers; /* innermost first */
    bool anchored, complete;
};

struct open_call {
    uint64_t number; /* of its entry, or among its epoch's callers */
    bool revealed;
};

struct pta_call_list {
    struct pta_listener listener;
    bool timed, second_pass, failed;
    uint64_t first_tsc, sequence;

    /* What is being heard. */
    uint64_t numbered; /* entries so far */
    PTA_ARRAY(struct open_call) open;
    struct epoch *epoch;
    uint64_t epoch_number;
    int32_t revealed;
    struct entry gap; /* waits for the next epoch, if its kind is GAP */

    /* From the first pass: long entries, and their index plus 1 by number. */
    PTA_ARRAY(struct entry) long_entries;
    struct pta_map long_index;

    /* What is being told. */
    PTA_ARRAY(struct entry) queue; /* its last is entry numbered - 1 */
    size_t head;
    struct entry told; /* the EPOCH in progress */
    size_t callers_left;
};

static void free_epoch(struct epoch *epoch)
{
    if (epoch)
        free(epoch->callers.items);
    free(epoch);
}

static uint64_t stamp(struct pta_call_list *list, uint64_t tsc)
{
    return list->timed ? tsc : list->first_tsc + list->sequence++;
}

static struct entry *long_entry(const struct pta_call_list *list, uint64_t number)
{
    uint64_t index = pta_map_get(&list->long_index, number);
    return index ? &list->long_entries.items[index - 1] : NULL;
}

static struct entry *queued(const struct pta_call_list *list, uint64_t number)
{
    uint64_t age = list->numbered - number;
    return age <= list->queue.count - list->head ? &list->queue.items[list->queue.count - age]
                                                 : NULL;
}

static bool add(struct pta_call_list *list, const struct entry *entry)
{
    if (list->second_pass && !pta_array_reserve(&list->queue, list->queue.count + 1)) {
        list->failed = true;
        return false;
    }
    if (list->second_pass)
        list->queue.items[list->queue.count++] = *entry;
    list->numbered++;
    return true;
}

/* False if it is short, so that nothing was kept. */
static bool keep_if_long(struct pta_call_list *list, uint64_t number, const struct entry *entry)
{
    if (list->numbered - number < HORIZON)
        return false;
    size_t count = list->long_entries.count + 1;
    if (!pta_array_reserve(&list->long_entries, count) ||
        !pta_map_put(&list->long_index, number, count)) {
        list->failed = true;
        return false;
    }
    list->long_entries.items[list->long_entries.count++] = *entry;
    return true;
}

static void end_gap(struct pta_call_list *list, uint64_t tsc)
{
    if (list->gap.kind == GAP)
        pta_call_list_add_gap(list, list->gap.tsc, tsc, list->gap.reason);
    list->gap.kind = CALL;
}

static void on_begin(struct pta_listener *listener, uint64_t tsc)
{
    struct pta_call_list *list = (struct pta_call_list *)listener;
    if (list->failed)
        return;
    /* A gap before the first epoch has no known start. */
    if (!list->gap.tsc)
        list->gap.tsc = tsc;
    end_gap(list, tsc);
    struct entry *known = list->second_pass ? long_entry(list, list->numbered) : NULL;
    struct epoch *epoch = NULL;
    if (known && known->kind == EPOCH) {
        epoch = known->epoch;
        known->epoch = NULL;
    } else {
        epoch = calloc(1, sizeof *epoch);
    }
    list->epoch_number = list->numbered;
    list->revealed = 0;
    if (epoch &&
        add(list, &(struct entry){ .kind = EPOCH, .tsc = stamp(list, tsc), .epoch = epoch })) {
        list->epoch = epoch;
    } else {
        free_epoch(epoch);
        list->failed = true;
    }
}

static void on_reveal(struct pta_listener *listener, uint32_t function)
{
    struct pta_call_list *list = (struct pta_call_list *)listener;
    if (list->failed)
        return;
    struct epoch *epoch = list->epoch;
    if (!pta_array_reserve(&list->open, list->open.count + 1) ||
        !pta_array_reserve(&epoch->callers, epoch->callers.count + 1)) {
        list->failed = true;
        return;
    }
    if (!epoch->complete)
        epoch->callers.items[epoch->callers.count++] =
            (struct entry){ .function = function, .flags = PTA_CUT_START };
    struct open_call *open = list->open.items;
    memmove(open + 1, open, list->open.count++ * sizeof *open);
    *open = (struct open_call){ (uint64_t)list->revealed++, true };
}

static void on_enter(struct pta_listener *listener, uint32_t function, uint64_t tsc)
{
    struct pta_call_list *list = (struct pta_call_list *)listener;
    struct entry entry = { .tsc = stamp(list, tsc),
                           .function = function,
                           .level = (int32_t)list->open.count - list->revealed };
    struct open_call *open = list->failed ? NULL : pta_array_push(&list->open);
    if (!open) {
        list->failed = true;
        return;
    }
    *open = (struct open_call){ .number = list->numbered };
    add(list, &entry);
}

static void on_leave(struct pta_listener *listener, uint64_t tsc, bool cut)
{
    struct pta_call_list *list = (struct pta_call_list *)listener;
    if (list->failed)
        return;
    struct open_call open = list->open.items[--list->open.count];
    struct entry first_pass = { 0 }, *entry = &first_pass;
    if (open.revealed)
        entry = list->epoch->complete ? NULL : &list->epoch->callers.items[open.number];
    else if (list->second_pass)
        entry = queued(list, open.number);
    tsc = stamp(list, tsc);
    if (!entry)
        return;
    entry->end_tsc = tsc;
    entry->flags |= cut ? PTA_CUT_END : 0;
    entry->ended = true;
    if (entry == &first_pass)
        keep_if_long(list, open.number, entry);
}

static void on_end(struct pta_listener *listener, uint64_t tsc, bool anchored,
                   enum pta_gap_reason reason)
{
    struct pta_call_list *list = (struct pta_call_list *)listener;
    struct epoch *epoch = list->epoch;
    /* Of several reasons in a row, the first tells why calls were cut. */
    if (list->gap.kind != GAP)
        list->gap = (struct entry){ .kind = GAP, .tsc = tsc, .reason = (uint8_t)reason };
    list->gap.end_tsc = tsc;
    if (!epoch)
        return;
    list->epoch = NULL;
    epoch->anchored = anchored;
    epoch->complete = true;
    if (!list->second_pass &&
        !keep_if_long(list, list->epoch_number, &(struct entry){ .kind = EPOCH, .epoch = epoch }))
        free_epoch(epoch);
}

struct pta_call_list *pta_call_list_new(bool timed, uint64_t first_tsc)
{
    struct pta_call_list *list = calloc(1, sizeof *list);
    if (!list)
        return NULL;
    list->listener = (struct pta_listener){ on_begin, on_reveal, on_enter, on_leave, on_end };
    list->timed = timed;
    list->first_tsc = first_tsc;
    return list;
}

struct pta_listener *pta_call_list_listener(struct pta_call_list *list)
{
    return &list->listener;
}

void pta_call_list_add_gap(struct pta_call_list *list, uint64_t from_tsc, uint64_t to_tsc,
                           enum pta_gap_reason reason)
{
    struct entry gap = { .kind = GAP, .reason = (uint8_t)reason, .ended = true };
    gap.tsc = stamp(list, from_tsc);
    gap.end_tsc = stamp(list, to_tsc);
    add(list, &gap);
}

void pta_call_list_end_pass(struct pta_call_list *list)
{
    if (list->gap.reason != PTA_GAP_COUNT && (list->gap.tsc || !list->timed))
        end_gap(list, list->gap.end_tsc);
    list->gap.kind = CALL;
    if (!list->second_pass)
        list->numbered = list->sequence = 0;
    list->second_pass = true;
}

static bool is_ready(const struct pta_call_list *list, struct entry *entry)
{
    if (entry->kind == EPOCH)
        return entry->epoch->complete;
    if (entry->ended)
        return true;
    const struct entry *known = long_entry(list, list->numbered - (list->queue.count - list->head));
    if (!known || known->kind != CALL)
        return false;
    entry->end_tsc = pta_max(known->end_tsc, entry->tsc);
    entry->flags = known->flags;
    return true;
}

static int tell(const struct pta_call_list *list, const struct entry *entry, int32_t level,
                uint64_t tsc, struct pta_event *event)
{
    *event = (struct pta_event){ .kind = PTA_EVENT_GAP,
                                 .flags = list->timed ? 0 : PTA_UNTIMED,
                                 .reason = entry->reason,
                                 .tsc = tsc,
                                 .end_tsc = entry->end_tsc };
    if (entry->kind == GAP)
        return 1;
    const struct epoch *epoch = list->told.epoch;
    event->kind = PTA_EVENT_CALL;
    event->flags |= entry->flags | (epoch->anchored ? 0 : PTA_UNANCHORED);
    event->function = entry->function;
    level += (int32_t)epoch->callers.count;
    event->depth = level > 0 ? (uint32_t)level : 0;
    return 1;
}

int pta_call_list_next(struct pta_call_list *list, struct pta_event *event)
{
    while (!list->failed) {
        if (list->callers_left) {
            int32_t level = -(int32_t)list->callers_left--;
            return tell(list, &list->told.epoch->callers.items[list->callers_left], level,
                        list->told.tsc, event);
        }
        struct entry *entry =
            list->head < list->queue.count ? &list->queue.items[list->head] : NULL;
        if (!entry || !is_ready(list, entry)) {
            list->queue.count -= list->head;
            if (entry)
                memmove(list->queue.items, entry, list->queue.count * sizeof *entry);
            list->head = 0;
            return 0;
        }
        list->head++;
        if (entry->kind != EPOCH)
            return tell(list, entry, entry->level, entry->tsc, event);
        free_epoch(list->told.epoch);
        list->told = *entry;
        list->callers_left = entry->epoch->callers.count;
    }
    return -ENOMEM;
}

void pta_call_list_free(struct pta_call_list *list)
{
    if (!list)
        return;
    if (!list->second_pass)
        free_epoch(list->epoch);
    free_epoch(list->told.epoch);
    for (size_t i = list->head; i < list->queue.count; i++)
        if (list->queue.items[i].kind == EPOCH)
            free_epoch(list->queue.items[i].epoch);
    pta_array_each (entry, &list->long_entries)
        if (entry->kind == EPOCH)
            free_epoch(entry->epoch);
    pta_array_free(&list->queue);
    pta_array_free(&list->long_entries);
    pta_array_free(&list->open);
    pta_map_free(&list->long_index);
    free(list);
}
