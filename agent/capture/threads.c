#include "agent/capture/threads.h"

#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

#include "agent/capture/sysfs.h"
#include "agent/capture/windows.h"
#include "decode/base/now.h"
#include "decode/base/units.h"

static bool matches(const char *patterns, const struct pta_thread *thread)
{
    char tid[16], entry[256];
    snprintf(tid, sizeof tid, "%d", thread->tid);
    for (size_t span; *(patterns += strspn(patterns, ",")); patterns += span) {
        size_t length;
        span = strcspn(patterns, ",");
        snprintf(entry, sizeof entry, "%.*s", (int)span, patterns);
        char *pattern = (char *)pta_trim(entry, &length);
        pattern[length] = '\0';
        /* The kernel cuts names short, so a longer one matches by its start. */
        if (strcmp(pattern, tid) == 0 || fnmatch(pattern, thread->name, FNM_CASEFOLD) == 0 ||
            strncmp(pattern, thread->name, PTA_THREAD_NAME_SIZE - 1) == 0)
            return true;
    }
    return false;
}

void pta_threads_plan(struct pta_threads *threads, struct pta_thread *thread,
                      const struct pta_thread_plan *plan)
{
    thread->plan = *plan;
    thread->selected = plan->choice == PTA_CHOSEN_BY_NAME
                           ? !threads->patterns[0] || matches(threads->patterns, thread)
                           : plan->choice == PTA_CHOSEN;
}

struct pta_thread *pta_threads_add(struct pta_threads *threads, pid_t tid)
{
    struct pta_thread *thread = pta_threads_find(threads, tid);
    if (thread)
        return thread;
    thread = malloc(sizeof *thread);
    if (!thread || !pta_array_reserve(&threads->all, threads->all.count + 1) ||
        !pta_map_put(&threads->by_tid, (uint64_t)tid, (uint64_t)thread)) {
        free(thread);
        return NULL;
    }
    *thread = (struct pta_thread){ .tid = tid,
                                   .scan = threads->scan,
                                   .index = threads->all.count,
                                   .waiting_since_ns = pta_now_ns() };
    pta_threads_plan(threads, thread, &threads->plan);
    threads->all.items[threads->all.count++] = thread;
    threads->has_new = true;
    return thread;
}

void pta_threads_rename(struct pta_threads *threads, struct pta_thread *thread, const char *name)
{
    char folder[48], read[PTA_THREAD_NAME_SIZE + 1];
    if (!name) {
        snprintf(folder, sizeof folder, "/proc/self/task/%d", thread->tid);
        name = pta_sysfs_text(folder, "comm", read, sizeof read) ? read : NULL;
    }
    if (name)
        snprintf(thread->name, sizeof thread->name, "%.*s", PTA_THREAD_NAME_SIZE - 1, name);
    thread->name_read_tsc = pta_now_tsc();
    pta_threads_plan(threads, thread, &thread->plan);
}

void pta_threads_end(struct pta_threads *threads, struct pta_thread *thread)
{
    threads->ended += !thread->ended;
    thread->ended = true;
}

void pta_threads_remove(struct pta_threads *threads, struct pta_thread *thread)
{
    struct pta_thread *last = threads->all.items[--threads->all.count];
    threads->all.items[last->index = thread->index] = last;
    threads->ended -= thread->ended;
    pta_map_remove(&threads->by_tid, (uint64_t)thread->tid);
    free(thread);
}

void pta_threads_free(struct pta_threads *threads)
{
    pta_array_each (thread, &threads->all)
        free(*thread);
    pta_array_free(&threads->all);
    pta_map_free(&threads->by_tid);
}

struct pta_item *pta_thread_item(const struct pta_thread *thread, enum pta_item_kind kind,
                                 uint64_t tsc, size_t size)
{
    struct pta_item *item = pta_item_new(kind, size);
    if (item) {
        item->tid = thread->tid;
        item->tsc = tsc;
        memcpy(item->thread_name, thread->name, sizeof item->thread_name);
    }
    return item;
}

struct pta_item *pta_thread_sample_item(const struct pta_thread *thread,
                                        const struct pta_snapshot *snapshot, uint64_t cpu_ns)
{
    struct pta_item *item =
        pta_thread_item(thread, PTA_ITEM_SAMPLE, snapshot->tsc, snapshot->stack_size);
    if (!item)
        return NULL;
    if (snapshot->stack_size)
        memcpy(item->data, snapshot->stack, snapshot->stack_size);
    item->sample.snapshot = *snapshot;
    item->sample.snapshot.stack = item->data;
    item->sample.cpu_ns = cpu_ns;
    item->window = thread->window ? thread->window->number : 0;
    return item;
}
