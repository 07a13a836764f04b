#include "tests/model/tool/aux.h"

#include "tests/model/tool/clock.h"
#include "tests/model/tool/records.h"
#include "tests/model/tool/truth.h"

/* With single-entry ToPA, the interrupt comes this far before a region's end. */
enum {
    INTERRUPT_MARGIN = 512
};

static struct ring *ring_of(const struct pt_output *output)
{
    return event_original(output->event)->ring;
}

static uint64_t region_size(const struct ring *ring)
{
    uint64_t size = PAGE;
    while (size < ring->aux_watermark)
        size *= 2;
    return size;
}

static uint64_t round_down(uint64_t value, uint64_t unit)
{
    return value - value % unit;
}

static uint64_t position(const struct pt_output *output)
{
    return output->span_end -
           (output->stopped ? 0 : (uint64_t)(output->tracer.end - output->tracer.next));
}

static void open_span(struct pt_output *output, uint64_t start)
{
    const struct area *aux = &ring_of(output)->aux;
    uint64_t end = MIN(round_down(start, aux->size) + aux->size, output->stop_at);
    output->span_end = output->interrupt_at > start ? MIN(end, output->interrupt_at) : end;
    output->tracer.next = aux->bytes + start % aux->size;
    output->tracer.end = output->tracer.next + (output->span_end - start);
}

static void on_exhausted(struct tracer *tracer)
{
    static uint8_t nowhere[PAGE];
    struct pt_output *output = (struct pt_output *)tracer;
    if (output->span_end >= MIN(output->interrupt_at, output->stop_at))
        thread_request_interrupt(output->event->thread);
    if (output->span_end < output->stop_at) {
        open_span(output, output->span_end);
        return;
    }
    output->stopped = true;
    truth_set_traced(output->event->thread, false);
    tracer->next = nowhere;
    tracer->end = nowhere + sizeof nowhere;
}

static void on_losing(struct tracer *tracer, bool losing)
{
    struct pt_output *output = (struct pt_output *)tracer;
    truth_set_traced(output->event->thread, !losing && !output->stopped);
}

void aux_create_output(struct event *event)
{
    event->pt = allocate(sizeof *event->pt);
    event->pt->event = event;
    event->pt->tracer.exhausted = on_exhausted;
    event->pt->tracer.losing = on_losing;
    tracer_configure(&event->pt->tracer, event->attr.config);
}

static void disable_for_lack_of_room(struct event *event, struct ring *ring)
{
    event_set_enabled(event, false);
    ring_wake(ring);
}

/* The driver counts whole pages from the head's. For a tail inside a page that can come out one
 * short, and so in the region before the head's, which the trace reaches only in the next lap. */
static uint64_t stop_for(const struct ring *ring, uint64_t head, uint64_t tail)
{
    uint64_t pages = (tail + ring->aux.size - head - 1) / PAGE + (tail % PAGE == 0);
    uint64_t stop = round_down(round_down(head, PAGE) + pages * PAGE, region_size(ring));
    return stop > head ? stop : stop + ring->aux.size;
}

/* Sets where a full trace interrupts and stops. Returns false if there is no room. */
static bool place_markers(struct pt_output *output, struct ring *ring)
{
    uint64_t head = ring->aux_head, tail = ring->page->aux_tail, region = region_size(ring);
    uint64_t region_end = round_down(head, region) + region;
    if (head - tail >= ring->aux.size - 1)
        return false;
    if (tail + ring->aux.size < region_end) {
        records_aux(output->event, head, 0, PERF_AUX_FLAG_TRUNCATED);
        return false;
    }
    output->stop_at = stop_for(ring, head, tail);
    output->interrupt_at =
        MAX(round_down(ring->aux_woken_at + ring->aux_watermark, region), region_end);
    if (output->stop_at > tail + ring->aux.size)
        output->interrupt_at = output->stop_at;
    /* As if the reader made room just after the stop was placed. */
    output->stops_early = settings.early_stops && head / region % 2 && region_end < output->stop_at;
    if (output->stops_early)
        output->stop_at = region_end;
    if (profile.first_generation) {
        output->stop_at = region_end;
        output->interrupt_at = region_end - INTERRUPT_MARGIN;
    }
    return true;
}

