#include "agent/watch/watches.h"

#include <errno.h>
#include <string.h>

#include "exporters/base/text.h"

static const struct pta_metric duration_metric = { "ptagent_watch_duration_seconds",
                                                   "Durations of the watched calls that were timed",
                                                   PTA_DURATIONS,
                                                   { "function" } };
static const struct pta_metric untimed_metric = {
    "ptagent_watch_untimed_calls_total",
    "Watched calls whose entry was seen, but not their exit",
    PTA_COUNTER,
    { "function" }
};
static const struct pta_metric slow_metric = { "ptagent_watch_slow_calls_total",
                                               "Watched calls over their threshold, timed or not",
                                               PTA_COUNTER,
                                               { "function" } };

static const char *name_of(const struct pta_watches *watches, const struct pta_watch *watch)
{
    return watch->function ? pta_catalog_function_name(&watches->store->catalog, watch->function)
                           : watch->request.name;
}

/* Needs the capture lock. */
static void collect(struct pta_watches *watches, struct pta_watch *watch)
{
    struct pta_trap_plan *trap = watch->trap;
    const char *const *labels = PTA_LABELS(name_of(watches, watch));
    pta_readings_observe(watches->readings, &duration_metric, labels, 0, 0, 0);
    pta_array_each (ns, &trap->durations_ns) {
        pta_histogram_add(&watch->durations, pta_histogram_bucket(*ns), 1);
        pta_readings_observe(watches->readings, &duration_metric, labels, *ns, 1, 0);
        watch->total_ns += *ns;
        watch->max_ns = pta_max(watch->max_ns, *ns);
    }
    pta_readings_add(watches->readings, &untimed_metric, labels, (double)trap->untimed);
    pta_readings_add(watches->readings, &slow_metric, labels, (double)trap->slow);
    watch->untimed += trap->untimed;
    watch->slow += trap->slow;
    watch->rate_limited += trap->rate_limited;
    trap->durations_ns.count = trap->untimed = trap->slow = trap->rate_limited = 0;
}

void pta_watches_collect(struct pta_watches *watches)
{
    if (!watches->count)
        return;
    pthread_mutex_lock(&watches->capture->lock);
    pta_watcher_serve(watches->capture);
    for (size_t i = 0; i < watches->count; i++)
        if (watches->all[i].trap)
            collect(watches, &watches->all[i]);
    pthread_mutex_unlock(&watches->capture->lock);
}

/* Needs the capture lock, and no breakpoints set. */
static void clear_trap(struct pta_watches *watches, struct pta_watch *watch)
{
    collect(watches, watch);
    pta_array_free(&watch->trap->durations_ns);
    *watch->trap = (struct pta_trap_plan){ 0 };
    watch->trap = NULL;
}

static void lift(struct pta_watches *watches, struct pta_watch *watch)
{
    struct pta_capture *capture = watches->capture;
    struct pta_error error;
    if (!watch->trap)
        return;
    pthread_mutex_lock(&capture->lock);
    pta_watcher_leave(capture, NULL);
    clear_trap(watches, watch);
    pta_watcher_apply(capture, &error);
    pthread_mutex_unlock(&capture->lock);
}

/* Needs the capture lock. */
static int set_trap(struct pta_watches *watches, struct pta_watch *watch,
                    const struct pta_match *match, struct pta_error *error)
{
    struct pta_capture *capture = watches->capture;
    struct pta_trap_plan *trap = NULL;
    unsigned unused = PTA_BREAKPOINTS;
    for (size_t i = PTA_MAX_TRAPS; i-- > 0;) {
        struct pta_trap_plan *other = &capture->watcher.traps[i];
        unused -= other->watch ? 1 + other->target.exit_count : 0;
        trap = other->watch ? trap : other;
    }
    if (!trap || unused < 2)
        return pta_fail(error, EBUSY, "remove one with DELETE /watch?function=NAME",
                        "other watches use the CPU's %d breakpoints", PTA_BREAKPOINTS);
    pta_watcher_leave(capture, NULL);
    *trap = (struct pta_trap_plan){ .watch = watch->number,
                                    .has_threshold = watch->request.has_threshold,
                                    .threshold_ns = watch->request.threshold_ns };
    pta_watch_target_of(watches->store->space, match, unused, &trap->target);
    int result = pta_watcher_apply(capture, error);
    if (result < 0) {
        struct pta_error again;
        *trap = (struct pta_trap_plan){ 0 };
        pta_watcher_apply(capture, &again);
        return -(error->code = result == -ENOMEM ? ENOMEM : EBUSY);
    }
    watch->trap = trap;
    watch->function = match->function;
    return 0;
}

