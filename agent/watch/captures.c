#include "agent/watch/captures.h"

#include <gnu/lib-names.h>
#include <string.h>

#include "agent/watch/watcher.h"
#include "decode/base/util.h"
#include "decode/model/select.h"
#include "exporters/base/text.h"

/* Of these, half are the newest and half the slowest of the rest. */
#define MAX_CAPTURES 64
#define MEMORY_SHARE 4
/* What a trigger with no duration shows of the time before it. */
#define LEAD_UP_NS (100 * PTA_MILLISECOND)
#define CALL_OPCODE 0xe8

static bool has_duration(const struct pta_trigger *trigger)
{
    return trigger->kind == PTA_TRIGGER_SLOW_CALL || trigger->kind == PTA_TRIGGER_SPAN;
}

/* A return address may also be reached by a jump, or from another function called there. */
static bool is_proven(struct pta_store *store, const struct pta_kept_capture *capture)
{
    const struct pta_trigger *trigger = &capture->trigger;
    uint8_t opcode = 0;
    pta_space_read(store->space, trigger->unproven_return - 5, trigger->end_tsc, &opcode, 1);
    pta_array_each (sample, &capture->excerpt.samples) {
        for (uint32_t i = 0; (*sample)->tsc > trigger->proof_tsc && i < (*sample)->depth; i++) {
            const struct pta_frame *frame =
                pta_catalog_frame(&store->catalog, (*sample)->frames[i]);
            if (frame->function == trigger->function ||
                (opcode == CALL_OPCODE && frame->address == trigger->unproven_return - 1))
                return true;
        }
    }
    return false;
}

static bool add_marks(struct pta_kept_capture *capture, const struct pta_item *item,
                      const struct pta_timebase *timebase)
{
    const struct pta_trigger *trigger = &capture->trigger;
    const struct pta_off_cpu *waits = (const void *)item->data;
    size_t count = item->size / sizeof *waits;
    __auto_type marks = &capture->excerpt.marks;
    if (!pta_array_reserve(marks, count + 2))
        return false;
    marks->items[marks->count++] = (struct pta_event){ .kind = PTA_EVENT_THREAD, .tid = item->tid };
    /* Intel PT lists the call itself. Without it, the breakpoints have seen it. */
    if (trigger->kind == PTA_TRIGGER_SLOW_CALL && !capture->excerpt.windows.count)
        marks->items[marks->count++] = (struct pta_event){
            .kind = PTA_EVENT_CALL,
            .flags =
                PTA_UNANCHORED | (trigger->earliest_tsc == trigger->start_tsc ? 0 : PTA_CUT_START),
            .function = trigger->function,
            .tid = item->tid,
            .tsc = trigger->start_tsc,
            .end_tsc = trigger->end_tsc,
        };
    for (size_t i = 0; i < count; i++) {
        struct pta_event *mark = &marks->items[marks->count++];
        *mark = (struct pta_event){ .kind = PTA_EVENT_OFF_CPU,
                                    .flags = waits[i].preempted ? PTA_PREEMPTED : 0,
                                    .tid = item->tid,
                                    .tsc = pta_max(waits[i].from_tsc, trigger->start_tsc),
                                    .end_tsc = pta_min(waits[i].to_tsc, trigger->end_tsc) };
        *(waits[i].preempted ? &capture->preempted_ns : &capture->blocked_ns) +=
            pta_ticks_to_ns(timebase, mark->end_tsc - mark->tsc);
    }
    /* Not every wait is listed. */
    capture->blocked_ns =
        pta_max(capture->blocked_ns, pta_ticks_to_ns(timebase, trigger->off_cpu.blocked));
    capture->preempted_ns =
        pta_max(capture->preempted_ns, pta_ticks_to_ns(timebase, trigger->off_cpu.preempted));
    return true;
}

static uint64_t first_tsc_of(struct pta_decoder *decoder, const struct pta_kept_window *kept)
{
    if (!kept->lost_start && kept->config.tsc)
        return kept->config.reference_tsc;
    const struct pta_window window = pta_kept_window_view(kept);
    struct pta_cursor *cursor = pta_window_instructions(decoder, &window);
    struct pta_event event;
    bool found = cursor && cursor->next(cursor, &event) > 0 && !(event.flags & PTA_UNTIMED);
    pta_cursor_close(cursor);
    return found ? event.tsc : kept->lost_start ? UINT64_MAX : kept->open_tsc;
}

static double traced_share_of(struct pta_store *store, const struct pta_kept_capture *capture)
{
    uint64_t traced = 0, from = capture->from_tsc, to = capture->trigger.end_tsc;
    pta_array_each (entry, &capture->excerpt.windows)
        if (!(*entry)->cut_short)
            traced += pta_since(pta_min((*entry)->end_tsc, to),
                                pta_max(first_tsc_of(store->windows.decoder, *entry), from));
    return to > from ? (double)pta_min(traced, to - from) / (double)(to - from) : 0;
}

