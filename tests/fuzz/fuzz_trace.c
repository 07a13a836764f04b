/* A byte of settings, a byte of length, that much machine code, and a trace that starts in it.
 * The fast path must give the same totals however a clean trace is split. */
#include <string.h>

#include "decode/base/util.h"
#include "tests/fuzz/support.h"

static void add_up(struct fuzz_process *process, const struct pta_window *window, size_t step,
                   uint64_t totals[PTA_TOTAL_COUNT])
{
    struct pta_report report = { .catalog = &process->catalog };
    struct pta_decoder *decoder = pta_decoder_new(process->space, PTA_ENGINE_FAST, 4 * PTA_MIB);
    struct pta_stream *stream = decoder ? pta_stream_open(decoder, &window->config) : NULL;
    fuzz_require(stream);
    for (size_t at = 0; at < window->size; at += step)
        fuzz_require(
            pta_stream_feed(stream, window->bytes + at, pta_min(step, window->size - at)) == 0);
    pta_stream_close(stream);
    fuzz_require(pta_decoder_collect(decoder, &report) == 0);
    memcpy(totals, report.totals, sizeof report.totals);
    if (step == window->size) {
        fuzz_drain(pta_window_calls(decoder, window));
        fuzz_drain(pta_window_instructions(decoder, window));
    }
    pta_report_clear(&report);
    pta_decoder_free(decoder);
}

static struct pta_pt_config config_of(uint8_t bits)
{
    static const uint8_t models[] = { 0x8f, 0x5e, 0x5c, 0x3d };
    return (struct pta_pt_config){ .family = 6,
                                   .model = models[bits >> 6],
                                   .tsc_art_numerator = 50,
                                   .tsc_art_denominator = 2,
                                   .nominal_ratio = bits & 8 ? 10 : 0,
                                   .mtc_period = (bits >> 4 & 3) * 3,
                                   .tsc = bits & 1,
                                   .mtc = bits & 2,
                                   .cyc = bits & 4,
                                   .tsc_hz = PTA_SECOND };
}

static bool is_clean(const uint64_t totals[PTA_TOTAL_COUNT])
{
    return !totals[PTA_TOTAL_DECODE_ERRORS] && !totals[PTA_TOTAL_MISSING_CODE];
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size < 2 || size < 2U + data[1])
        return 0;
    struct pta_window window = { .config = config_of(data[0]) };
    struct pta_packet_state start = { .ip = FUZZ_BASE + FUZZ_CODE_OFFSET,
                                      .tsc = window.config.tsc ? PTA_SECOND : 0,
                                      .has_crystal = true,
                                      .core_ratio = 10,
                                      .after_psb = true };
    uint8_t header[PTA_RESUME_SIZE];
    struct pta_buffer trace = { 0 };
    pta_buffer_add(&trace, header, pta_packets_resume(&start, header));
    pta_buffer_add(&trace, data + 2 + data[1], size - 2 - data[1]);
    window.bytes = (const uint8_t *)trace.bytes;
    window.size = trace.size;

    struct fuzz_process process;
    uint64_t at_once[PTA_TOTAL_COUNT], in_pieces[PTA_TOTAL_COUNT];
    fuzz_elf("code", data + 2, data[1]);
    fuzz_process_open(&process);
    fuzz_process_map(&process, "/code", 4 * PTA_KIB);
    add_up(&process, &window, window.size, at_once);
    add_up(&process, &window, 7, in_pieces);
    fuzz_require(!is_clean(at_once) || !is_clean(in_pieces) ||
                 memcmp(at_once, in_pieces, sizeof at_once) == 0);
    fuzz_process_close(&process);
    pta_buffer_free(&trace);
    return 0;
}
