#include "agent/store/store.h"

#include <errno.h>
#include <string.h>

#include "decode/base/util.h"

/* Divisors of PTAGENT_MEMORY. An eighth is the capture batch's, and the rest is for answers. */
enum {
    DECODER_SHARE = 4,
    WINDOWS_SHARE = 8,
    MODULES_SHARE = 8,
    CATALOG_SHARE = 8,
    HISTORY_SHARE = 24, /* twice */
    SAMPLES_SHARE = 32,
};

#define WINDOW_MINUTES 30
#define MAX_ADDRESSES 384
#define MAX_INLINED 32

int pta_store_init(struct pta_store *store, const struct pta_settings *settings, pid_t pid)
{
    uint64_t memory = settings->memory_bytes;
    *store = (struct pta_store){
        .pid = pid,
        .memory_bytes = memory,
        .samples.limit = memory / SAMPLES_SHARE,
        .history = { .total.catalog = &store->catalog, .limit = memory / HISTORY_SHARE },
        .current.catalog = &store->catalog,
    };
    const struct pta_modules_options options = {
        .debug_dirs = settings->debug_dir[0] ? settings->debug_dir : NULL,
        .cache_limit = memory / MODULES_SHARE,
        .live = true,
    };
    if ((store->modules = pta_modules_new(&store->catalog, &options)) &&
        (store->space = pta_space_new(store->modules, pid)) &&
        (store->unwinder = pta_unwinder_new(store->space)))
        return 0;
    return -ENOMEM;
}

void pta_store_free(struct pta_store *store)
{
    pta_window_log_free(&store->windows);
    pta_sample_log_free(&store->samples);
    pta_history_free(&store->history);
    pta_report_clear(&store->current);
    if (store->windows.decoder)
        pta_decoder_free(store->windows.decoder);
    if (store->unwinder)
        pta_unwinder_free(store->unwinder);
    if (store->space)
        pta_space_free(store->space);
    if (store->modules)
        pta_modules_free(store->modules);
    pta_catalog_free(&store->catalog);
}

bool pta_store_lacks_mapping(struct pta_store *store, const struct pta_batch *batch)
{
    struct pta_region region;
    for (const struct pta_item *item = batch->first; item; item = item->next)
        if (item->kind == PTA_ITEM_SAMPLE &&
            !pta_space_find(store->space, item->sample.snapshot.registers[PTA_RIP], item->tsc,
                            &region))
            return true;
    return false;
}

/* It never forgets. Once full, it gets a frame per function and not per address, and no new names
 * of threads. */
static bool is_catalog_full(const struct pta_store *store)
{
    return pta_catalog_size(&store->catalog) > store->memory_bytes / CATALOG_SHARE;
}

static uint32_t thread_name_of(struct pta_store *store, const char *name)
{
    bool is_known = pta_pool_find(&store->catalog.texts, name, strlen(name));
    return pta_catalog_add_text(&store->catalog,
                                is_known || !is_catalog_full(store) ? name : "[other]");
}

/* Fills `frames` from its end, and returns the index of the outermost. */
static size_t name_frames(struct pta_store *store, const struct pta_anchor *stack,
                          uint32_t frames[PTA_MAX_STACK_DEPTH], bool *complete)
{
    bool by_function = is_catalog_full(store);
    size_t first = PTA_MAX_STACK_DEPTH;
    for (uint32_t i = 0; i < stack->count; i++) {
        uint64_t address = stack->addresses[i];
        if (by_function) {
            struct pta_symbol symbol;
            pta_space_symbol(store->space, address, stack->tsc, &symbol);
            address = symbol.start;
        }
        uint32_t inlined[MAX_INLINED];
        size_t count = pta_space_frames(store->space, address, stack->tsc, inlined,
                                        by_function ? 1 : MAX_INLINED);
        if (count >= first) {
            *complete = false;
            break;
        }
        memcpy(frames + (first -= count), inlined, count * sizeof *frames);
    }
    return first;
}