/* Passes over libc's helpers that have no name, and those through which glibc 2.41 makes every
 * blocking call, to the function of libc that they serve. */
static uint32_t innermost_function(const struct pta_catalog *catalog,
                                   const struct pta_logged_sample *sample)
{
    for (uint32_t i = sample->depth; i-- > 0;) {
        uint32_t function = pta_catalog_frame(catalog, sample->frames[i])->function;
        if (strcmp(pta_catalog_function_module(catalog, function), LIBC_SO) != 0)
            break;
        if (!pta_catalog_function(catalog, function)->unnamed &&
            !strstr(pta_catalog_function_name(catalog, function), "syscall_cancel"))
            return function;
    }
    return pta_catalog_frame(catalog, sample->frames[sample->depth - 1])->function;
}

/* Samples come much faster early in a call, so each stands for the running time since the one
 * before. In a call that mostly waited, it stands for the wait that it lies in. */
static uint64_t weight_of(const struct pta_kept_capture *capture,
                          const struct pta_logged_sample *sample, uint64_t before_tsc,
                          const struct pta_timebase *timebase)
{
    uint64_t tsc = sample->tsc, ran = pta_since(tsc, before_tsc), waited = 0;
    pta_array_each (mark, &capture->excerpt.marks) {
        if (mark->kind != PTA_EVENT_OFF_CPU)
            continue;
        ran =
            pta_since(ran, pta_since(pta_min(mark->end_tsc, tsc), pta_max(mark->tsc, before_tsc)));
        waited += tsc > mark->tsc && tsc < mark->end_tsc ? mark->end_tsc - mark->tsc : 0;
    }
    if (capture->blocked_ns * 2 > capture->trigger.duration_ns && has_duration(&capture->trigger))
        return 1 + waited;
    /* The time since may hold waits that aren't listed. */
    uint64_t most_ns = sample->cpu_ns ? sample->cpu_ns : PTA_LONGEST_EVIDENCE_PERIOD_NS;
    return 1 + (waited ? 0 : pta_min(ran, pta_ns_to_ticks(timebase, most_ns)));
}

/* The innermost function that the samples give the most time. */
static uint32_t culprit_of(const struct pta_store *store, const struct pta_kept_capture *capture,
                           const struct pta_timebase *timebase)
{
    struct pta_map votes = { 0 };
    uint64_t most = 0, before_tsc = capture->from_tsc;
    uint32_t culprit = 0;
    pta_array_each (entry, &capture->excerpt.samples) {
        const struct pta_logged_sample *sample = *entry;
        uint32_t function = innermost_function(&store->catalog, sample);
        uint64_t count =
            pta_map_get(&votes, function) + weight_of(capture, sample, before_tsc, timebase);
        before_tsc = sample->tsc;
        pta_map_put(&votes, function, count);
        if (count > most) {
            most = count;
            culprit = function;
        }
    }
    pta_map_free(&votes);
    return culprit;
}

/* The fastest among those that are not the `newest` few. */
static struct pta_kept_capture *least_wanted(struct pta_captures *captures, size_t newest,
                                             bool with_trace)
{
    struct pta_kept_capture *least = NULL;
    for (size_t i = 0; i + newest < captures->all.count; i++) {
        struct pta_kept_capture *capture = &captures->all.items[i];
        if ((!with_trace || capture->excerpt.windows.count) &&
            (!least || capture->trigger.duration_ns < least->trigger.duration_ns))
            least = capture;
    }
    return least;
}

static size_t size_of(const struct pta_captures *captures)
{
    size_t size = 0;
    pta_array_each (capture, &captures->all) {
        size += capture->excerpt.sample_bytes.capacity;
        pta_array_each (window, &capture->excerpt.windows)
            size += (*window)->bytes.capacity;
    }
    return size;
}

static void fit(struct pta_captures *captures, struct pta_store *store)
{
    size_t limit = store->memory_bytes / MEMORY_SHARE;
    for (struct pta_kept_capture *least;
         size_of(captures) > limit || captures->all.count > MAX_CAPTURES;
         store->current.totals[PTA_TOTAL_EVICTIONS]++) {
        /* Trace is most of the size, and a capture is of use without it. */
        if (captures->all.count <= MAX_CAPTURES && (least = least_wanted(captures, 1, true))) {
            while (least->excerpt.windows.count)
                pta_kept_window_release(
                    least->excerpt.windows.items[--least->excerpt.windows.count]);
            least->traced_share = 0;
        } else if ((least = least_wanted(captures, (captures->all.count + 1) / 2, false))) {
            pta_excerpt_free(&least->excerpt);
            memmove(least, least + 1,
                    (size_t)(captures->all.items + --captures->all.count - least) * sizeof *least);
        } else {
            return;
        }
    }
}

