/* Each format, read back and compared with the data it was made from. */
#include <errno.h>
#include <glob.h>
#include <malloc.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>
#include <unistr.h>
#include <zlib.h>

#include <cmocka.h>

#include "decode/base/util.h"
#include "decode/model/select.h"
#include "exporters/base/number.h"
#include "exporters/formats.h"
#include "exporters/scrapers.h"
#include "perfetto.pb-c.h"
#include "pprof.pb-c.h"
#include "tests/unit/exporters/synthetic.h"

#define CALLS 20000

static struct synthetic data;
static struct pta_buffer out;
static json_t *parsed;

static int set_up(void **state)
{
    (void)state;
    synthetic_init(&data, CALLS, 3000);
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    synthetic_free(&data);
    pta_buffer_free(&out);
    json_decref(parsed);
    parsed = NULL;
    return 0;
}

static const char *export_with(const char *name, struct pta_export input)
{
    input.report = &data.report;
    input.cursor = input.cursor ? input.cursor : synthetic_cursor(&data);
    out.size = 0;
    assert_int_equal(pta_export_to_buffer(pta_format_named(name, NULL), &input, &out, NULL), 0);
    pta_cursor_close(input.cursor);
    pta_buffer_printf(&out, "%s", "");
    return out.bytes;
}

static const char *export(const char *name)
{
    return export_with(name, (struct pta_export){ 0 });
}

static json_t *parse(const char *text)
{
    json_error_t error;
    json_decref(parsed);
    if (!(parsed = json_loads(text, JSON_REJECT_DUPLICATES, &error)))
        fail_msg("line %d: %s", error.line, error.text);
    return parsed;
}

/* By a path such as "threads/0/name". */
static json_t *at(json_t *value, const char *path)
{
    char copy[128], *rest = copy;
    snprintf(copy, sizeof copy, "%s", path);
    for (char *key; (key = strsep(&rest, "/"));)
        value = json_is_array(value) ? json_array_get(value, strtoul(key, NULL, 10))
                                     : json_object_get(value, key);
    if (!value)
        fail_msg("no %s", path);
    return value;
}

static uint64_t number_at(json_t *value, const char *path)
{
    return (uint64_t)json_integer_value(at(value, path));
}

static size_t occurrences(const char *text, const char *part)
{
    size_t count = 0, length = strlen(part);
    for (; *text; text++)
        count += *text == *part && strncmp(text, part, length) == 0;
    return count;
}

static void inflate_onto(struct pta_buffer *plain, const void *bytes, size_t size)
{
    size_t room = 8 * PTA_MIB;
    z_stream stream = { .next_in = (Bytef *)bytes,
                        .avail_in = (uInt)size,
                        .next_out = (Bytef *)pta_buffer_room(plain, room),
                        .avail_out = (uInt)room };
    assert_int_equal(inflateInit2(&stream, 32 + MAX_WBITS), Z_OK);
    assert_int_equal(inflate(&stream, Z_FINISH), Z_STREAM_END);
    plain->size += stream.total_out;
    inflateEnd(&stream);
}

static Pta__Pprof__Profile *export_pprof(void)
{
    struct pta_buffer plain = { 0 };
    export("pprof");
    inflate_onto(&plain, out.bytes, out.size);
    Pta__Pprof__Profile *profile =
        pta__pprof__profile__unpack(NULL, plain.size, (void *)plain.bytes);
    pta_buffer_free(&plain);
    assert_non_null(profile);
    return profile;
}

static uint64_t folded_total(void)
{
    uint64_t total = 0;
    char *rest = (char *)export("folded");
    for (char *line; (line = strsep(&rest, "\n")) && *line;)
        total += strtoull(strrchr(line, ' '), NULL, 10);
    return total;
}

