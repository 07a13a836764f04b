#include "tests/unit/exporters/synthetic.h"

#include <stdio.h>

#include "decode/base/util.h"

#define REQUEST_TICKS UINT64_C(10000)
#define SAMPLE_NS 400000

static const struct pta_origin origin = {
    .program = "shop",
    .build_id = "0123abcd",
    .labels = "service=cart,zone=a\"b",
    .source = PTA_SOURCE_INTEL_PT,
    .has_calls = true,
    .has_samples = true,
    .has_call_time = true,
    .timebase = { SYNTHETIC_HZ, SYNTHETIC_START, UINT64_C(1709164800000000123),
                  PTA_CONVERSION_CALIBRATED },
    .resolution_ns = 40,
    .sample_period_ns = SAMPLE_NS,
};

static uint32_t frame_of(struct synthetic *data, uint32_t function, uint32_t image)
{
    struct pta_frame frame = { .address = 0x401000 + function * UINT64_C(16),
                               .function = function,
                               .image = image,
                               .file = pta_catalog_add_text(&data->catalog, "shop.c"),
                               .line = function };
    return pta_catalog_add_frame(&data->catalog, &frame);
}

static void add_row(struct synthetic *data, uint32_t leaf, uint64_t samples)
{
    uint32_t frames[] = { data->frames[0], data->frames[1], leaf };
    uint32_t thread = pta_catalog_add_text(&data->catalog, "worker");
    pta_report_add_sample(&data->report,
                          &(struct pta_stack){ thread, 3, frames, samples, samples * SAMPLE_NS });
    data->report.totals[PTA_TOTAL_STACK_SAMPLES] += samples;
    data->report.totals[PTA_TOTAL_CPU_NS] += samples * SAMPLE_NS;
    struct pta_function_stats *stats =
        pta_report_function(&data->report, pta_catalog_frame(&data->catalog, leaf)->function);
    for (uint64_t ns = 200; ns < 4000; ns += 400) {
        pta_histogram_add(&stats->whole, pta_histogram_bucket(ns), samples);
        stats->calls += samples;
        stats->self_ns = stats->total_ns = stats->whole_ns += ns * samples;
        stats->max_ns = ns;
    }
}

void synthetic_init(struct synthetic *data, uint64_t calls, uint32_t functions)
{
    struct pta_catalog *catalog = &data->catalog;
    *data = (struct synthetic){ .calls = calls, .functions = functions };
    data->report = (struct pta_report){ .catalog = catalog,
                                        .origin = origin,
                                        .from_tsc = SYNTHETIC_START,
                                        .to_tsc = SYNTHETIC_START + SYNTHETIC_HZ };
    uint32_t library = pta_catalog_add_image(
        catalog, &(struct pta_image){ 0x400000, 0x800000, 0,
                                      .path = pta_catalog_add_text(catalog, "/lib/libleaf.so") });
    uint32_t program = pta_catalog_add_image(
        catalog, &(struct pta_image){ 0x400000, 0x800000, 0, pta_catalog_add_text(catalog, "/shop"),
                                      pta_catalog_add_text(catalog, origin.build_id), true, 0 });
    data->main = pta_catalog_add_function(catalog, "main", "shop", false);
    data->serve = pta_catalog_add_function(catalog, "serve", "shop", false);
    data->hostile = pta_catalog_add_function(catalog, HOSTILE_NAME, HOSTILE_NAME, false);
    data->first_leaf = data->hostile + 1;
    data->frames[0] = frame_of(data, data->main, program);
    data->frames[1] = frame_of(data, data->serve, program);
    data->frames[2] = frame_of(data, data->hostile, program);
    for (uint32_t i = 0; i < functions; i++) {
        char name[32];
        snprintf(name, sizeof name, "leaf_%u", i);
        uint32_t leaf = pta_catalog_add_function(catalog, name, "libleaf.so", false);
        add_row(data, frame_of(data, leaf, library), 1 + 1000 / (i + 1));
    }
    add_row(data, data->frames[2], 400);
    data->report.totals[PTA_TOTAL_COVERED_NS] = data->report.totals[PTA_TOTAL_CPU_NS] / 4;
}

void synthetic_free(struct synthetic *data)
{
    pta_report_clear(&data->report);
    pta_catalog_free(&data->catalog);
}

