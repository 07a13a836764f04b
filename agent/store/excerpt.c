#include "agent/store/excerpt.h"

#include <errno.h>

#include "decode/base/util.h"

/* With no span asked for: this much trace, or more for a limit that it could not fill. */
#define RECENT_BYTES (384 * PTA_KIB)
#define BYTES_PER_CALL 8
/* Other threads' newest windows may take the answer to this many times that, which by default is
 * two full rings and some small ones. Listing a full ring takes up to 15 ms. */
#define THREADS_FACTOR 3

struct sample_search {
    struct pta_excerpt *excerpt;
    const struct pta_query *query;
    size_t count;
};

static bool is_asked_for(const struct pta_query *query, int32_t tid, uint64_t from, uint64_t to)
{
    return (!query->tid || query->tid == tid) && to >= query->from_tsc &&
           (!query->to_tsc || from <= query->to_tsc);
}

static void copy_sample(const struct pta_logged_sample *sample, void *context)
{
    struct sample_search *search = context;
    if (is_asked_for(search->query, sample->tid, sample->tsc, sample->tsc)) {
        pta_buffer_add(&search->excerpt->sample_bytes, sample,
                       pta_logged_sample_size(sample->depth));
        search->count++;
    }
}

static int by_thread_and_time(const void *a, const void *b)
{
    const struct pta_logged_sample *x = *(void *const *)a, *y = *(void *const *)b;
    return x->tid != y->tid ? x->tid - y->tid : pta_compare(x->tsc, y->tsc);
}

static bool index_samples(struct pta_excerpt *excerpt, size_t count)
{
    if (excerpt->sample_bytes.failed || !pta_array_reserve(&excerpt->samples, count))
        return false;
    for (size_t at = 0; at < excerpt->sample_bytes.size;) {
        const struct pta_logged_sample *sample = (const void *)(excerpt->sample_bytes.bytes + at);
        excerpt->samples.items[excerpt->samples.count++] = sample;
        at += pta_logged_sample_size(sample->depth);
    }
    if (count)
        qsort(excerpt->samples.items, count, sizeof(void *), by_thread_and_time);
    return true;
}

static bool take_samples(struct pta_excerpt *excerpt, const struct pta_sample_log *log,
                         const struct pta_query *query)
{
    struct sample_search search = { excerpt, query, 0 };
    if (!query->instructions)
        pta_sample_log_each(log, copy_sample, &search);
    return index_samples(excerpt, search.count);
}

static int by_thread_and_number(const void *a, const void *b)
{
    const struct pta_kept_window *x = *(void *const *)a, *y = *(void *const *)b;
    return x->tid != y->tid ? x->tid - y->tid : pta_compare(x->number, y->number);
}

static int newest_first(const void *a, const void *b)
{
    const struct pta_kept_window *x = *(void *const *)a, *y = *(void *const *)b;
    return x->end_tsc != y->end_tsc ? pta_compare(y->end_tsc, x->end_tsc)
                                    : pta_compare(y->number, x->number);
}

static void keep_newest(struct pta_excerpt *excerpt, uint64_t budget)
{
    struct pta_map seen = { 0 };
    size_t kept = 0, bytes = 0;
    qsort(excerpt->windows.items, excerpt->windows.count, sizeof(void *), newest_first);
    pta_array_each (entry, &excerpt->windows) {
        struct pta_kept_window *window = *entry;
        bool is_first = !pta_map_get(&seen, (uint64_t)window->tid);
        pta_map_put(&seen, (uint64_t)window->tid, 1);
        if (bytes < budget || (is_first && bytes + window->bytes.size <= budget * THREADS_FACTOR)) {
            bytes += window->bytes.size;
            excerpt->windows.items[kept++] = window;
        } else {
            excerpt->older_tsc = pta_max(excerpt->older_tsc, window->end_tsc);
            pta_kept_window_release(window);
        }
    }
    excerpt->windows.count = kept;
    pta_map_free(&seen);
}

static bool take_windows(struct pta_excerpt *excerpt, const struct pta_window_log *log,
                         const struct pta_query *query)
{
    if (!pta_array_reserve(&excerpt->windows, log->entries.count))
        return false;
    excerpt->older_tsc = log->forgotten_tsc;
    pta_array_each (entry, &log->entries) {
        struct pta_kept_window *kept = entry->kept;
        if (kept->bytes.size &&
            is_asked_for(query, kept->tid, kept->config.reference_tsc, kept->end_tsc)) {
            kept->users++;
            excerpt->windows.items[excerpt->windows.count++] = kept;
        }
    }
    if (!excerpt->windows.count)
        return true;
    if (query->limit && !query->from_tsc)
        keep_newest(excerpt,
                    pta_max(RECENT_BYTES, pta_min(query->limit, UINT32_MAX) * BYTES_PER_CALL));
    qsort(excerpt->windows.items, excerpt->windows.count, sizeof(void *), by_thread_and_number);
    return true;
}

int pta_excerpt_take(struct pta_excerpt *excerpt, const struct pta_sample_log *samples,
                     const struct pta_window_log *windows, const struct pta_query *query)
{
    *excerpt = (struct pta_excerpt){ 0 };
    if (take_samples(excerpt, samples, query) && take_windows(excerpt, windows, query))
        return 0;
    pta_excerpt_free(excerpt);
    return -ENOMEM;
}

int pta_excerpt_copy(struct pta_excerpt *copy, const struct pta_excerpt *excerpt)
{
    *copy = (struct pta_excerpt){ .older_tsc = excerpt->older_tsc };
    pta_buffer_add(&copy->sample_bytes, excerpt->sample_bytes.bytes, excerpt->sample_bytes.size);
    if (!index_samples(copy, excerpt->samples.count) ||
        !pta_array_reserve(&copy->windows, excerpt->windows.count) ||
        !pta_array_reserve(&copy->marks, excerpt->marks.count)) {
        pta_excerpt_free(copy);
        return -ENOMEM;
    }
    pta_array_each (window, &excerpt->windows)
        (copy->windows.items[copy->windows.count++] = *window)->users++;
    pta_array_each (mark, &excerpt->marks)
        copy->marks.items[copy->marks.count++] = *mark;
    return 0;
}

void pta_excerpt_free(struct pta_excerpt *excerpt)
{
    pta_array_free(&excerpt->marks);
    pta_array_each (window, &excerpt->windows)
        pta_kept_window_release(*window);
    pta_array_free(&excerpt->windows);
    pta_array_free(&excerpt->samples);
    pta_buffer_free(&excerpt->sample_bytes);
}