static void add_to_profile(struct pta_store *store, const struct pta_item *item,
                           const struct pta_anchor *unwound)
{
    uint64_t *totals = store->current.totals;
    uint32_t frames[PTA_MAX_STACK_DEPTH];
    frames[PTA_MAX_STACK_DEPTH - 1] = 0;
    bool complete = unwound->complete;
    size_t first = name_frames(store, unwound, frames, &complete);
    struct pta_stack stack = { .thread_name = thread_name_of(store, item->thread_name),
                               .depth = (uint32_t)(PTA_MAX_STACK_DEPTH - first),
                               .frames = frames + first,
                               .samples = 1,
                               .cpu_ns = item->sample.cpu_ns };
    struct pta_logged_sample *logged =
        pta_sample_log_add(&store->samples, stack.depth, &totals[PTA_TOTAL_EVICTIONS]);
    if (logged) {
        *logged = (struct pta_logged_sample){ item->tsc,         stack.cpu_ns, item->tid,
                                              stack.thread_name, stack.depth,  !complete };
        memcpy(logged->frames, stack.frames, stack.depth * sizeof *frames);
    }
    uint32_t innermost =
        pta_catalog_frame(&store->catalog, frames[PTA_MAX_STACK_DEPTH - 1])->function;
    if (item->sample.is_evidence)
        return;
    totals[PTA_TOTAL_STACK_SAMPLES]++;
    totals[PTA_TOTAL_UNNAMED_SAMPLES] += pta_catalog_function(&store->catalog, innermost)->unnamed;
    totals[PTA_TOTAL_TRUNCATED_STACKS] += !complete;
    /* In a flame graph, the outermost frame that was reached must not pass for a root. */
    if (!complete) {
        frames[first - 1] = pta_catalog_add_label_frame(&store->catalog, "[truncated]");
        stack.frames--;
        stack.depth++;
    }
    if (pta_report_add_sample(&store->current, &stack) == 0)
        store->sampled_ns += stack.cpu_ns;
    else
        totals[PTA_TOTAL_DROPPED_SAMPLES]++;
}

static void add_sample(struct pta_store *store, const struct pta_item *item)
{
    uint64_t addresses[MAX_ADDRESSES];
    struct pta_anchor stack = { .tsc = item->tsc, .addresses = addresses };
    stack.count = (uint32_t)pta_unwind(store->unwinder, &item->sample.snapshot, addresses,
                                       MAX_ADDRESSES, &stack.complete);
    if (item->window)
        pta_window_log_anchor(&store->windows, item->window, &stack);
    if (item->sample.cpu_ns || item->sample.is_evidence)
        add_to_profile(store, item, &stack);
}

static void add_trace(struct pta_store *store, const struct pta_item *item)
{
    struct pta_window_log *log = &store->windows;
    uint64_t *totals = store->current.totals;
    if (!log->decoder)
        log->decoder =
            pta_decoder_new(store->space, PTA_ENGINE_FAST, store->memory_bytes / DECODER_SHARE);
    if (!log->decoder) {
        totals[PTA_TOTAL_DROPPED_WINDOWS] += item->kind == PTA_ITEM_WINDOW_OPEN;
        return;
    }
    /* Room is made first, so that the newest trace stays however large it is. */
    if (item->size >= 4 * PTA_KIB || item->kind == PTA_ITEM_WINDOW_OPEN)
        totals[PTA_TOTAL_EVICTIONS] +=
            pta_window_log_fit(log, pta_since(store->memory_bytes / WINDOWS_SHARE, item->size));
    pta_window_log_add(log, item, totals);
}

void pta_store_add(struct pta_store *store, const struct pta_item *item)
{
    if (item->kind == PTA_ITEM_MAPPING)
        pta_space_map(store->space, &item->mapping);
    else if (item->kind == PTA_ITEM_SAMPLE)
        add_sample(store, item);
    else
        add_trace(store, item);
}

void pta_store_add_unsampled(struct pta_store *store, const char *label, uint64_t cpu_ns)
{
    if (!cpu_ns)
        return;
    uint32_t frame = pta_catalog_add_label_frame(&store->catalog, label);
    pta_report_add_sample(&store->current,
                          &(struct pta_stack){ .depth = 1, .frames = &frame, .cpu_ns = cpu_ns });
}

void pta_store_collect(struct pta_store *store)
{
    if (store->windows.decoder)
        pta_decoder_collect(store->windows.decoder, &store->current);
}

void pta_store_fit(struct pta_store *store, uint64_t needed_tsc)
{
    store->current.totals[PTA_TOTAL_EVICTIONS] +=
        pta_history_fit(&store->history) +
        pta_window_log_fit(&store->windows, store->memory_bytes / WINDOWS_SHARE * 9 / 8);
    const struct pta_report *total = &store->history.total;
    uint64_t minute = 60 * total->origin.timebase.tsc_hz;
    uint64_t oldest =
        pta_window_log_expire(&store->windows, pta_since(total->to_tsc, WINDOW_MINUTES * minute));
    /* Answers under way may hold older windows than the log does, so allow them a minute. */
    pta_space_forget(store->space,
                     pta_since(pta_min(pta_min(oldest, total->to_tsc), needed_tsc), minute));
}

void pta_store_shed(struct pta_store *store)
{
    pta_window_log_fit(&store->windows, store->memory_bytes / WINDOWS_SHARE / 4);
    pta_modules_trim(store->modules);
    store->current.totals[PTA_TOTAL_EVICTIONS]++;
}