uint64_t pta_captures_add(struct pta_captures *captures, struct pta_store *store,
                          const struct pta_item *item, uint64_t id_base,
                          const struct pta_timebase *timebase)
{
    const struct pta_trigger *trigger = &item->trigger;
    struct pta_kept_capture capture = { .trigger = *trigger };
    capture.from_tsc =
        pta_min(trigger->start_tsc,
                pta_since(trigger->end_tsc,
                          pta_ns_to_ticks(timebase, has_duration(trigger) ? trigger->duration_ns
                                                                          : LEAD_UP_NS)));
    memcpy(capture.thread_name, item->thread_name, sizeof capture.thread_name);
    const struct pta_query query = { .tid = item->tid,
                                     .from_tsc = capture.from_tsc,
                                     .to_tsc = trigger->end_tsc };
    if (pta_excerpt_take(&capture.excerpt, &store->samples, &store->windows, &query) < 0 ||
        (trigger->unproven_return && !is_proven(store, &capture)) ||
        !add_marks(&capture, item, timebase) ||
        !pta_array_reserve(&captures->all, captures->all.count + 1)) {
        pta_excerpt_free(&capture.excerpt);
        return 0;
    }
    capture.id = id_base + ++captures->last_number;
    capture.traced_share = traced_share_of(store, &capture);
    capture.culprit = culprit_of(store, &capture, timebase);
    captures->all.items[captures->all.count++] = capture;
    fit(captures, store);
    return capture.id;
}

const struct pta_kept_capture *pta_captures_find(const struct pta_captures *captures, uint64_t id)
{
    pta_array_each (capture, &captures->all)
        if (capture->id == id)
            return capture;
    return NULL;
}

static json_t *name_or_null(const struct pta_store *store, uint32_t function)
{
    return function ? pta_json_text(pta_catalog_function_name(&store->catalog, function))
                    : json_null();
}

static json_t *integer_if(bool known, uint64_t value)
{
    return known ? json_integer((json_int_t)value) : json_null();
}

json_t *pta_capture_json(const struct pta_kept_capture *capture, const struct pta_store *store,
                         const struct pta_timebase *timebase)
{
    static const char *const kinds[] = { "slow_call", "entry", "span", "request" };
    const struct pta_trigger *trigger = &capture->trigger;
    bool timed = has_duration(trigger), exact = trigger->earliest_tsc == trigger->start_tsc;
    uint64_t start = timed ? capture->from_tsc : trigger->end_tsc;
    json_t *wall =
        pta_json_wall_time(timebase->start_unix_ns + (uint64_t)pta_time_ns(timebase, start));
    json_t *json = json_pack(
        "{sIsssososisisososIsososIsf}", "id", (json_int_t)capture->id, "kind", kinds[trigger->kind],
        "function", name_or_null(store, trigger->function), "label",
        trigger->label[0] ? pta_json_text(trigger->label) : json_null(), "pid", store->pid, "tid",
        trigger->tid, "thread", pta_json_text(capture->thread_name), "start", wall, "time_ns",
        (json_int_t)pta_time_ns(timebase, start), "duration_ns",
        integer_if(timed, trigger->duration_ns), "culprit", name_or_null(store, capture->culprit),
        "samples", (json_int_t)capture->excerpt.samples.count, "traced_share",
        capture->traced_share);
    json_object_set_new(json, "blocked_ns",
                        integer_if(timed && trigger->knows_waits, capture->blocked_ns));
    json_object_set_new(json, "preempted_ns",
                        integer_if(timed && trigger->knows_waits, capture->preempted_ns));
    json_object_set_new(json, "exact", json_boolean(exact));
    if (!exact) {
        json_object_set_new(
            json, "min_duration_ns",
            integer_if(true, pta_ticks_to_ns(timebase, trigger->end_tsc - trigger->start_tsc)));
        json_object_set_new(
            json, "max_duration_ns",
            integer_if(trigger->earliest_tsc,
                       pta_ticks_to_ns(timebase, trigger->end_tsc - trigger->earliest_tsc)));
    }
    return json;
}

struct pta_cursor *pta_capture_events(const struct pta_kept_capture *capture,
                                      const struct pta_excerpt_context *context)
{
    struct pta_excerpt copy;
    if (pta_excerpt_copy(&copy, &capture->excerpt) < 0)
        return NULL;
    memcpy(copy.thread_name, capture->thread_name, sizeof copy.thread_name);
    const struct pta_query span = { .from_tsc = capture->from_tsc,
                                    .to_tsc = capture->trigger.end_tsc };
    return pta_select(pta_excerpt_events(&copy, context), &span);
}

uint64_t pta_captures_oldest_tsc(const struct pta_captures *captures)
{
    pta_array_each (capture, &captures->all)
        if (capture->excerpt.windows.count)
            return capture->from_tsc;
    return UINT64_MAX;
}

void pta_captures_free(struct pta_captures *captures)
{
    pta_array_each (capture, &captures->all)
        pta_excerpt_free(&capture->excerpt);
    pta_array_free(&captures->all);
}