/* Odd CPUs run faster than the nominal frequency, so that a move changes the CBR. */
static uint8_t core_ratio(uint32_t cpu)
{
    return (uint8_t)(profile.nonturbo_ratio + cpu % 2 * 7);
}

static void start_event(struct event *event)
{
    struct pt_output *output = event->pt;
    struct thread *thread = event->thread;
    struct ring *ring = ring_of(output);
    if (!output->announced)
        records_itrace_start(event);
    output->announced = true;
    if (!ring || !ring->aux.bytes)
        return;
    output->interrupt_at = output->stop_at = NO_LIMIT;
    if (!ring->aux.overwrite && !place_markers(output, ring)) {
        disable_for_lack_of_room(event, ring);
        return;
    }
    output->stopped = false;
    open_span(output, ring->aux_head);
    const struct pt_output *original = event_original(event)->pt;
    output->tracer.range_count = original->filter_count;
    for (uint32_t i = 0; i < original->filter_count; i++)
        output->tracer.ranges[i] = original->filters[i].range;
    thread->tracer = &output->tracer;
    truth_set_traced(thread, true);
    tracer_start(&output->tracer, clock_tsc(), core_ratio(thread->cpu));
}

void aux_start(struct thread *thread)
{
    for (struct event *event = thread->events; event && !thread->tracer;
         event = event->next_in_thread)
        if (event->pt && thread->on_cpu && event_is_active(event))
            start_event(event);
}

static uint64_t pad_region(const struct ring *ring, uint64_t head)
{
    uint64_t left = -head % region_size(ring);
    if (!profile.first_generation || left > INTERRUPT_MARGIN)
        return head;
    memset(ring->aux.bytes + head % ring->aux.size, 0, left);
    return head + left;
}

static void publish_full_trace(struct pt_output *output, struct ring *ring)
{
    uint64_t old_head = ring->aux_head;
    ring->aux_head = pad_region(ring, position(output));
    ring->page->aux_head = ring->aux_head;
    if (ring->aux_head != old_head || output->stopped)
        records_aux(output->event, old_head, ring->aux_head - old_head,
                    output->stopped ? PERF_AUX_FLAG_TRUNCATED : 0);
    bool past_watermark = ring->aux_head - ring->aux_woken_at >= ring->aux_watermark;
    if (past_watermark)
        ring->aux_woken_at = round_down(ring->aux_head, ring->aux_watermark);
    if (output->stopped && !output->stops_early)
        disable_for_lack_of_room(output->event, ring);
    else if (output->stopped || past_watermark)
        ring_wake(ring);
}

void aux_stop(struct thread *thread)
{
    struct pt_output *output = (struct pt_output *)thread->tracer;
    if (!output)
        return;
    thread->tracer = NULL;
    thread->interrupt_pending = false;
    struct ring *ring = ring_of(output);
    if (!ring->aux.overwrite) {
        publish_full_trace(output, ring);
        return;
    }
    ring->page->aux_head = ring->aux_head = position(output) % ring->aux.size;
    records_aux(output->event, ring->aux_head, ring->aux.size, PERF_AUX_FLAG_OVERWRITE);
}

void aux_interrupt(struct thread *thread)
{
    aux_stop(thread);
    aux_start(thread);
}

void aux_follow_state(struct event *event)
{
    struct thread *thread = event->thread;
    if (event_is_enabled(event)) {
        aux_start(thread);
        return;
    }
    if (thread->tracer == &event->pt->tracer)
        aux_stop(thread);
    if (!thread->tracer)
        truth_set_traced(thread, false);
}

void aux_stop_writers(const struct ring *ring)
{
    for (struct thread *thread = threads; thread; thread = thread->next) {
        if (thread->tracer && ring_of((struct pt_output *)thread->tracer) == ring)
            aux_stop(thread);
    }
    if (ring->owner->thread)
        truth_set_traced(ring->owner->thread, false);
}
