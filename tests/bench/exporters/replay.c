/* bench_replay FILE THREADS: the agent's own store, decoder and HTTP server at default settings,
 * with a recording in place of the device. Its trace is dealt to so many busy threads, a ring at a
 * time. Prints its URL and serves until its standard input ends. */
#include <stdio.h>
#include <string.h>

#include "agent/core/agent.h"
#include "decode/base/units.h"
#include "decode/files/recording.h"
#include "tests/unit/exporters/synthetic.h"

/* As the capture thread has them. */
#define RING (512 * PTA_KIB)
#define FRESH_RINGS 2

#define MEMORY (64 * PTA_MIB)
#define STORED_RINGS 16
#define SAMPLE_DEPTH 16

static struct pta_core core;
static struct pta_recording recording;
static struct pta_buffer trace;
static uint64_t threads, rings_dealt, rings_due;

static void require(bool condition, const char *complaint)
{
    if (!condition) {
        fprintf(stderr, "bench_replay: %s\n", complaint);
        exit(1);
    }
}

static void load(const char *path)
{
    struct pta_error error = { 0 };
    require(pta_recording_open(&recording, &(struct pta_recording_options){ .path = path },
                               &error) == 0,
            error.cause);
    const struct pta_recorded_process *traced = NULL;
    pta_array_each (process, &recording.processes)
        if (!traced && (*process)->first_thread && (*process)->first_thread->trace_size)
            traced = *process;
    require(traced, "the recording has no trace");
    require(pta_store_init(&core.store, &(struct pta_settings){ .memory_bytes = MEMORY },
                           traced->pid) == 0,
            "out of memory");
    pta_array_each (mapping, &traced->mappings)
        pta_space_map(core.store.space, mapping);
    struct pta_pager pager = pta_recording_pager(&recording, 4);
    pta_array_each (slice, &traced->first_thread->slices) {
        char *room = pta_buffer_room(&trace, slice->to - slice->from);
        require(room, "out of memory");
        pta_tape_copy(&recording.tape, &pager, slice->from, slice->to, (uint8_t *)room);
        trace.size += slice->to - slice->from;
    }
}

static uint64_t tsc_after(uint64_t rings)
{
    uint64_t start = recording.origin.timebase.tsc_start;
    return start + pta_since(recording.last_tsc, start) * rings / (trace.size / RING + 1);
}

static int32_t tid_of(uint64_t number)
{
    return core.store.pid + (int32_t)(number % threads);
}

static void deal_ring(void)
{
    require((rings_dealt + 1) * RING <= trace.size, "the recording is used up");
    struct pta_item *item = pta_item_new(PTA_ITEM_WINDOW_OPEN, RING);
    require(item, "out of memory");
    memcpy(item->data, trace.bytes + rings_dealt * RING, RING);
    item->tsc = tsc_after(rings_dealt);
    item->tid = tid_of(rings_dealt);
    item->window = ++rings_dealt;
    item->config = recording.config;
    item->size = 0;
    pta_store_add(&core.store, item);

    item->kind = PTA_ITEM_WINDOW_BYTES;
    item->tsc = core.state.tsc = tsc_after(rings_dealt);
    item->trace = (__typeof__(item->trace)){ .config = recording.config };
    item->size = RING;
    pta_store_add(&core.store, item);

    item->kind = PTA_ITEM_WINDOW_CLOSE;
    item->cut_short = true;
    item->size = 0;
    pta_store_add(&core.store, item);
    free(item);
}

static void close_slice(void)
{
    struct pta_store *store = &core.store;
    pta_store_collect(store);
    store->current.origin = core.origin;
    store->current.from_tsc = core.state.tsc - 1;
    store->current.to_tsc = core.state.tsc;
    pta_history_add(&store->history, &store->current);
    pta_store_fit(store, UINT64_MAX);
}

/* The recording has no stacks, so they are made of its functions, until the log is full. */
static void add_samples(void)
{
    struct pta_catalog *catalog = &core.store.catalog;
    uint64_t functions = catalog->functions.items.count;
    require(functions, "the trace has no calls");
    for (uint64_t number = 0, evictions = 0; !evictions; number++) {
        struct pta_logged_sample *sample =
            pta_sample_log_add(&core.store.samples, SAMPLE_DEPTH, &evictions);
        require(sample, "out of memory");
        *sample = (struct pta_logged_sample){ tsc_after(0) + number, core.origin.sample_period_ns,
                                              tid_of(number), .depth = SAMPLE_DEPTH };
        for (uint32_t i = 0; i < SAMPLE_DEPTH; i++)
            sample->frames[i] = pta_catalog_add_frame(
                catalog, &(struct pta_frame){ .function = (uint32_t)(number * i % functions + 1) });
    }
}

/* A request for a fresh window waits, and then has it decoded. */
static uint64_t refresh(struct pta_backend *backend, const struct pta_query *query,
                        bool fresh_window, uint64_t hold_ns, struct pta_timebase *timebase,
                        uint64_t *now_tsc)
{
    (void)backend, (void)query, (void)hold_ns;
    for (; rings_due; rings_due--)
        deal_ring();
    close_slice();
    *timebase = core.origin.timebase;
    *now_tsc = core.state.tsc;
    rings_due = fresh_window ? pta_min(threads, FRESH_RINGS) : 0;
    return fresh_window ? PTA_FRESH_WINDOW_NS : 0;
}

static int open_trace(struct pta_backend *backend, const struct pta_query *query,
                      struct pta_cursor **cursor, struct pta_error *error)
{
    (void)backend;
    return core.backend.open_trace(&core.backend, query, cursor, error);
}

static int read_recording(struct pta_backend *backend, const struct pta_query *query,
                          struct pta_buffer *file, struct pta_error *error)
{
    (void)backend;
    return core.backend.read_recording(&core.backend, query, file, error);
}

int main(int count, char **arguments)
{
    require(count == 3 && pta_parse_count(arguments[2], &threads) && threads,
            "give a recording and a number of threads");
    load(arguments[1]);
    pta_core_init_backend(&core);
    core.origin = recording.origin;
    core.origin.has_samples = true;
    core.origin.sample_period_ns = PTA_SECOND / 99;
    while (rings_dealt < STORED_RINGS)
        deal_ring();
    close_slice();
    add_samples();

    /* It lends its threads and its queue of jobs. */
    struct synthetic_agent *agent = synthetic_agent_new(0, 1);
    agent->backend.refresh = refresh;
    agent->backend.open_trace = open_trace;
    agent->backend.read_recording = read_recording;
    return synthetic_agent_serve(agent);
}