static void a_trace_has_the_documented_shape(void **state)
{
    (void)state;
    json_t *trace = parse(export("json"));
    assert_string_equal(json_string_value(at(trace, "clock/start")),
                        "2024-02-29T00:00:00.000000123Z");
    assert_string_equal(json_string_value(at(trace, "labels/zone")), "a\"b");
    assert_true(json_is_false(at(trace, "truncated")));
    assert_string_equal(json_string_value(at(trace, "threads/1/name")), HOSTILE_NAME_AS_UTF8);
    assert_string_equal(json_string_value(at(trace, "threads/1/samples/5/stack/2")),
                        HOSTILE_NAME_AS_UTF8);
    assert_non_null(strstr(out.bytes,
                           "{\"kind\": \"call\", \"tsc\": \"0x2000000000003e9\", \"time_ns\": 400, "
                           "\"duration_ns\": 400, \"function\": \"leaf_2\", \"module\": "
                           "\"libleaf.so\", \"depth\": 3, \"complete\": true}"));
    assert_string_equal(json_string_value(at(trace, "threads/0/samples/0/cut")), "start");
    assert_int_equal(occurrences(out.bytes, "\"kind\": \"call\""), CALLS);
    assert_string_equal(json_string_value(at(trace, "threads/0/gaps/19/reason")), "overflow");
    assert_int_equal(number_at(trace, "threads/1/off_cpu/0/duration_ns"), 1200);
    assert_int_equal(number_at(trace, "threads/1/counters/19/value"), 1900);
}

static int (*timed_next)(struct pta_cursor *cursor, struct pta_event *event);

static int untimed_next(struct pta_cursor *cursor, struct pta_event *event)
{
    int result = timed_next(cursor, event);
    event->flags |= PTA_UNTIMED;
    return result;
}

static int gaps_only_next(struct pta_cursor *cursor, struct pta_event *event)
{
    int result = timed_next(cursor, event);
    if (event->kind != PTA_EVENT_THREAD)
        event->kind = PTA_EVENT_GAP;
    return result;
}

static struct pta_cursor *changed_cursor(int (*next)(struct pta_cursor *, struct pta_event *))
{
    struct pta_cursor *cursor = synthetic_cursor(&data);
    timed_next = cursor->next;
    cursor->next = next;
    return cursor;
}

static void lists_longer_than_a_chunk_stay_with_their_thread(void **state)
{
    (void)state;
    json_t *trace =
        parse(export_with("json", (struct pta_export){ .cursor = changed_cursor(gaps_only_next) }));
    assert_int_equal(json_array_size(at(trace, "threads/0/gaps")), CALLS / 2 + 80);
    assert_int_equal(json_array_size(at(trace, "threads/1/gaps")), CALLS / 2 + 80);
    assert_int_equal(number_at(trace, "threads/1/gaps/10079/time_ns"), 1999 * 4000 + 1601);
}

static void what_a_source_cannot_know_is_null(void **state)
{
    (void)state;
    json_t *trace =
        parse(export_with("json", (struct pta_export){ .cursor = changed_cursor(untimed_next) }));
    assert_true(json_is_null(at(trace, "threads/0/samples/1/tsc")));
    assert_true(json_is_null(at(trace, "threads/0/samples/1/time_ns")));
    assert_true(json_is_null(at(trace, "threads/0/samples/1/duration_ns")));

    json_t *row = at(parse(export("functions")), "functions/0");
    assert_string_equal(json_string_value(at(row, "function")), "leaf_0");
    assert_in_range(number_at(row, "p99_ns"), 3600, 3800);
    data.report.origin.has_call_time = false;
    row = at(parse(export("functions")), "functions/0");
    assert_int_equal(number_at(row, "calls"), 10010);
    assert_true(json_is_null(at(row, "self_ns")) && json_is_null(at(row, "p50_ns")));
    data.report.origin.has_calls = false;
    assert_true(json_is_null(at(parse(export("functions")), "functions/0/calls")));
    assert_null(strstr(export("table"), "CALLS"));
}

static void totals_agree_across_formats(void **state)
{
    (void)state;
    uint64_t expected = data.report.totals[PTA_TOTAL_CPU_NS], total = 0, samples = 0;
    assert_int_equal(folded_total(), expected);
    assert_int_equal(number_at(parse(export("tree")), "nodes/0/3"), expected);
    json_t *rows = at(parse(export("functions")), "functions");
    for (size_t i = 0; i < json_array_size(rows); i++)
        total += number_at(json_array_get(rows, i), "cpu_self_ns");
    assert_int_equal(total, expected);

    Pta__Pprof__Profile *profile = export_pprof();
    for (size_t i = 0; i < profile->n_sample; i++) {
        samples += (uint64_t)profile->sample[i]->value[0];
        total -= (uint64_t)profile->sample[i]->value[1];
    }
    assert_int_equal(total, 0);
    assert_int_equal(samples, data.report.totals[PTA_TOTAL_STACK_SAMPLES]);
    pta__pprof__profile__free_unpacked(profile, NULL);
}