struct cursor {
    struct pta_cursor base;
    struct synthetic *data;
    int thread;
    uint64_t request;
    unsigned step;
};

static struct pta_event event_at(const struct synthetic *data, uint64_t request, unsigned step)
{
    uint32_t leaf = data->first_leaf + (uint32_t)((request * 3 + step) % data->functions);
    uint64_t slow = request * 7919 % 1000;
    const struct pta_event events[] = {
        { PTA_EVENT_CALL, .function = data->serve, .depth = 1, .tsc = 0, .end_tsc = 7001 + slow,
          .flags = request ? 0 : PTA_CUT_START },
        { PTA_EVENT_CALL, .function = leaf, .depth = 2, .tsc = 0, .end_tsc = 2001 },
        { PTA_EVENT_CALL, .function = leaf, .depth = 3, .tsc = 1001, .end_tsc = 2001 },
        { PTA_EVENT_CALL, .function = leaf, .depth = 2, .tsc = 2001, .end_tsc = 2001 },
        { PTA_EVENT_CALL, .function = data->hostile, .depth = 2, .tsc = 4003, .end_tsc = 7001 },
        { PTA_EVENT_STACK, .function = data->hostile, .depth = 3, .frames = data->frames,
          .tsc = 5000, .value = SAMPLE_NS },
        { PTA_EVENT_OFF_CPU, .tsc = 6000, .end_tsc = 9000, .flags = PTA_PREEMPTED },
        { PTA_EVENT_COUNTER, .tsc = 8000, .text = HOSTILE_NAME, .value = request },
        { PTA_EVENT_GAP, .tsc = 9000, .end_tsc = 9900, .reason = PTA_GAP_OVERFLOW },
    };
    struct pta_event event = events[step];
    event.tsc += SYNTHETIC_START + request * REQUEST_TICKS;
    event.end_tsc += SYNTHETIC_START + request * REQUEST_TICKS;
    return event;
}

static int next(struct pta_cursor *base, struct pta_event *event)
{
    struct cursor *cursor = (struct cursor *)base;
    struct synthetic *data = cursor->data;
    if (!cursor->thread ||
        cursor->request == data->calls / SYNTHETIC_THREADS / SYNTHETIC_CALLS_PER_REQUEST) {
        if (cursor->thread == SYNTHETIC_THREADS)
            return 0;
        cursor->request = 0;
        cursor->thread++;
        *event = (struct pta_event){ PTA_EVENT_THREAD, .pid = 100, .tid = 100 + cursor->thread,
                                     .text = cursor->thread == 1 ? "worker" : HOSTILE_NAME };
        return 1;
    }
    *event = event_at(data, cursor->request, cursor->step);
    if (++cursor->step == (cursor->request % 100 ? SYNTHETIC_CALLS_PER_REQUEST : 9)) {
        atomic_fetch_add_explicit(&data->events_made, cursor->step, memory_order_relaxed);
        cursor->step = 0;
        cursor->request++;
    }
    return 1;
}

static void close_cursor(struct pta_cursor *cursor)
{
    ((struct cursor *)cursor)->data->open_cursors--;
    free(cursor);
}

struct pta_cursor *synthetic_cursor(struct synthetic *data)
{
    struct cursor *cursor = malloc(sizeof *cursor);
    if (!cursor)
        return NULL;
    *cursor = (struct cursor){ { next, close_cursor, &data->catalog, data->report.origin, false },
                               .data = data };
    data->open_cursors++;
    return &cursor->base;
}

static int next_instruction(struct pta_cursor *cursor, struct pta_event *event)
{
    uint64_t request = ((struct cursor *)cursor)->request;
    int result = next(cursor, event);
    if (result > 0 && event->kind == PTA_EVENT_CALL)
        *event = (struct pta_event){ PTA_EVENT_INSTRUCTION,
                                     .flags = request ? 0 : PTA_UNTIMED,
                                     .function = event->function,
                                     .tsc = event->tsc,
                                     .address = 0x401004,
                                     .offset = 4,
                                     .value = request,
                                     .text = "push %rbp" };
    return result;
}

struct pta_cursor *synthetic_instructions(struct synthetic *data)
{
    struct pta_cursor *cursor = synthetic_cursor(data);
    if (cursor)
        cursor->next = next_instruction;
    return cursor;
}
