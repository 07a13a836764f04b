/* Two sides of the decoder's benchmark, for the first thread of a recording. Each prints JSON.
 *
 *   bench_decode libipt FILE   libipt's block decoder, with no symbols and no call stack
 *   bench_decode live FILE     the agent's way: windows of 1 MiB, with a warm cache */
#include <stdio.h>
#include <string.h>

#include "decode/base/now.h"
#include "decode/files/perf_filter.h"
#include "decode/files/recording.h"
#include "decode/pt/decoder.h"
#include "decode/pt/packets.h"

#define WINDOW_SIZE PTA_MIB
#define LIVE_CACHE (16 * PTA_MIB)
/* About what the default budget decodes in a second, after which the agent collects. */
#define WINDOWS_PER_COLLECT 8

struct subject {
    struct pta_recording recording;
    const struct pta_recorded_process *process;
    uint8_t *bytes;
    size_t size;
};

struct counts {
    uint64_t instructions, calls, returns, errors;
};

static bool load(struct subject *subject, const char *path)
{
    struct pta_recording *recording = &subject->recording;
    struct pta_error error = { 0 };
    if (pta_recording_open(recording, &(struct pta_recording_options){ .path = path }, &error) <
        0) {
        fprintf(stderr, "%s\n", error.cause);
        return false;
    }
    pta_array_each (process, &recording->processes)
        if (!subject->process && (*process)->first_thread && (*process)->first_thread->trace_size)
            subject->process = *process;
    if (!subject->process || !(subject->bytes = calloc(1, recording->tape.size + PTA_PT_PADDING)))
        return false;
    const pta_mapping_list *mappings = &subject->process->mappings;
    if (recording->filter)
        pta_perf_filter_read(recording->filter, mappings->items, mappings->count,
                             &recording->config);
    struct pta_pager pager = pta_recording_pager(recording, 4);
    pta_array_each (slice, &subject->process->first_thread->slices) {
        pta_tape_copy(&recording->tape, &pager, slice->from, slice->to,
                      subject->bytes + subject->size);
        subject->size += slice->to - slice->from;
    }
    return true;
}

static void follow_blocks(struct pt_block_decoder *decoder, int status, struct counts *counts)
{
    while (status >= 0) {
        struct pt_event event;
        struct pt_block block;
        uint64_t tsc;
        if (status & pts_event_pending) {
            status = pt_blk_event(decoder, &event, sizeof event);
            continue;
        }
        block.ninsn = 0;
        status = pt_blk_next(decoder, &block, sizeof block);
        counts->instructions += block.ninsn;
        if (block.ninsn && (block.iclass == ptic_call || block.iclass == ptic_return)) {
            pt_blk_time(decoder, &tsc, NULL, NULL);
            counts->calls += block.iclass == ptic_call;
            counts->returns += block.iclass == ptic_return;
        }
    }
    counts->errors += status != -pte_eos;
}

static uint64_t run_libipt(const struct subject *subject, struct counts *counts)
{
    uint64_t start = pta_clock_ns(CLOCK_PROCESS_CPUTIME_ID);
    struct pt_config config = pta_pt_libipt_config(&subject->recording.config, subject->bytes,
                                                   subject->bytes + subject->size);
    config.flags.variant.block.end_on_call = 1;
    struct pt_block_decoder *decoder = pt_blk_alloc_decoder(&config);
    struct pt_image_section_cache *sections = pt_iscache_alloc(NULL);
    pt_iscache_set_limit(sections, UINT64_C(1) << 32);
    pta_array_each (mapping, &subject->process->mappings) {
        int section = pt_iscache_add_file(sections, mapping->path, mapping->file_offset,
                                          mapping->end - mapping->start, mapping->start);
        if (section > 0)
            pt_image_add_cached(pt_blk_get_image(decoder), sections, section, NULL);
    }
    for (int status; (status = pt_blk_sync_forward(decoder)) >= 0;)
        follow_blocks(decoder, status, counts);
    uint64_t ns = pta_clock_ns(CLOCK_PROCESS_CPUTIME_ID) - start;
    pt_blk_free_decoder(decoder);
    pt_iscache_free(sections);
    return ns;
}

static void decode_windows(const struct subject *subject, struct pta_decoder *decoder,
                           struct pta_catalog *catalog, struct counts *counts)
{
    *counts = (struct counts){ 0 };
    for (size_t at = 0, windows = 1; at < subject->size; at += WINDOW_SIZE, windows++) {
        struct pta_stream *stream = pta_stream_open(decoder, &subject->recording.config);
        pta_stream_feed(stream, subject->bytes + at, pta_min(WINDOW_SIZE, subject->size - at));
        pta_stream_close(stream);
        if (windows % WINDOWS_PER_COLLECT && at + WINDOW_SIZE < subject->size)
            continue;
        struct pta_report report = { .catalog = catalog };
        pta_decoder_collect(decoder, &report);
        counts->instructions += report.totals[PTA_TOTAL_INSTRUCTIONS];
        counts->calls += report.totals[PTA_TOTAL_CALL_INSTRUCTIONS];
        counts->returns += report.totals[PTA_TOTAL_RETURN_INSTRUCTIONS];
        counts->errors += report.totals[PTA_TOTAL_DECODE_ERRORS];
        pta_report_clear(&report);
    }
}

static uint64_t run_live(const struct subject *subject, struct counts *counts)
{
    struct pta_catalog catalog = { 0 };
    struct pta_modules *modules = pta_modules_new(&catalog, &(struct pta_modules_options){ 0 });
    struct pta_space *space = pta_space_new(modules, subject->process->pid);
    pta_array_each (mapping, &subject->process->mappings)
        pta_space_map(space, mapping);
    struct pta_decoder *decoder = pta_decoder_new(space, PTA_ENGINE_FAST, LIVE_CACHE);
    decode_windows(subject, decoder, &catalog, counts);
    uint64_t start = pta_clock_ns(CLOCK_PROCESS_CPUTIME_ID);
    decode_windows(subject, decoder, &catalog, counts);
    uint64_t ns = pta_clock_ns(CLOCK_PROCESS_CPUTIME_ID) - start;
    pta_decoder_free(decoder);
    pta_space_free(space);
    pta_modules_free(modules);
    pta_catalog_free(&catalog);
    return ns;
}

int main(int count, char **arguments)
{
    static struct subject subject;
    if (count != 3 || (strcmp(arguments[1], "libipt") != 0 && strcmp(arguments[1], "live") != 0)) {
        fputs("usage: bench_decode libipt|live FILE\n", stderr);
        return 2;
    }
    if (!load(&subject, arguments[2]))
        return 1;
    struct counts counts = { 0 };
    uint64_t ns = strcmp(arguments[1], "live") == 0 ? run_live(&subject, &counts)
                                                    : run_libipt(&subject, &counts);
    printf("{\"seconds\": %.6f, \"instructions\": %lu, \"call_instructions\": %lu, "
           "\"return_instructions\": %lu, \"decode_errors\": %lu}\n",
           (double)ns / PTA_SECOND, counts.instructions, counts.calls, counts.returns,
           counts.errors);
    return 0;
}