static void pprof_has_the_program_first_and_inlined_frames_in_one_location(void **state)
{
    (void)state;
    struct pta_frame inlined = *pta_catalog_frame(&data.catalog, data.frames[1]);
    inlined.inlined = true;
    inlined.function = data.first_leaf;
    uint32_t frames[] = { data.frames[0], data.frames[1],
                          pta_catalog_add_frame(&data.catalog, &inlined) };
    pta_report_add_sample(&data.report, &(struct pta_stack){ 0, 3, frames, 1, 1 });

    Pta__Pprof__Profile *profile = export_pprof();
    char **strings = profile->string_table;
    assert_string_equal(strings[0], "");
    for (size_t i = 0; i < profile->n_string_table; i++)
        assert_null(u8_check((uint8_t *)strings[i], strlen(strings[i])));
    assert_string_equal(strings[profile->mapping[0]->build_id], "0123abcd");
    assert_int_equal(profile->n_mapping, 2);
    for (size_t i = 0; i < profile->n_mapping; i++)
        assert_int_equal(profile->mapping[i]->id, i + 1); /* or Parca refuses it */
    assert_int_equal(profile->location[0]->mapping_id, 2);
    assert_string_equal(strings[profile->sample[0]->label[0]->str], "cart");
    assert_string_equal(strings[profile->sample[0]->label[2]->str], "worker");
    const Pta__Pprof__Sample *sample = profile->sample[profile->n_sample - 1];
    assert_int_equal(sample->n_location_id, 2);
    const Pta__Pprof__Location *leaf = profile->location[sample->location_id[0] - 1];
    assert_int_equal(leaf->n_line, 2);
    assert_string_equal(strings[profile->function[leaf->line[0]->function_id - 1]->name], "leaf_0");
    assert_string_equal(strings[profile->function[leaf->line[1]->function_id - 1]->name], "serve");
    pta__pprof__profile__free_unpacked(profile, NULL);
}

static void a_label_called_thread_leaves_the_threads_name_in_pprof(void **state)
{
    (void)state;
    snprintf(data.report.origin.labels, sizeof data.report.origin.labels, "thread=main");
    Pta__Pprof__Profile *profile = export_pprof();
    assert_string_equal(profile->string_table[profile->sample[0]->label[0]->key], "thread");
    assert_string_equal(profile->string_table[profile->sample[0]->label[1]->key], "thread_name");
    pta__pprof__profile__free_unpacked(profile, NULL);
}

static void long_names_count_towards_a_scrapers_limit(void **state)
{
    (void)state;
    for (uint32_t i = 0; i < 5000; i++) {
        char name[1024];
        snprintf(name, sizeof name, "%01000u", i);
        uint32_t frame = pta_catalog_add_label_frame(&data.catalog, name);
        pta_report_add_sample(&data.report, &(struct pta_stack){ 0, 1, &frame, 1, PTA_SECOND + i });
    }
    uint64_t total = folded_total();
    assert_int_equal(pta_fit_for_scrapers(&data.report), 0);
    assert_int_equal(folded_total(), total);
    Pta__Pprof__Profile *profile = export_pprof();
    assert_in_range(pta__pprof__profile__get_packed_size(profile), PTA_MIB, 4 * PTA_MIB);
    pta__pprof__profile__free_unpacked(profile, NULL);
}