static int find(struct pta_watches *watches, const char *name, struct pta_lookup *lookup,
                struct pta_error *error)
{
    int result = pta_space_lookup(watches->store->space, name, lookup, error);
    if (result == 0 && lookup->matches[0].is_indirect)
        return pta_fail(error, EINVAL,
                        "watch the implementation that /functions shows, or a caller",
                        "%s only chooses an implementation for this CPU, once", name);
    if (result < 0 && result != -ENOENT && error)
        error->code = EINVAL;
    return result;
}

static int place(struct pta_watches *watches, struct pta_watch *watch,
                 const struct pta_lookup *lookup)
{
    pthread_mutex_lock(&watches->capture->lock);
    int result = set_trap(watches, watch, &lookup->matches[0], &watch->note);
    pthread_mutex_unlock(&watches->capture->lock);
    if (result == 0)
        watch->note = (struct pta_error){ 0 };
    if (result == 0 && (lookup->is_inlined || lookup->count > 1))
        pta_fail(&watch->note, ENOTSUP, "watch a caller, to see them all",
                 "calls that the compiler %s are not seen",
                 lookup->is_inlined ? "inlined" : "sent to a specialised copy");
    return result;
}

static void remove_at(struct pta_watches *watches, size_t index)
{
    lift(watches, &watches->all[index]);
    pta_histogram_free(&watches->all[index].durations);
    memmove(&watches->all[index], &watches->all[index + 1],
            (--watches->count - index) * sizeof *watches->all);
}

size_t pta_watches_remove(struct pta_watches *watches, const char *name)
{
    size_t before = watches->count;
    for (size_t i = watches->count; i-- > 0;)
        if (!name || strcmp(name, watches->all[i].request.name) == 0 ||
            strcmp(name, name_of(watches, &watches->all[i])) == 0)
            remove_at(watches, i);
    return before - watches->count;
}

struct pta_watch *pta_watches_add(struct pta_watches *watches,
                                  const struct pta_watch_request *request, bool may_wait,
                                  struct pta_error *error)
{
    struct pta_lookup lookup;
    int found = find(watches, request->name, &lookup, error);
    if (found < 0 && !may_wait)
        return NULL;
    pta_watches_remove(watches, found < 0 ? request->name
                                          : pta_catalog_function_name(&watches->store->catalog,
                                                                      lookup.matches[0].function));
    if (watches->count == PTA_MAX_WATCHES) {
        pta_fail(error, EBUSY, "remove one with DELETE /watch?function=NAME",
                 "there are %d watches already", PTA_MAX_WATCHES);
        return NULL;
    }
    struct pta_watch *watch = &watches->all[watches->count++];
    *watch = (struct pta_watch){ .number = ++watches->last_number, .request = *request };
    if (found < 0) {
        watch->note = *error;
    } else if (place(watches, watch, &lookup) < 0 && !may_wait) {
        *error = watch->note;
        remove_at(watches, watches->count - 1);
        return NULL;
    }
    return watch;
}

void pta_watches_follow_code(struct pta_watches *watches)
{
    for (size_t i = 0; i < watches->count; i++) {
        struct pta_watch *watch = &watches->all[i];
        struct pta_lookup lookup;
        struct pta_symbol symbol;
        if (watch->trap) {
            pta_space_symbol(watches->store->space, watch->trap->target.entry, UINT64_MAX, &symbol);
            if (symbol.function == watch->function)
                continue;
            lift(watches, watch);
            pta_fail(&watch->note, ENOENT, "it resumes if that is loaded again",
                     "its library was unloaded");
        }
        if (watch->note.code == ENOENT && find(watches, watch->request.name, &lookup, NULL) == 0)
            place(watches, watch, &lookup);
    }
}

void pta_watches_resume(struct pta_watches *watches)
{
    struct pta_error error;
    pthread_mutex_lock(&watches->capture->lock);
    if (pta_watcher_apply(watches->capture, &error) < 0)
        watches->capture->watcher.reason = error;
    pthread_mutex_unlock(&watches->capture->lock);
}

static void read_letter(struct pta_capture *capture, struct pta_trigger trigger)
{
    pta_watcher_serve(capture); /* first, since it frees threads that have ended */
    struct pta_thread *thread = pta_threads_add(&capture->threads, trigger.tid);
    if (!thread)
        return;
    if (!thread->name_read_tsc)
        pta_threads_rename(&capture->threads, thread, NULL);
    trigger.start_tsc = trigger.earliest_tsc =
        pta_since(trigger.end_tsc, pta_ns_to_ticks(&capture->clock.timebase, trigger.duration_ns));
    pta_evidence_hand_over(capture, thread, &trigger);
    capture->needs_scan |= !thread->sampler;
}

