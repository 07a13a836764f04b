#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <string.h>

#include <cmocka.h>

#include "decode/base/util.h"
#include "decode/files/perf_writer.h"
#include "decode/files/stage.h"

#define HIGH_TSC UINT64_C(0x0312345678900000)
#define TSC_HZ UINT64_C(2596120000)

static void assert_near(uint64_t value, uint64_t wanted, uint64_t slack)
{
    assert_in_range(value, wanted - slack, wanted + slack);
}

static void check_anchor(struct pta_recording *recording, const struct pta_anchor *written)
{
    struct pta_catalog catalog = { 0 };
    struct pta_playback playback = { .recording = recording,
                                     .modules = pta_modules_new(
                                         &catalog, &(struct pta_modules_options){ 0 }) };
    struct pta_stage stage = { .playback = &playback, .modules = playback.modules };
    const struct pta_recorded_thread *thread =
        pta_next_thread(recording, &playback.query, &(struct pta_thread_walk){ 0 });
    assert_int_equal(pta_stage_enter(&stage, thread), 0);
    assert_int_equal(pta_stage_open_trace(&stage), 0);
    assert_int_equal(stage.anchors.count, 1);
    const struct pta_anchor *anchor = stage.anchors.items;
    assert_near(anchor->tsc, written->tsc, 4);
    assert_true(anchor->complete && anchor->count == written->count);
    assert_memory_equal(anchor->addresses, written->addresses, anchor->count * sizeof(uint64_t));
    pta_stage_free(&stage);
    pta_modules_free(playback.modules);
    pta_catalog_free(&catalog);
}

static void a_window_is_read_back_with_its_clock_code_and_anchors(void **state)
{
    (void)state;
    uint8_t trace[PTA_RESUME_SIZE];
    const struct pta_packet_state start = { .ip = 0x4100, .tsc = HIGH_TSC, .after_psb = true };
    const struct pta_anchor anchor = { HIGH_TSC + 5000, (uint64_t[]){ 0x4100, 0x42ff, 0x9003 }, 3,
                                       true };
    const struct pta_window window = { .config = { .family = 6,
                                                   .model = 143,
                                                   .stepping = 8,
                                                   .tsc_art_numerator = 216,
                                                   .tsc_art_denominator = 2,
                                                   .nominal_ratio = 26,
                                                   .mtc_period = 9,
                                                   .cyc_threshold = 1,
                                                   .tsc = true,
                                                   .mtc = true,
                                                   .cyc = true,
                                                   .reference_tsc = HIGH_TSC - 100 },
                                       trace,
                                       pta_packets_resume(&start, trace),
                                       &anchor,
                                       1 };
    const struct pta_mapping mappings[] = {
        { 0x9000, 0xa000, 0, HIGH_TSC + 900, .path = "/absent/library" },
        { 0x4000, 0x5000, 0x1000, .path = "/absent/server", .build_id = { 0xab, 0xcd },
          .build_id_size = 2, .is_main = true },
    };
    const struct pta_timebase timebase = { TSC_HZ, HIGH_TSC - TSC_HZ, 1700000000 * PTA_SECOND,
                                           PTA_CONVERSION_CALIBRATED };
    struct pta_buffer file = { 0 };
    assert_int_equal(
        pta_perf_write(&(struct pta_perf_export){ &window, 5, 6, "a name longer than fits",
                                                  mappings, 2, timebase },
                       &file),
        0);

    struct pta_recording recording;
    struct pta_input input = { .name = "window",
                               .bytes = (const uint8_t *)file.bytes,
                               .size = file.size };
    assert_int_equal(
        pta_recording_read(&recording, &input, &(struct pta_recording_options){ 0 }, NULL), 0);
    assert_int_equal(recording.notes.count, 0);
    const struct pta_pt_config *config = &recording.config;
    assert_true(config->model == 143 && config->mtc_period == 9 && config->cyc && !config->kernel);
    assert_true(config->tsc_art_numerator == 216 && config->nominal_ratio == 26);
    assert_near(recording.origin.timebase.tsc_hz, TSC_HZ, 4);
    assert_int_equal(recording.origin.timebase.tsc_start, HIGH_TSC);
    assert_near(recording.origin.timebase.start_unix_ns, timebase.start_unix_ns + PTA_SECOND, 4);
    assert_string_equal(recording.origin.program, "server");
    assert_string_equal(recording.origin.build_id, "abcd");
    assert_false(recording.origin.has_samples);

    const struct pta_recorded_process *process = recording.processes.items[0];
    assert_true(process->pid == 5 && process->first_thread->tid == 6);
    assert_string_equal(process->first_thread->name, "a name longer t");
    assert_near(process->mappings.items[1].tsc, HIGH_TSC + 900, 4);
    check_anchor(&recording, &anchor);
    pta_recording_close(&recording);
    pta_buffer_free(&file);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_window_is_read_back_with_its_clock_code_and_anchors),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