static void chrome_slices_nest_and_no_sample_passes_for_a_call(void **state)
{
    (void)state;
    json_t *events = at(parse(export("perfetto")), "traceEvents"), *open[3] = { 0 };
    uint64_t calls = 0, depth = 0;
    double time = 0;
    for (size_t i = 0; i < json_array_size(events); i++) {
        json_t *event = json_array_get(events, i);
        char phase = *json_string_value(at(event, "ph"));
        time = phase == 'M' ? 0 : time;
        if (phase != 'B' && phase != 'E')
            continue;
        assert_true(json_number_value(at(event, "ts")) >= time);
        time = json_number_value(at(event, "ts"));
        calls += phase == 'B';
        if (phase == 'B' && depth < PTA_COUNT(open))
            open[depth++] = at(event, "name");
        else
            assert_true(phase == 'E' && depth && json_equal(open[--depth], at(event, "name")));
    }
    assert_int_equal(calls, CALLS);
    assert_int_equal(depth, 0);

    data.report.origin.has_calls = false;
    assert_non_null(strstr(export("perfetto"), "[stack samples, not calls]"));
    assert_int_equal(occurrences(out.bytes, "\"ph\":\"B\""),
                     occurrences(out.bytes, "\"ph\":\"E\""));
}

/* Each thread is one recursion. */
static int recursing_next(struct pta_cursor *cursor, struct pta_event *event)
{
    static uint32_t depth;
    int result = timed_next(cursor, event);
    if (event->kind == PTA_EVENT_THREAD)
        depth = 0;
    else
        *event = (struct pta_event){ PTA_EVENT_CALL, .function = data.serve, .depth = depth++,
                                     .tsc = event->tsc, .end_tsc = 2 * SYNTHETIC_START };
    return result;
}

static void nesting_stays_within_what_perfetto_takes(void **state)
{
    (void)state;
    export_with("perfetto", (struct pta_export){ .cursor = changed_cursor(recursing_next) });
    assert_int_equal(occurrences(out.bytes, "\"ph\":\"B\""), SYNTHETIC_THREADS * 254);
    assert_int_equal(occurrences(out.bytes, "\"ph\":\"E\""), SYNTHETIC_THREADS * 254);
    assert_int_equal(occurrences(out.bytes, "[nested too deeply to show]"), SYNTHETIC_THREADS * 2);
}

/* Moves each sample after its wait has begun, as a watch reads a blocked thread's stack. */
static int blocked_next(struct pta_cursor *cursor, struct pta_event *event)
{
    int result = timed_next(cursor, event);
    if (event->kind == PTA_EVENT_COUNTER)
        *event = (struct pta_event){ PTA_EVENT_STACK, .tsc = event->tsc, .depth = 1,
                                     .frames = data.frames };
    else if (event->kind == PTA_EVENT_STACK)
        event->kind = PTA_EVENT_INSTRUCTION;
    return result;
}

static void a_blocked_threads_stack_spans_its_wait(void **state)
{
    (void)state;
    export_with("perfetto", (struct pta_export){ .cursor = changed_cursor(blocked_next) });
    assert_non_null(
        strstr(out.bytes, "{\"ph\":\"b\",\"pid\":100,\"tid\":101,\"ts\":2.4,\"cat\":\"sampled\""));
    assert_non_null(
        strstr(out.bytes, "{\"ph\":\"e\",\"pid\":100,\"tid\":101,\"ts\":3.6,\"cat\":\"sampled\""));
}

static Pta__Perfetto__Trace *export_pftrace(void)
{
    export("pftrace");
    Pta__Perfetto__Trace *trace = pta__perfetto__trace__unpack(NULL, out.size, (void *)out.bytes);
    assert_non_null(trace);
    struct pta_buffer plain = { 0 };
    for (size_t i = 1; i < trace->n_packet; i++)
        inflate_onto(&plain, trace->packet[i]->compressed_packets.data,
                     trace->packet[i]->compressed_packets.len);
    pta__perfetto__trace__free_unpacked(trace, NULL);
    trace = pta__perfetto__trace__unpack(NULL, plain.size, (void *)plain.bytes);
    pta_buffer_free(&plain);
    assert_non_null(trace);
    return trace;
}