void pta_watches_read_mail(struct pta_watches *watches, struct pta_mailbox *mailbox)
{
    struct pta_capture *capture = watches->capture;
    if (mailbox->has_spans && !capture->watcher.has_spans) {
        pthread_mutex_lock(&capture->lock);
        capture->watcher.has_spans = true;
        pthread_mutex_unlock(&capture->lock);
        pta_watches_resume(watches);
    }
    for (struct pta_letter *letter = mailbox->slots;
         letter < mailbox->slots + PTA_COUNT(mailbox->slots); letter++) {
        if (letter->state != PTA_LETTER_FULL)
            continue;
        pthread_mutex_lock(&capture->lock);
        read_letter(capture, letter->trigger);
        pthread_mutex_unlock(&capture->lock);
        letter->state = PTA_LETTER_FREE;
    }
}

void pta_watches_take_trigger(struct pta_watches *watches, const struct pta_item *item,
                              uint64_t id_base, const struct pta_timebase *timebase)
{
    const struct pta_trigger *trigger = &item->trigger;
    uint64_t id = pta_captures_add(&watches->captures, watches->store, item, id_base, timebase);
    for (struct pta_watch *watch = watches->all; id && watch < watches->all + watches->count;
         watch++) {
        if (watch->number != trigger->watch || trigger->kind != PTA_TRIGGER_SLOW_CALL)
            continue;
        const char *const *labels = PTA_LABELS(name_of(watches, watch));
        pta_readings_observe(watches->readings, &duration_metric, labels, trigger->duration_ns, 0,
                             id);
        if (trigger->unproven_return) {
            pta_readings_add(watches->readings, &slow_metric, labels, 1);
            watch->slow++;
        }
    }
}

static json_t *quantile(const struct pta_watch *watch, double which)
{
    uint64_t ns;
    return pta_histogram_quantile(&watch->durations, NULL, which, &ns)
               ? json_integer((json_int_t)pta_min(ns, watch->max_ns))
               : json_null();
}

/* Needs the capture lock. */
static void add_reach(json_t *json, const struct pta_capture *capture,
                      const struct pta_trap_plan *trap)
{
    const struct pta_watcher *watcher = &capture->watcher;
    double share = watcher->lookouts.count ? 1 : 0;
    bool is_paced = false;
    pta_array_each (lookout, &watcher->lookouts) {
        const struct pta_probe *probe = &(*lookout)->probes[trap - watcher->traps];
        share = probe->share < share ? probe->share : share;
        is_paced |= probe->is_paced;
    }
    json_object_update_new(
        json, json_pack("{sfsIsIsI}", "timed_share", share, "resolution_ns",
                        (json_int_t)(is_paced ? pta_watcher_beat_ns(capture, trap) : 0), "threads",
                        (json_int_t)watcher->lookouts.count, "unwatched_threads",
                        (json_int_t)watcher->unwatched_threads));
}

json_t *pta_watch_json(struct pta_watches *watches, const struct pta_watch *watch)
{
    const struct pta_catalog *catalog = &watches->store->catalog;
    uint64_t calls = pta_histogram_count(&watch->durations);
    json_t *json = json_pack(
        "{sososisssosIsIsIsIsososososI}", "function", pta_json_text(name_of(watches, watch)),
        "module",
        watch->function ? pta_json_text(pta_catalog_function_module(catalog, watch->function))
                        : json_null(),
        "pid", watches->store->pid, "state", watch->trap ? "armed" : "waiting", "slower_than_ns",
        watch->request.has_threshold ? json_integer((json_int_t)watch->request.threshold_ns)
                                     : json_null(),
        "calls", (json_int_t)calls, "untimed_calls", (json_int_t)watch->untimed, "slow_calls",
        (json_int_t)watch->slow, "rate_limited", (json_int_t)watch->rate_limited, "p50_ns",
        quantile(watch, 0.5), "p99_ns", quantile(watch, 0.99), "p999_ns", quantile(watch, 0.999),
        "max_ns", calls ? json_integer((json_int_t)watch->max_ns) : json_null(), "total_ns",
        (json_int_t)watch->total_ns);

    pthread_mutex_lock(&watches->capture->lock);
    const struct pta_watcher *watcher = &watches->capture->watcher;
    const struct pta_error *note =
        watch->trap && (watcher->unwatched_threads || !watcher->lookouts.count) ? &watcher->reason
                                                                                : &watch->note;
    if (watch->trap)
        add_reach(json, watches->capture, watch->trap);
    if (note->code)
        json_object_update_new(json, json_pack("{soso}", "note", pta_json_text(note->cause),
                                               "remedy", pta_json_text(note->remedy)));
    pthread_mutex_unlock(&watches->capture->lock);
    return json;
}

void pta_watches_free(struct pta_watches *watches)
{
    for (struct pta_watch *watch = watches->all; watch < watches->all + watches->count; watch++) {
        if (watch->trap)
            pta_array_free(&watch->trap->durations_ns);
        pta_histogram_free(&watch->durations);
    }
    pta_captures_free(&watches->captures);
}