static void pftrace_is_small_balanced_and_in_order_on_each_track(void **state)
{
    (void)state;
    Pta__Perfetto__Trace *trace = export_pftrace();
    assert_in_range(out.size, 1, 16 * CALLS);
    struct {
        bool described, is_thread;
        uint64_t time, depth;
    } tracks[16] = { 0 };
    uint64_t calls = 0;
    for (size_t i = 0; i < trace->n_packet; i++) {
        const Pta__Perfetto__Packet *packet = trace->packet[i];
        const Pta__Perfetto__Event *event = packet->track_event;
        uint64_t uuid = event ? event->track_uuid : packet->track_descriptor->uuid;
        assert_in_range(uuid, 1, PTA_COUNT(tracks) - 1);
        assert_int_equal(tracks[uuid].described, event != NULL);
        tracks[uuid].described = true;
        if (!event) {
            tracks[uuid].is_thread = packet->track_descriptor->thread;
            continue;
        }
        assert_true(packet->timestamp >= tracks[uuid].time);
        tracks[uuid].time = packet->timestamp;
        tracks[uuid].depth += event->type == PTA__PERFETTO__EVENT__TYPE__BEGIN;
        tracks[uuid].depth -= event->type == PTA__PERFETTO__EVENT__TYPE__END;
        assert_in_range(tracks[uuid].depth, 0, 4);
        calls += tracks[uuid].is_thread && event->type == PTA__PERFETTO__EVENT__TYPE__BEGIN;
    }
    assert_int_equal(calls, CALLS);
    for (size_t i = 0; i < PTA_COUNT(tracks); i++)
        assert_int_equal(tracks[i].depth, 0);
    pta__perfetto__trace__free_unpacked(trace, NULL);
}

static void hostile_names_stay_text_in_every_format(void **state)
{
    (void)state;
    for (const struct pta_format *format = pta_formats; format->name; format++) {
        if (format->is_binary)
            continue;
        export(format->name);
        assert_null(u8_check((uint8_t *)out.bytes, out.size));
        assert_null(strchr(out.bytes, '\x1b'));
    }
    assert_null(strstr(export("html"), "<script>window.hacked"));
    assert_null(strstr(export("svg"), "<script"));
    assert_int_equal(occurrences(export("folded"), "\n"), 3001);
    assert_int_equal(occurrences(out.bytes, ";"), 2 * 3001);
}

static void a_table_fits_the_terminal(void **state)
{
    (void)state;
    char *rest = (char *)export_with("table", (struct pta_export){ .columns = 60, .rows = 9 });
    assert_int_equal(occurrences(rest, "\n"), 3 + 9);
    assert_non_null(strstr(rest, "leaf_0  (libleaf.so)"));
    for (char *line; (line = strsep(&rest, "\n"));)
        assert_in_range(u8_mbsnlen((uint8_t *)line, strlen(line)), 0, 60);
    assert_string_equal(pta_duration_text(999).text, "999ns");
    assert_string_equal(pta_duration_text(1254999).text, "1.25ms");
    assert_string_equal(pta_duration_text(4321 * PTA_SECOND).text, "4321s");
}

static void calls_make_a_profile_where_there_are_no_samples(void **state)
{
    (void)state;
    struct pta_origin origin = data.report.origin;
    origin.has_samples = false;
    pta_report_clear(&data.report);
    data.report.origin = origin;
    data.calls = 20;
    struct pta_cursor *cursor = synthetic_cursor(&data);
    assert_int_equal(pta_profile_from_calls(&data.report, cursor), 0);
    pta_cursor_close(cursor);
    assert_non_null(strstr(export("folded"), "serve;leaf_1;leaf_2 800\n"));
    assert_in_range(folded_total(), 11920, 11937); /* serve's 29,842 ticks, rounded down by line */
    data.report.origin.has_call_time = false;
    assert_non_null(strstr(export("folded"), "serve;leaf_1;leaf_2 2\n"));
}

static size_t heap_in_use(void)
{
    struct mallinfo2 heap = mallinfo2();
    return heap.uordblks + heap.hblkhd;
}

static size_t most_heap_for(const char *name, struct pta_cursor *cursor)
{
    struct pta_export input = { .cursor = cursor };
    size_t before = heap_in_use(), most = 0;
    struct pta_writer *writer = pta_writer_open(pta_format_named(name, NULL), &input);
    for (out.size = 0; pta_writer_next(writer, &out) > 0; out.size = 0) {
        assert_in_range(out.size, 0, 70000);
        most = pta_max(most, pta_since(heap_in_use(), before));
    }
    pta_writer_close(writer);
    pta_cursor_close(cursor);
    return most;
}

static void memory_does_not_grow_with_the_calls(void **state)
{
    (void)state;
    static const char *const names[] = { "json", "perfetto", "pftrace" };
    data.calls = 400000;
    for (size_t i = 0; i < PTA_COUNT(names); i++)
        assert_in_range(most_heap_for(names[i], synthetic_cursor(&data)), 0, PTA_MIB);
}

static void what_has_to_wait_takes_a_few_bytes_each(void **state)
{
    (void)state;
    data.calls = 400000;
    struct pta_query query = { .limit = 100000 };
    assert_in_range(most_heap_for("json", pta_select(synthetic_cursor(&data), &query)), 0,
                    50 * query.limit);
    assert_in_range(most_heap_for("json", changed_cursor(gaps_only_next)), 0,
                    12 * data.calls / SYNTHETIC_THREADS);
}

static void a_files_ending_chooses_its_format(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        { "a.json", "json" },
        { "A.PERFETTO.JSON", "perfetto" },
        { "x/functions.json", "functions" },
        { "myfunctions.json", "json" },
        { "cpu.pb.gz", "pprof" },
        { "perf.data", "perf" },
    };
    for (size_t i = 0; i < PTA_COUNT(cases); i++)
        assert_string_equal(pta_format_of_path(cases[i][0], NULL)->name, cases[i][1]);
    struct pta_error error;
    assert_null(pta_format_of_path("a.json/report", &error));
    assert_non_null(strstr(error.remedy, ".html"));
}

static int failing_next(struct pta_cursor *cursor, struct pta_event *event)
{
    return data.events_made > CALLS / 2 ? -EIO : timed_next(cursor, event);
}

static void a_failed_export_leaves_the_old_file(void **state)
{
    (void)state;
    char folder[] = "/tmp/ptagent-test-XXXXXX", path[64], pattern[64];
    assert_non_null(mkdtemp(folder));
    snprintf(path, sizeof path, "%s/out", folder);
    snprintf(pattern, sizeof pattern, "%s/*", folder);
    struct pta_export input = { .report = &data.report, .cursor = changed_cursor(failing_next) };
    struct pta_error error;
    assert_int_equal(pta_export_to_file(pta_format_named("folded", NULL), &input, path, &error), 0);
    assert_int_equal(pta_export_to_file(pta_format_named("json", NULL), &input, path, &error),
                     -EIO);
    pta_cursor_close(input.cursor);

    glob_t files;
    struct stat status;
    assert_int_equal(glob(pattern, 0, NULL, &files), 0);
    assert_int_equal(files.gl_pathc, 1);
    globfree(&files);
    assert_int_equal(stat(path, &status), 0);
    assert_int_equal(status.st_mode & 0777, 0600);
    assert_int_equal(status.st_size, strlen(export("folded")));
    unlink(path);
    rmdir(folder);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_trace_has_the_documented_shape),
        TEST(lists_longer_than_a_chunk_stay_with_their_thread),
        TEST(what_a_source_cannot_know_is_null),
        TEST(totals_agree_across_formats),
        TEST(pprof_has_the_program_first_and_inlined_frames_in_one_location),
        TEST(a_label_called_thread_leaves_the_threads_name_in_pprof),
        TEST(long_names_count_towards_a_scrapers_limit),
        TEST(chrome_slices_nest_and_no_sample_passes_for_a_call),
        TEST(nesting_stays_within_what_perfetto_takes),
        TEST(a_blocked_threads_stack_spans_its_wait),
        TEST(pftrace_is_small_balanced_and_in_order_on_each_track),
        TEST(hostile_names_stay_text_in_every_format),
        TEST(a_table_fits_the_terminal),
        TEST(calls_make_a_profile_where_there_are_no_samples),
        TEST(memory_does_not_grow_with_the_calls),
        TEST(what_has_to_wait_takes_a_few_bytes_each),
        TEST(a_files_ending_chooses_its_format),
        TEST(a_failed_export_leaves_the_old_file),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
